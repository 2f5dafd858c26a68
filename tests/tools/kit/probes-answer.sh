#!/usr/bin/env bash
# Each probe finds out what the stand-in driver was told to do, both ways, and so can disagree.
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
    local said pattern missing status
    for form in --quick ''; do
        status=0
        said=$(EVGPU_STANDIN=$2 "$probe" "$1" ${form:+"$form"}) || status=$?
        missing=
        for pattern in "${@:3}"; do
            grep -qE "$pattern" <<<"$said" || missing=$pattern
        done
        [[ $missing ]] || break
    done
    printf '== probe %s with "%s"\n%s\n' "$1" "$2" "$said"
    [[ ! $missing ]] || { echo "no line matches: $missing" && exit 1; }
    [[ $said == *DISAGREES:* ]] && wanted=3 || wanted=0
    ((status == wanted)) || { echo "exit status $status" && exit 1; }
}

refuse=fail_at=1,fail_for_good=1,fail_with=1,fail_on

answers device gpus=2,version=12040,start_us=200000 'stand-in.* 12\.4, the first of 2, on bus 0000' \
    '^cuInit [0-9]{3,} ms, a context [0-9]{3,} ms'

answers wake stall_on=cuLaunchHostFunc+cuStreamSynchronize,stall_us=20000 \
    '^host function, empty kernels: p50 [0-9]{5,}\.' '^event waiter, steady' \
    '^event polling, from one' '^word between naps, uneven' '^word after a predicted sleep, uneven' \
    '^agrees: an event waiter is at most' '^agrees: an event waiter sleeps'
answers wake "stall_on=cuEventSynchronize,stall_us=8000,waiters_sleep=0,$refuse=cuStreamWriteValue32" \
    '^DISAGREES: an event waiter is at most' '^DISAGREES: an event waiter sleeps' \
    '^word polling: not possible'
answers marks stall_on=cuStreamWriteValue32,stall_us=1000 '^a write of a word: [0-9]{3,}\.'
answers marks stall_on=cuEventRecord,stall_us=200 '^DISAGREES: a record to sleep on'
answers order early=word,download_us=5000 '^agrees: no event' '^DISAGREES: no word'
answers order early=event,download_us=5000 '^DISAGREES: no event' '^agrees: no word'

answers fault wake=1 'faulting stream wakes: yes.*LAUNCH_FAILED' 'another stream wakes: yes' \
    'host function is called: no' '^agrees: no word' '^agrees: a fault stops' '^agrees: after a fault'
answers fault wake=0,gpus=2 'faulting stream wakes: no' 'a later event reports: .*LAUNCH_FAILED' \
    'second GPU reports: CUDA_SUCCESS'
answers fault fault_drops=0,fault_with=600 '^DISAGREES: no word' '^DISAGREES: a fault stops' \
    '^DISAGREES: after a fault'

answers depth depth=101 '^launches .*: 100; .* returns' '^waits .*: 100;' '^DISAGREES: .* 512 fills' \
    '^records .*: 56;' '^agrees: .* 56 records'
answers depth depth=1M,blocking_records=55,races=none '^uploads .*: more than' '^agrees: .* 512 fills' \
    '^DISAGREES: .* 56 records'
answers waits free_waits=0,stall_on=cuEventDestroy,stall_us=700000 '^cuMemFree waits.*: no' \
    '^cuModuleLoadDataEx waits.*: no' '^DISAGREES: cuEventDestroy' '^agrees: a sleeping waiter'
answers waits free_waits=1,order=fifo '^cuMemFree waits.*: yes' '^cuModuleLoadDataEx waits.*: yes' \
    '^cuGraphInstantiate.*: yes; .* not seen to run' '^agrees: cuEventDestroy' \
    '^DISAGREES: a sleeping waiter'
answers edges '' '^allocating 0 bytes: .*INVALID_VALUE' 'overlaps: .*ALREADY_REGISTERED' \
    'only a page: CUDA_SUCCESS' 'across two registrations: .*INVALID_VALUE' \
    '^agrees: registered memory' '^agrees: .* of parameters' '^agrees: .* no pitch' \
    '^agrees: .* their allocation' '^agrees: .* within the device' '^agrees: .* copy of such rows'
answers edges "host_pointers=0,$refuse=cuMemcpy2DAsync+cuGraphAddMemcpyNode" \
    '^DISAGREES: registered memory' '^DISAGREES: .* no pitch' '^DISAGREES: .* their allocation'
answers capture '' '^agrees: cuEventQuery on a relaxed' 'cuEventQuery on a default thread: no'
answers capture "$refuse=cuMemAlloc" '^DISAGREES: cuMemAlloc on a relaxed'
answers queues hardware=1 '^agrees: .* independent' 'stream 1 holds up stream 9,' 'another: yes'
answers queues queues=7 'stream 1 holds up stream 8$' '^DISAGREES: .* independent'
answers queues '' 'another: no'

# Driver 12.8 has only the form of the batch copy that evgpu calls.
answers copies hardware=1,copy_mbps=2000,version=12080 'urgent upload.* ends after: 16' \
    '^download in one piece: (2\.0|[01]\.[0-9]) GB' 'cuMemcpy2DAsync: failed' \
    '^agrees: cuMemcpy3DAsync' '^agrees: a batch copy works'
answers copies any_pitch=1,version=12060,copy_mbps=2000 'urgent upload.* ends after: [1-9]$' \
    'cuMemcpy2DAsync: [0-9]' 'in a batch: failed .*NOT_SUPPORTED'
answers copies "host_pointers=0,$refuse=cuMemcpy3DAsync" '^DISAGREES: a batch copy works' \
    '^DISAGREES: cuMemcpy3DAsync'
answers copies download_us=10000,stall_on=cuMemcpyBatchAsync,stall_us=100000 \
    '^DISAGREES: downloads in pieces' '^DISAGREES: a batch copy is no slower'

answers graphs stall_on=cuLaunchKernel,stall_us=500 '^agrees: a graph pays' '^agrees: launching'
answers graphs stall_on=cuGraphLaunch,stall_us=10000,depth=1 '^DISAGREES: a graph pays' \
    '^DISAGREES: launching'
answers urgent order=fifo 'urgent stream: [0-9]{5,} us' '^DISAGREES: an urgent kernel'
answers numa '' '^nodes that memory may prefer: [0-9]'
