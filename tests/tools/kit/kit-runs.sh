#!/usr/bin/env bash
# Packs the GPU kit, moves it, and runs it on the stand-in driver with a bare environment: once
# to pass, and then with things wrong that the report has to show. EVGPU_TORTURE=1 runs a sample of
# every part; the whole rehearsal, at 2 s a start, is "./run-kit --stand-in".
set -euo pipefail

skip() {
    echo "$1"
    exit 77
}

: "${top_srcdir:?}" "${top_builddir:?}"
[[ -x $top_builddir/bench/kit/probe ]] || skip "needs the CUDA toolkit"
[[ -z $SANITIZER ]] || skip "the kit is packed from a plain build"
for program in tests/{library/{cuda/cuda-tests,model/model},tools/compile/edges} bench/evgpu-bench \
    examples/{thumbnail-server/thumbnail,embedding-server/embedding,chat-server/chat}-server; do
    [[ -x $top_builddir/$program ]] || skip "needs $program"
done
grep -q '^#define HAVE_CUBLAS' "$top_builddir/config.h" || skip "needs cuBLAS"
"$PYTHON" -c 'import PIL, numpy' 2>/dev/null || skip "needs Python with Pillow and numpy"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$top_srcdir/bench/kit/pack" "$work/packed"
mv "$work/packed" "$work/another place"
cd "$work/another place"

# A host with pip's packages, and with tools that say what they were asked.
mkdir -p host/{bin,site/nvidia/cu13/lib}
for library in "${CUDA_LIBDIR:?}"/libcublas*.so.*; do
    [[ ! -e $library ]] || ln -s "$library" host/site/nvidia/cu13/lib/
done
cat >host/bin/nvidia-smi <<'TOOL'
#!/bin/sh
echo "asked for $3 of $2"
TOOL
cat >host/bin/compute-sanitizer <<'TOOL'
#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift 2; done
[ -z "${REFUSE-}" ] || { echo "Device not supported" && exit 1; }
exec "$@"
TOOL
chmod +x host/bin/*
bare=(env -i "PATH=$PWD/host/bin:/usr/bin:/bin" "PYTHONPATH=$PWD/host/site" CUDA_HOME=/nowhere
    "POCL_CACHE_DIR=$POCL_CACHE_DIR")

# run_kit STATUS [VARIABLE=VALUE ...] -- ARGUMENT ...: the exit status has to match that pattern.
# The report starts anew, unless again is set.
run_kit() {
    local variables=() wanted=$1 status=0
    shift
    while [[ $1 != -- ]]; do variables+=("$1") && shift; done
    [[ ${again-} ]] || rm -f report.md
    "${bare[@]}" "${variables[@]}" ./run-kit --stand-in --quick "${@:2}" || status=$?
    [[ $status =~ ^$wanted$ ]] || { echo "exit status $status" && cat report.md; exit 1; }
}

reported() {
    grep -qE -- "$1" report.md || { cat report.md && echo "the report lacks: $1" && exit 1; }
}

# opens_with PATTERN: exactly one line of the report's opening matches.
opens_with() {
    (($(sed '/^<!-- Each run/q' report.md | grep -cE -- "$1") == 1)) ||
        { cat report.md && echo "the report does not open with one of: $1" && exit 1; }
}

# The program's own libraries, not those of the build or of this machine.
outside=$(LD_LIBRARY_PATH=$PWD/lib ldd bin/* |
    grep -E 'lib(evgpu|event|criterion|jemalloc|turbojpeg|jansson|utf8proc)' | grep -vF "$PWD/lib/" || true)
[[ ! $outside ]] || { echo "not packed: $outside" && exit 1; }

# The essentials fit their limit even one test at a time, with 90 s for the examples and the model.
mapfile -t rows < <(sed -n 's/^row //p' essentials.txt)
seconds=$(LD_LIBRARY_PATH=lib bin/evgpu-bench targets --list --rounds 3 --peers none "${rows[@]}" |
    awk 'NR == 1 { print $2 }')
seconds=$((seconds + $(grep -c '^test ' essentials.txt) * 9 / 4 + 90))
echo "the essentials would take up to $seconds s"
((seconds < $(sed -n 's/^PART_SECONDS=//p' checks.sh)))

# On a busy machine a probe's timings may disagree.
if [[ ${EVGPU_TORTURE-} == 1 ]]; then
    run_kit '[03]' --
else
    run_kit 0 -- faults Examples suite-1 model embedding essentials
    opens_with '^So far no probe disagrees'
fi
opens_with 'rehearsal on the stand-in'
reported '^- Start-up beside an idle .*: cuInit [0-9]+ ms'
reported '^- Persistence mode: asked for .*persistence_mode of 0000:E0'
reported '^- example thumbnail-server: passed'
reported '^- example pipeline: passed'
reported '^- example embedding-server: passed'
reported '^- example chat-server: passed'
reported '^- speed of embedding-server: passed'
reported '^device cuda.*; half precision'
reported '^- kernel shapes: passed'
[[ ! -e bin/gemm ]] || reported '^- example cublas: skipped .* found .*/site/nvidia/cu13/lib/'
reported '^- model check, .* cuda cuda: passed'
reported '^- suite loss/.*: passed'
reported '^\| suite-1 \| [3-9] \|'
[[ $(grep '^## Part' report.md | sed -n '1p;$p' | xargs) == "## Part essentials ## Part faults" ]] ||
    reported 'the parts in their order'
(($(grep -c '^- example hello:' report.md) == 1)) || reported 'the examples only once'
# The rehearsal's driver has no controls, so a test that it skips would be skipped on a GPU too.
while read -r test; do
    reported "^- $test: passed"
done < <(sed -n 's/^test //p' essentials.txt)

printf '%s\n' 'test suite copy/renamed' 'row rate' 'part tea' 'tset x' >>essentials.txt
run_kit 2 -- 2>said
for mistake in 'test "suite copy/renamed"' 'GPU row "rate"' 'part "tea"' 'kind "tset"'; do
    grep -xF "no $mistake" said
done

# Without its controls the stand-in passes for a GPU, whose batch copies are slow here. The next
# run's findings join those in the opening.
printf '# as Windows saves it\r\nrow gpu-irregular-list\r\n' >essentials.txt
mv stand-in/libcuda.so.1 libcuda.marked
cp stand-in/unmarked/libcuda.so.1 stand-in/
run_kit 3 EVGPU_STANDIN=stall_on=cuMemcpyBatchAsync,stall_us=300000 -- essentials
mv libcuda.marked stand-in/libcuda.so.1
reported '^\| essentials \| 0 \| 0 \| 0 \| 1 \|'
sed -i 's/for probe in .*; do/for probe in edges; do/' parts.sh
again=1 run_kit 3 EVGPU_STANDIN=host_pointers=0 -- probes
opens_with '^- Short: gpu-irregular-list, no slower than a call for each span, at [0-9.]+$'
opens_with '^- The driver disagrees that registered memory has the same .* \(probe edges\)$'
reported '^- probe edges: disagrees'
: >essentials.txt

# One number is off by just over what is allowed.
awk 'NR == 300 { $1 += 0.00012 } 1' data/embedding/expected.txt >off
mv off data/embedding/expected.txt
"${bare[@]}" "KIT_LIBRARIES=$PWD/lib" EVGPU_DEVICE=cpu ./examples.sh embedding-server >said && exit 1
grep 'at most 0.0001[12]' said
sed -i 's/.$/?/' data/chat/expected-2.txt
"${bare[@]}" "KIT_LIBRARIES=$PWD/lib" EVGPU_DEVICE=cpu ./examples.sh chat-server >said && exit 1
grep 'expected-2.txt differ: .* 40,' said

if [[ -d python ]]; then
    run_kit '[03]' -- python
    reported '^- Python: passed'
    reported '^- Python with cupy: skipped \((No module named|cupy sees no GPU)'
    reported '^- benchmarks of Python: (passed|short)'
    run_kit 1 EVGPU_STANDIN=fail_on=cuMemcpyDtoHAsync,fail_at=1,fail_for_good=1 -- python
    reported '^- Python: FAILED'
fi

if [[ -e bin/peer-tests ]]; then
    # The packed UCX, where the kit looks for one that has a CUDA module.
    mkdir -p host/site/libucx/lib/ucx
    cp lib/libuc[mpst].so.0 host/site/libucx/lib/
    touch host/site/libucx/lib/ucx/libuct_cuda.so.none
    run_kit '[03]' -- peers
    reported '^- peer-tests transfers/.*: passed'
    reported '^With the UCX in .*/site/libucx/lib, over tcp'
    reported '^- benchmarks gpu-peers, direct: passed'
fi

run_kit 0 REFUSE=1 -- sanitizer
reported '^- compute-sanitizer: skipped .*Device not supported'

broken=EVGPU_STANDIN=fail_on=cuMemcpyDtoHAsync,fail_at=1,fail_for_good=1
run_kit 1 "$broken" -- examples sanitizer
for name in 'example '{hello,epoll,pipeline,{thumbnail,embedding,chat}-server} 'memcheck on hello'; do
    reported "^- $name: FAILED \(exit status"
    opens_with "^- Failed: $name \(exit status"
done

hangs=EVGPU_STANDIN=hold=cuMemcpyHtoDAsync
printf 'suite copy/upload_launch_download_gives_the_result\nsuite no/such_test\n' >data/tests
run_kit 1 "$hangs" KIT_TEST_SECONDS=1 -- suite
reported '^- suite copy/[a-z_]*: FAILED \(stopped after 1 s'
reported '^- suite copy/.*, again with 32 hardware queues: FAILED'
reported '^- suite no/such_test: FAILED'
opens_with '^- Failed: suite copy/'
run_kit 1 "$hangs" -- --seconds=1 examples model
reported '^- all of it: FAILED \(not run: out of time'

# cut_off SIGNAL: while the second of two tests hangs.
cut_off() {
    printf 'suite %s\n' handle/callbacks_wait_for_dispatch \
        copy/upload_launch_download_gives_the_result >data/tests
    rm -f report.md
    setsid "${bare[@]}" "$hangs" "TMPDIR=$work" ./run-kit --stand-in --quick --jobs 1 suite &
    until grep -qs '^- started suite copy' report.md && hung=$(cat "$work"/tmp.*/running/* 2>&1) &&
        [[ $hung == *copy/* ]]; do
        kill -0 $!
        sleep 0.02
    done
    kill -s "$1" -- "$2$!"
    wait $! || true
    [[ $1 != KILL ]] || kill "${hung%% *}"
    reported '^- suite handle/callbacks_wait_for_dispatch: passed'
}

cut_off TERM ''
reported '^- suite copy/.*: FAILED \(cut off while it ran'
reported '^\| suite-1 \| 1 \| 0 \| 1 \|'
cut_off KILL -
[[ $(tail -n 1 report.md) == '- started suite copy/'* ]] || reported 'what hung, on its last line'

run_kit 2 EVGPU_STANDIN=gpus=0 -- 2>said
grep 'no usable GPU.*NO_DEVICE' said
run_kit 2 -- examples suit 2>said
grep 'no part "suit"; the parts are essentials examples probes' said
