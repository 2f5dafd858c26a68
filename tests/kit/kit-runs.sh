#!/usr/bin/env bash
# Packs the GPU kit, moves it, and runs it on the stand-in driver with a bare environment: once
# to pass, and then with things wrong that the report has to show.
set -euo pipefail

skip() {
    echo "$1"
    exit 77
}

: "${top_srcdir:?}" "${top_builddir:?}"
[[ -x probe ]] || skip "needs the CUDA toolkit"
[[ -z $SANITIZER ]] || skip "the kit is packed from a plain build"
for program in tests/cuda/cuda-tests bench/evgpu-bench examples/thumbnail-server/thumbnail-server; do
    [[ -x $top_builddir/$program ]] || skip "needs $program"
done
"$PYTHON" -c 'import PIL' 2>/dev/null || skip "needs Python with Pillow"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$top_srcdir/tests/kit/pack" "$work/packed"
mv "$work/packed" "$work/another place"
cd "$work/another place"

run_kit() {
    env -i PATH=/usr/bin:/bin EVGPU_STANDIN="${options-}" ./run-kit --stand-in "$@"
}

reported() {
    grep -qE "$1" report.md || { cat report.md && echo "the report lacks: $1" && exit 1; }
}

# The program's own libraries, not those of the build or of this machine.
outside=$(LD_LIBRARY_PATH=$PWD/lib ldd bin/suite bin/evgpu-bench bin/thumbnail-server |
    grep -E 'lib(evgpu|event|criterion|jemalloc|jpeg|lcms)' | grep -vF "$PWD/lib/" || true)
[[ ! $outside ]] || { echo "not packed: $outside" && exit 1; }

form=(--quick)
[[ ${EVGPU_TORTURE-} != 1 ]] || form=()
run_kit "${form[@]}" || { cat report.md && exit 1; }
reported 'rehearsal on the stand-in'
reported '^\| example thumbnail-server \| passed'
reported '^\| example cublas \| skipped'
reported '^\| benchmarks \| passed'
reported 'launches queued before one blocks'
(($(grep -cE 'Synthesis: Tested: [1-9].* Failing: 0' report.md) == 2)) || reported 'two test runs'

for slow in evgpu-bench cuda-tests suite; do
    printf '#!/bin/sh\n' >bin/$slow
done
options=fail_on=cuMemcpyDtoHAsync,fail_at=1,fail_for_good=1 run_kit --quick && exit 1
for part in 'example '{hello,epoll,pipeline,thumbnail-server} 'probe depth'; do
    reported "^\| $part \| FAILED \(exit status"
done

options=hold=cuMemcpyHtoDAsync run_kit --seconds 1 && exit 1
reported 'FAILED \((stopped after|not run)'
reported '^\| device tests \| FAILED \(not run'

options=gpus=0 run_kit 2>said && exit 1
grep 'no usable GPU.*NO_DEVICE' said
