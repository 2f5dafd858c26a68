#!/usr/bin/env bash
# Which tests each spelling of "./run test" runs, and how their results are counted. The tree is a
# copy whose tests only record that they ran.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
"${PYTHON:-false}" -c 'import tap.runner' || skip "needs Python 3 with tappy"
export EVGPU_NO_INSTALL=1
unset EVGPU_CONFIGURE EVGPU_TORTURE

mkdir -p "$work"/tree/{build-aux,src,include,bindings,examples,tests,docs}
cd "$work/tree"
cp "$top_srcdir/run" .
cp "$top_srcdir"/build-aux/{packages.sh,run-test,count-tests} build-aux
touch README.md Makefile.in
cat >tests/rules <<MAKE
check:
list-tests:
	@printf 'tests/library/%s\n' suite/cpu suite/opencl spin/spin
%.log:
	@echo "\$(CURDIR)/\$*" | sed 's|.*/build/||; s|/tests/library||' >>'$work/ran'
	@[ ! -e '$work/hang' ] || sleep 60
	@echo ":test-result: \$\$([ -e '$work'/fail-\$* ] && echo FAIL || echo PASS)" >\$*.trs
	@touch \$@
MAKE
cat >configure <<'SCRIPT'
#!/bin/sh
mkdir -p tests/library/suite tests/library/spin
for folder in . tests tests/library/*; do cp ../../tests/rules $folder/Makefile; done
SCRIPT
chmod +x configure

# expect STATUS TOTALS TESTS ARGUMENT...
expect() {
    local status=0 ran
    : >"$work/ran"
    ./run test "${@:4}" >"$work/said" 2>&1 || status=$?
    ran=$(sort "$work/ran" | xargs)
    [[ $status == "$1" && $(tail -n 1 "$work/said") == "$2" && $ran == "$3" ]] ||
        fail "./run test ${*:4} gave $status, ran \"$ran\", and said: $(cat "$work/said")"
}

address=$(echo address/{spin/spin,suite/cpu,suite/opencl})
thread=$(echo thread/{spin/spin,suite/opencl}) # suite/cpu is left to the address build
everything="$address plain/spin/spin plain/suite/cpu $thread"

expect 0 "1 passed, 0 failed, 0 skipped" plain/suite/cpu
expect 0 "7 passed, 0 failed, 0 skipped" "$address plain/spin/spin $thread" all
expect 0 "7 passed, 0 failed, 0 skipped" "$everything" all
expect 0 "5 passed, 0 failed, 0 skipped" "$address $thread" address thread
expect 0 "3 passed, 0 failed, 0 skipped" "${address//address/plain}" plain
expect 0 "3 passed, 0 failed, 0 skipped" "${address//address/thread}" thread
EVGPU_TORTURE=1 expect 0 "6 passed, 0 failed, 0 skipped" "$address ${address//address/thread}" \
    address thread

# A first run does not stand for sources that have changed since, nor if it failed.
expect 0 "1 passed, 0 failed, 0 skipped" plain/suite/cpu
touch -d tomorrow src/new.c
expect 0 "7 passed, 0 failed, 0 skipped" "$everything" all
rm src/new.c
touch "$work/fail-cpu"
expect 1 "0 passed, 1 failed, 0 skipped" plain/suite/cpu
expect 1 "5 passed, 2 failed, 0 skipped" "$everything" all

touch "$work/hang"
hung=build/plain/tests/library/spin/spin
[[ $(build-aux/run-test 0.1 $hung 2>&1) == *FAIL:* ]] || fail "a hang passed"
grep -q 'stopped after' $hung.log || fail "the log does not tell of the hang"

# Every way in which a test of unittest's can end.
mkdir results
cat >test_sample.py <<'PYTHON'
import unittest
class Sample(unittest.TestCase):
    def test_passes(self): pass
    def test_raises(self): raise OSError
    def test_skips(self): self.skipTest("needs a moon")
    def test_fails_twice(self):
        for n in range(3):
            with self.subTest(n): self.assertEqual(n, 0)
class Broken(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_never_starts(self): pass
unittest.main()
PYTHON
! TAP_FILE=results/sample.tap "$PYTHON" "$top_srcdir/build-aux/unittest-tap.py" test_sample.py \
    2>results/sample.log || fail "failing tests gave status 0"
echo ":test-result: FAIL" >results/sample.trs
! build-aux/count-tests results >totals || fail "failing tests were counted as a success"
[[ $(cat totals) == *"1 needs a moon"*"1 passed, 4 failed, 1 skipped" ]] || fail "$(cat totals)"
