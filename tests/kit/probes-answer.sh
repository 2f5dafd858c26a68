#!/usr/bin/env bash
# Each probe finds out what the stand-in driver was told to do, both ways.
set -euo pipefail

probe=${top_builddir:?}/bench/kit/probe
if [[ ! -x $probe ]]; then
    echo "needs the CUDA toolkit"
    exit 77
fi
if [[ ${SANITIZER-} ]]; then
    echo "the kit is packed from a plain build"
    exit 77
fi
export LD_LIBRARY_PATH=$top_builddir/tests/standin/lib
export EVGPU_STANDIN_KERNELS=$top_builddir/tests/support

# answers PROBE OPTIONS PATTERN ...
# A probe calls a thread blocked when it is slow, so on a busy machine the quick form can be
# wrong. The patient form then decides.
answers() {
    local said pattern missing
    for form in --quick ''; do
        said=$(EVGPU_STANDIN=$2 "$probe" "$1" ${form:+"$form"})
        missing=
        for pattern in "${@:3}"; do
            grep -qE "$pattern" <<<"$said" || missing=$pattern
        done
        [[ $missing ]] || break
    done
    printf '== probe %s with "%s"\n%s\n' "$1" "$2" "$said"
    [[ ! $missing ]] || { echo "no line matches: $missing" && exit 1; }
}

answers device gpus=2,version=12040,start_us=200000 'stand-in.* 12\.4, the first of 2, on bus 0000' \
    '^cuInit [0-9]{3,} ms, a context [0-9]{3,} ms'
answers wake stall_on=cuLaunchHostFunc,stall_us=2000 \
    '^host function, round trip .* 0 us: p50 [0-9]{4,}\.' '^event waiter, round trip' \
    '^event polling, from one' '^flag polling, from one' '^cuStreamSynchronize.*CPU'
answers fault wake=1 'faulting stream wakes: yes.*LAUNCH_FAILED' 'another stream wakes: yes' \
    'flag lands: no' 'host function is called: no'
answers fault wake=0,gpus=2 'faulting stream wakes: no' 'a later event reports: .*LAUNCH_FAILED' \
    'second GPU reports: CUDA_SUCCESS'
answers depth depth=101 '^launches .*: 100; .* returns' '^waits .*: 100;' 'sleeps: .* returns'
answers depth depth=1M,races=none '^uploads .*: more than'
answers waits free_waits=0 '^cuMemFree waits.*: no' '^cuModuleLoadData waits.*: no'
answers waits free_waits=1 '^cuMemFree waits.*: yes' '^cuModuleLoadData waits.*: yes' \
    '^cuEventCreate waits.*: no' '^cuGraphInstantiate.*: yes; .* returns and runs'
answers edges '' '^allocating 0 bytes: .*INVALID_VALUE' 'overlaps: .*ALREADY_REGISTERED' \
    'only a page: CUDA_SUCCESS' 'across two registrations: .*INVALID_VALUE' \
    'of parameters: CUDA_SUCCESS' 'no pitch: CUDA_SUCCESS' 'their allocation: CUDA_SUCCESS' \
    'rows within the device: CUDA_SUCCESS' 'copy of such rows: CUDA_SUCCESS'
answers capture '' 'cuEventQuery on a relaxed thread: yes' 'cuEventQuery on a default thread: no'
answers queues hardware=1 'are independent: yes' 'stream 1 holds up stream 9,' 'another: yes'
answers queues queues=7 'stream 1 holds up stream 8$' 'are independent: no'
answers queues '' 'another: no'
answers copies hardware=1,copy_mbps=2000 'urgent upload.* ends after: 16' \
    '^download in one piece: (2\.0|[01]\.[0-9]) GB' 'cuMemcpy2DAsync: refused' 'cuMemcpy3DAsync: [0-9]'
answers copies any_pitch=1,version=12060,copy_mbps=2000 'urgent upload.* ends after: [1-9]$' \
    'cuMemcpy2DAsync: [0-9]' 'in a batch: refused'
answers graphs stall_on=cuLaunchKernel,stall_us=500 'pays from: [1-3] kernels' 'one blocks: no'
answers graphs stall_on=cuGraphLaunch,stall_us=10000,depth=1 'pays from: no' 'one blocks: yes'
answers urgent order=fifo 'urgent stream: [0-9]{5,} us'
answers numa '' '^nodes that a thread may prefer: [0-9]'
