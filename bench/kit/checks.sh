# shellcheck shell=bash disable=SC2154
# How run-kit runs a check or a list of tests under a time limit, and what it writes of them.
# Below its opening the report only grows, and a name goes in before its program starts, so that
# whatever ends the run, the report keeps what passed and names what was running.

PART_SECONDS=460
TEST_SECONDS=${KIT_TEST_SECONDS:-45} # a test's own guard speaks after 40

# say LINE ...: to the report and the terminal.
say() {
    printf '%s\n' "$@" | tee -a -- "$report"
}

# record NAME RESULT SECONDS
record() {
    printf '%s\t%s\n' "$part" "$2" >>"$work/results"
    say "- $1: $2, $3 s"
}

skip() {
    say ""
    record "$1" "skipped ($2)" 0
}

# limited NAME LIMIT OUTPUT COMMAND ...: in a process group of its own. Sets result.
limited() {
    local limit=$2 began=$SECONDS status=0 mark=$work/running/$BASHPID
    ((limit <= deadline - SECONDS)) || limit=$((deadline - SECONDS))
    if ((limit <= 0)); then
        result="FAILED (not run: out of time)"
        return
    fi
    timeout -k 2 "$limit" "${@:4}" >>"$3" 2>&1 </dev/null &
    echo "$! $1" >"$mark"
    wait $! 2>/dev/null || status=$?
    rm -f "$mark"
    if ((status == 0)); then
        result=passed
    elif ((status == 124 || (status == 137 && SECONDS - began >= limit))); then
        result="FAILED (stopped after $limit s)"
    else
        result="FAILED (exit status $status)"
    fi
}

# check NAME LIMIT COMMAND ...: its output goes straight into the report.
check() {
    local began=$SECONDS result
    printf '\n### %s\n\n```\n' "$1" >>"$report"
    fence_open=1
    limited "$1" "$2" "$report" "${@:3}"
    close_fence
    case $1:$result in
    probe*:passed) result=answered ;;
    probe*:*'status 3)') result=disagrees ;;
    benchmarks*:*'status 3)') result=short ;;
    esac
    record "$1" "$result" $((SECONDS - began))
    renew_opening
    [[ $result != FAILED* ]]
}

close_fence() {
    [[ ${fence_open-} ]] || return 0
    [[ ! $(tail -c 1 -- "$report") ]] || echo >>"$report"
    printf '```\n\n' >>"$report"
    fence_open=
}

# program NAME LIMIT PROGRAM ARGUMENT ...
program() {
    check "$1" "$2" "${with_libraries[@]}" "$kit/bin/$3" "${@:4}"
}

# one_test LABEL PROGRAM TEST [VARIABLE=VALUE ...]
# A rehearsal hides the stand-in's controls, so that tests take the paths that they take on a GPU.
one_test() {
    local name="$2 $3$1" output=$work/output.$BASHPID began=$SECONDS result
    echo "- started $name" >>"$report"
    : >"$output"
    limited "$name" "$TEST_SECONDS" "$output" \
        env "LD_LIBRARY_PATH=${stand_in:+$kit/stand-in/unmarked:}$KIT_LIBRARIES" "${@:4}" \
        "$kit/bin/$2" --color=never --filter "$3"
    [[ ! -e $work/cut-off ]] || return 0
    sed -i -E '/Test is disabled$|^\[====\] Running/d' "$output" # of the tests not chosen
    if [[ $result == passed ]] && grep -qaF '[SKIP]' "$output"; then
        result="skipped ($(sed -n 's/^\[SKIP\] [^ ]* *//p' "$output" | head -n 1))"
    elif [[ $result == passed ]] && ! grep -qaF '[PASS]' "$output"; then
        result="FAILED (it did not run)"
    fi
    if [[ $result != FAILED* ]]; then
        record "$name" "$result" $((SECONDS - began)) >/dev/null
        return
    fi
    record "$name" "$result" $((SECONDS - began))
    printf '\n%s\n\n' "$(tail -n 40 "$output" | sed 's/^/      /')" >>"$report"
    return 1
}

# tests [VARIABLE=VALUE ...] < lines of PROGRAM TEST. Each has a process to itself. One that fails
# is run again to find why, and stays a failure.
tests() {
    local binary test running=0 left_out=0
    : >"$work/failed"
    while read -r binary test; do
        if ((running == jobs)); then
            wait -n
            running=$((running - 1))
        fi
        if ((SECONDS >= deadline)); then
            left_out=$((left_out + 1))
            continue
        fi
        { one_test '' "$binary" "$test" "$@" || echo "$binary $test" >>"$work/failed"; } &
        running=$((running + 1))
    done
    wait
    ((left_out == 0)) || record "$left_out more tests" "FAILED (not run: out of time)" 0
    while ((SECONDS < deadline)) && read -r binary test; do
        part=again one_test ", again alone" "$binary" "$test" "$@" ||
            part=again one_test ", again with 32 hardware queues" "$binary" "$test" "$@" \
                CUDA_DEVICE_MAX_CONNECTIONS=32
    done <"$work/failed"
    renew_opening
}

count_results() {
    grep -cE "^$part	($1)" "$work/results"
}

end_part() {
    [[ ${part_began-} ]] || return 0
    printf '| %s | %d | %d | %d | %d | %d |\n' "$part" "$(count_results 'passed|answered')" \
        "$(count_results skipped)" "$(count_results FAILED)" \
        "$(count_results 'disagrees|short')" $((SECONDS - part_began)) >>"$work/summary"
    part_began=
}

# call_part NAME: what follows a hyphen is its function's argument.
call_part() {
    "part_${1%%-*}" "${1#*-}"
}

run_part() {
    part_began=$SECONDS deadline=$((SECONDS + PART_SECONDS))
    ((deadline <= seconds)) || deadline=$seconds
    : >>"$work/results"
    say "" "## Part $part" ""
    if ((SECONDS >= deadline)); then
        record "all of it" "FAILED (not run: out of time)" 0
    else
        call_part "$part"
    fi
    renew_opening
    end_part
}

# On a signal.
cut_off() {
    local mark pid name
    trap '' HUP INT TERM
    touch "$work/cut-off"
    close_fence
    for mark in "$work"/running/*; do
        { read -r pid name <"$mark"; } 2>/dev/null || continue
        record "$name" "FAILED (cut off while it ran)" '?'
        kill "$pid" 2>/dev/null
    done
    end_part
}

summarize() {
    say "" "## Summary" "" "| Part | Passed | Skipped | Failed | Disagree or short | Seconds |" \
        "|---|---|---|---|---|---|" "$(cat "$work/summary" 2>/dev/null)" ""
    renew_opening
    [[ ! -f $report ]] || runs_in_report | list_findings
    echo "$SECONDS s in all. The report is $report"
}
