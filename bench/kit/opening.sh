# shellcheck shell=bash disable=SC2154
# The report's opening: each disagreement, short target and failure of all the runs in it.

OPENING='# What the evgpu GPU kit found'
OPENING_ENDS='<!-- Each run follows. -->'

# Takes the runs' text. The benchmark's columns are two or more spaces apart, and it prints each
# row twice.
list_findings() {
    awk -F '  +' '
        function add(kind, line) { if (!seen[line]++) found[kind] = found[kind] "- " line "\n" }
        /^\*\*A (rehearsal|quick run)/ && !seen[$0]++ { print $0 "\n" }
        /^### / { check = substr($0, 5) }
        /^DISAGREES: / { add(1, "The driver disagrees that " substr($0, 12) " (" check ")") }
        NF > 3 && $NF == "short" { add(2, "Short: " $1 ", " $3 (NF > 4 ? ", at " $4 : "")) }
        /^- .*: FAILED \(/ && !/, again / { sub(/: FAILED/, ""); add(3, "Failed: " substr($0, 3)) }
        END {
            all = found[1] found[2] found[3]
            print all ? all : "So far no probe disagrees, no target is short and nothing has failed.\n"
        }'
}

runs_in_report() {
    if [[ $(head -n 1 -- "$report") == "$OPENING" ]]; then
        sed "1,/^$OPENING_ENDS\$/d" <"$report"
    else
        cat <"$report"
    fi
}

# Only while nothing else writes to the report. It is replaced in one step, so that it is whole
# whenever the run ends.
renew_opening() {
    local file
    [[ -f $report ]] || return 0
    file=$(realpath -- "$report")
    {
        printf '%s\n\n' "$OPENING"
        runs_in_report | list_findings
        echo "$OPENING_ENDS"
        runs_in_report
    } >"$file.new" && mv -- "$file.new" "$file"
}
