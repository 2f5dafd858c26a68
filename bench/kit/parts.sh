# shellcheck shell=bash disable=SC2154
# The parts of the kit. Each is sized to end within its limit when every process takes 2 s to start.

TESTS_IN_A_PART=170 # even one at a time

list_parts() {
    local tests
    tests=$(not_essential <"$kit/data/tests" | wc -l)
    printf '%s\n' essentials examples probes
    seq -f suite-%g $(((tests + TESTS_IN_A_PART - 1) / TESTS_IN_A_PART))
    printf '%s\n' model python bench-{engine,basics,load,transfers,batching} embedding peers \
        sanitizer opencl faults
}

# Passes lines on; in a quick run, the first two and then one in so many.
thinned() {
    awk -v step=$((quick ? $1 : 1)) 'NR <= 2 || NR % step == 0'
}

# example NAME LIMIT [ARGUMENT]: one that examples.sh checks.
example() {
    check "example $1$on" "$2" "$kit/examples.sh" "$1" "${@:3}"
}

portable_examples() {
    example hello 30
    example thumbnail-server 60
    example pipeline 60 $((quick ? 1000003 : 100000003))
}

cublas_example() {
    local libraries missing
    [[ -e $kit/bin/gemm ]] || { skip "example cublas" "packed without cuBLAS" && return; }
    libraries=$(nvidia_folders lib64 lib)$KIT_LIBRARIES
    missing=$(LD_LIBRARY_PATH=$libraries ldd "$kit/bin/gemm" | awk '/not found/ { printf "%s ", $1 }')
    if [[ $missing ]]; then
        skip "example cublas" "no ${missing}in the toolkit or from pip; set CUDA_HOME"
    elif [[ $device == *stand-in* ]]; then
        skip "example cublas" "the CUDA runtime needs a real driver; $(
            LD_LIBRARY_PATH=$libraries ldd "$kit/bin/gemm" |
                sed -n 's/.*libcublas\.so.* => \(.*\) (.*/found \1/p'
        )"
    else
        check "example cublas" 60 env "LD_LIBRARY_PATH=$libraries" "$kit/bin/gemm"
    fi
}

# needs_cublas NAME: records it as skipped, and fails, on a host that lacks that.
needs_cublas() {
    local folders folder
    IFS=: read -ra folders <<<"$KIT_LIBRARIES"
    for folder in "${folders[@]}"; do
        [[ ! -e $folder/libcublas.so.12 && ! -e $folder/libcublas.so.13 ]] || return 0
    done
    [[ $(PATH=$PATH:/sbin ldconfig -p 2>&1) != *libcublas.so.1[23]* ]] || return 0
    skip "$1" "no cuBLAS in the toolkit, from pip or on the usual paths; set CUDA_HOME"
    return 1
}

part_examples() {
    on='' portable_examples
    needs_cublas "example embedding-server" && on='' example embedding-server 90
    needs_cublas "example chat-server" && on='' example chat-server 90
    program "kernel shapes" 60 shapes
    program "example epoll" 30 epoll
    if [[ -e $kit/bin/libuv ]]; then
        program "example libuv" 30 libuv
    else
        skip "example libuv" "packed without libuv"
    fi
    cublas_example
}

part_probes() {
    local probe
    for probe in edges order wake marks queues depth copies waits capture graphs urgent numa fault; do
        program "probe $probe" 45 probe $probe ${quick:+--quick}
    done
}

# benchmarks NAME ROUNDS ARGUMENT ...
# Unless it is told how many rounds to run, a rehearsal has one, and says nothing of a GPU's time.
benchmarks() {
    program "benchmarks $1" "$PART_SECONDS" evgpu-bench targets "${@:3}" \
        --rounds $((quick ? 1 : $2)) ${quick:+--seconds 0.02 --warmup 0.01 --shrink 64}
}

part_bench() {
    benchmarks "gpu-$1" 5 "gpu-$1"
}

# The stand-in would take hours over the whole model.
part_embedding() {
    local name="speed of embedding-server" small=$quick$stand_in
    if ! python3 -c 'import numpy, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
        skip "$name" "making its model needs Python 3.9 or later, with numpy"
    elif needs_cublas "$name"; then
        check "$name" "$PART_SECONDS" python3 -Bu "$kit/python/embedding_speed.py" \
            "$kit/bin/embedding-server" ${small:+--quick}
    fi
}

part_suite() {
    tests EVGPU_TEST_NO_FAULTS=1 < <(
        not_essential <"$kit/data/tests" |
            sed -n "$((($1 - 1) * TESTS_IN_A_PART + 1)),$(($1 * TESTS_IN_A_PART))p" | thinned 40
    )
}

# model CHAINS ARGUMENT ...: it makes a context for each device in every 400 chains or so.
model() {
    program "model check, ${*:2}" 100 model --chains $((quick ? 200 : $1)) "${@:2}"
}

part_model() {
    model 10000 --seed 1 cuda
    model 8000 --seed 1000 cuda cuda
    model 6000 --seed 2000 --wait sleep cuda cpu
    model 4000 --seed 3000 --wait spin cuda
    if [[ $device == *"the first of 1,"* ]]; then
        skip "model check on two GPUs" "the host has one"
    else
        model 4000 --seed 4000 cuda:0 cuda:1
    fi
}

# The lib folder of a UCX that has CUDA support: in $UCX_HOME, in conda's prefix, or from pip.
find_cuda_ucx() {
    local folder
    while IFS= read -r folder; do
        [[ ! -e $folder/libucp.so.0 || ! $(compgen -G "$folder/ucx/libuct_cuda.so*") ]] ||
            { echo "$folder" && return; }
    done < <(
        printf '%s\n' "${UCX_HOME:-/usr/local}/lib" "${CONDA_PREFIX:-/usr}/lib"
        timeout 20 python3 -c 'import sys
print(*(folder + "/libucx/lib" for folder in sys.path), sep="\n")' 2>/dev/null
    )
    return 1
}

# The packed UCX has no modules, so with that one device memory is staged.
part_peers() {
    local folder
    [[ -e $kit/bin/peer-tests ]] || { skip peers "packed without UCX" && return; }
    say "With staging:" ""
    tests "UCX_MODULE_DIR=$kit/lib" < <(grep ' transfers/' "$kit/data/peer-tests" | thinned 40)
    UCX_MODULE_DIR=$kit/lib benchmarks "gpu-peers, staged" 3 gpu-peers
    folder=$(find_cuda_ucx) ||
        { skip "UCX's CUDA path" "no such UCX; pip install libucx-cu13, or set UCX_HOME" && return; }
    mkdir -p "$work/ucx"
    ln -sf "$folder"/libuc[mpst].so.0 "$folder/ucx" "$work/ucx"

    local -x KIT_LIBRARIES=$work/ucx:$KIT_LIBRARIES
    KIT_LIBRARIES+=:$(nvidia_folders lib64 lib)$folder
    local with_libraries=(env "LD_LIBRARY_PATH=$KIT_LIBRARIES") wire expect=PEERS_UCX_HAS_CUDA=1
    [[ ! $stand_in ]] || expect=PEERS_REHEARSAL=1 # UCX's CUDA module needs a real driver
    for wire in shm tcp; do
        say "" "With the UCX in $folder, over $wire:" ""
        tests PEERS_OVER=$wire $expect < <(thinned 40 <"$kit/data/peer-tests")
    done
    benchmarks "gpu-peers, direct" 3 gpu-peers
}

# The suite is left out: its gates need a runtime whose kernels run inside the process.
part_opencl() {
    local -x EVGPU_DEVICE=opencl OCL_ICD_VENDORS=$work/vendors/
    local -x POCL_CACHE_DIR=${POCL_CACHE_DIR:-$work/pocl}
    local said
    mkdir -p "$OCL_ICD_VENDORS"
    if [[ $stand_in ]]; then
        cp /etc/OpenCL/vendors/pocl.icd "$OCL_ICD_VENDORS" 2>/dev/null
    else
        echo libnvidia-opencl.so.1 >"$OCL_ICD_VENDORS/nvidia.icd"
    fi
    said=$(timeout -k 2 30 "${with_libraries[@]}" "$kit/bin/hello" 2>&1)
    if [[ $said =~ "no OpenCL platform"|"OpenCL loader"|"without OpenCL" ]]; then
        skip OpenCL "${said#hello: }"
        return
    fi
    on=" on OpenCL" portable_examples
    model 6000 --seed 1 opencl
    model 4000 --seed 1000 opencl cuda
}

# With the host's own python3, and whatever that has. The kit's libraries would hide some of PyTorch's.
part_python() {
    local python=(env "LD_LIBRARY_PATH=${stand_in:+$kit/stand-in:}$kit/python/lib:${LD_LIBRARY_PATH:-/nowhere}"
        "PYTHONPATH=$kit/python${PYTHONPATH:+:$PYTHONPATH}" python3 -B)
    local name said
    [[ -d $kit/python ]] || { skip Python "packed without the package" && return; }
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        { skip Python "the host has no python3 of 3.11 or later" && return; }
    check "Python" 60 "${python[@]}" "$kit/python/frameworks.py" plain "$kit/python/bench.so" || return
    for name in torch cupy; do
        if said=$(timeout -k 2 60 "${python[@]}" "$kit/python/frameworks.py" --probe $name 2>&1); then
            check "Python with $name" 120 "${python[@]}" "$kit/python/frameworks.py" $name \
                "$kit/python/bench.so"
        else
            skip "Python with $name" "${said##*$'\n'}"
        fi
    done
    python3 -c 'import numpy' 2>/dev/null || { skip "benchmarks of Python" "no numpy" && return; }
    check "benchmarks of Python" 120 "${python[@]}" "$kit/python/bench.py" \
        --kernels "$kit/python/bench.so" ${quick:+--rounds 1 --seconds 0.02}
}

# sanitize TOOL NAME COMMAND ...
sanitize() {
    check "$1 on $2" 90 "$sanitizer" --tool "$1" --target-processes all --error-exitcode 9 "${@:3}"
}

part_sanitizer() {
    local sanitizer said tool
    sanitizer=$(PATH=$(nvidia_folders bin compute-sanitizer)$PATH command -v compute-sanitizer) ||
        { skip compute-sanitizer "it is not installed" && return; }
    # Sandboxes and virtual GPUs refuse its debugger. This program only starts the driver.
    if ! said=$(timeout -k 2 60 "$sanitizer" --target-processes all --error-exitcode 9 \
        "${with_libraries[@]}" "$kit/bin/probe" device 2>&1); then
        skip compute-sanitizer "it does not work here: $(tr '\n' ' ' <<<"${said:0:400}")"
        return
    fi
    for tool in memcheck racecheck synccheck; do
        sanitize $tool "kernel shapes" "${with_libraries[@]}" "$kit/bin/shapes"
        needs_cublas "$tool on embedding-server" &&
            sanitize $tool embedding-server "$kit/examples.sh" embedding-server
        needs_cublas "$tool on chat-server" &&
            sanitize $tool chat-server "$kit/examples.sh" chat-server
    done
    sanitize memcheck hello "$kit/examples.sh" hello
    sanitize memcheck pipeline "$kit/examples.sh" pipeline 1000003
    sanitize memcheck thumbnail-server "$kit/examples.sh" thumbnail-server
    sanitize memcheck "the model check" "${with_libraries[@]}" "$kit/bin/model" --chains 1000 cuda
}

# A host may take a fault badly, so it is asked after each whether the GPU still starts.
still_answers() {
    local said
    said=$(ask_device 2>&1) && return
    record "the rest" "FAILED (not run: the GPU no longer starts: ${said##*$'\n'})" 0
    return 1
}

# faulting_tests < lines of PROGRAM TEST
faulting_tests() {
    local binary test
    while read -r binary test; do
        ((SECONDS >= deadline)) || still_answers || break
        one_test '' "$binary" "$test"
    done
}

part_faults() {
    faulting_tests < <(not_essential <"$kit/data/faulting-tests" | thinned 8)
}
