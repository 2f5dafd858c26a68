#!/usr/bin/env bash
# Sends each bug of planted.c the way of any test, through automake's driver and count-tests,
# and demands that the run fails there with the sanitizer's report.
set -euo pipefail
: "${top_srcdir:?}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

verdict_on() {
    rm -f "$work/case.tap"
    CRITERION_OUTPUTS=tap:$work/case.tap "$top_srcdir/build-aux/test-driver" --test-name "$1" \
        --log-file "$work/case.log" --trs-file "$work/case.trs" \
        -- ./planted --filter "planted/$1" >/dev/null
    "$top_srcdir/build-aux/count-tests" "$work" >"$work/totals"
}

fail() {
    echo "$*"
    cat "$work/case.log"
    exit 1
}

expect_red() {
    ! verdict_on "$1" || fail "the planted $1 passed"
    grep -qF "$2" "$work/case.log" || fail "the planted $1 failed without \"$2\""
    grep -qE ' 1 failed' "$work/totals" || fail "the planted $1 was not counted"
    echo "caught: $1"
}

verdict_on nothing || fail "the test with no bug failed"
case $SANITIZER in
address)
    expect_red leak "LeakSanitizer: detected memory leaks"
    expect_red use_after_free "AddressSanitizer: heap-use-after-free"
    expect_red overflow "runtime error: signed integer overflow"
    ;;
thread) expect_red race "ThreadSanitizer: data race" ;;
*) fail "unknown sanitizer \"$SANITIZER\"" ;;
esac
