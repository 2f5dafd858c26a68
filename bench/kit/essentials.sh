# shellcheck shell=bash disable=SC2154
# Reads essentials.txt, checks its names, and runs what it lists.

# essential KIND: the rest of each line of that kind.
essential() {
    awk -v kind="$1" '{ sub(/#.*|\r/, "") } $1 == kind { $1 = ""; print substr($0, 2) }' \
        "$kit/essentials.txt"
}

# Passes on the lines of PROGRAM TEST that are not among the essentials.
not_essential() {
    grep -vxFf <(essential test)
}

# Prints a line for each mistake in the list.
check_essentials() {
    awk '{ sub(/#.*|\r/, "") } NF && $1 !~ /^(part|test|model|row)$/ { print "no kind \"" $1 "\"" }' \
        "$kit/essentials.txt"
    essential part | grep -vxFf <(list_parts | tail -n +2) | sed 's/.*/no part "&"/'
    essential test | grep -vxFf <(cat "$kit"/data/{faulting-,}tests) | sed 's/.*/no test "&"/'
    essential row | grep -vxFf "$kit/data/rows" | sed 's/.*/no GPU row "&"/'
}

part_essentials() {
    local name lines line
    for name in $(essential part); do
        call_part "$name"
    done
    tests EVGPU_TEST_NO_FAULTS=1 < <(essential test | grep -vxFf "$kit/data/faulting-tests")
    mapfile -t lines < <(essential model)
    for line in "${lines[@]}"; do
        # shellcheck disable=SC2086
        model $line
    done
    mapfile -t lines < <(essential row)
    ((${#lines[@]} == 0)) || benchmarks "of the essentials" 3 --peers none "${lines[@]}"
    faulting_tests < <(essential test | grep -xFf "$kit/data/faulting-tests")
}
