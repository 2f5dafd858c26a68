#!/bin/sh
# Checks that a toolkit's stub driver exports every name that the back end looks up, and that its
# headers compile what uses the driver. Does so for the build's toolkit, for those named in
# $EVGPU_TOOLKITS, and in the long form for conda-forge's 12.0, 12.4 and 12.8.
set -eu
: "${top_builddir:?source build-aux/test-env.sh first}" "${top_srcdir:?}"

if [ ! -e "${CUDA_LIBDIR-}/stubs/libcuda.so" ]; then
    echo "needs the CUDA toolkit and its stub driver"
    exit 77
fi

toolkits=${EVGPU_TOOLKITS-}
if [ "${EVGPU_TORTURE-}" = 1 ] && [ -z "${SANITIZER-}" ] && [ "$(uname -m)" = x86_64 ]; then
    for version in 12.0 12.4 12.8; do
        prefix=$top_builddir/.cache/cuda-$version
        [ -d "$prefix/targets" ] || [ -n "${EVGPU_NO_INSTALL-}" ] ||
            micromamba create -y -q -p "$prefix" -c conda-forge --no-deps \
                "cuda-cudart-dev_linux-64=$version" "cuda-driver-dev_linux-64=$version" || true
        [ ! -d "$prefix/targets" ] || toolkits="$toolkits $prefix/targets/x86_64-linux"
    done
fi

cd "$top_srcdir"
required=$(sed -nE 's/^ *ENTRY\([a-z0-9_]+, (\w+), "(\w*)".*/cu\1\2/p' src/backend/cuda/driver.h)
# The stubs lack cuFuncGetParamCount before 13.2. tests/tools/kit/real-driver.sh looks for that one.
optional=$(sed -nE '/GetParamCount/d; s/^ *find\(library, "(cu\w+)".*/\1/p' src/backend/cuda/driver.c)
[ -n "$required" ]
[ -n "$optional" ]

# exports STUB NAME ...
exports() {
    symbols=$(nm -D --defined-only "$1" | awk '{ print $3 }')
    shift
    ! printf '%s\n' "$@" | grep -vxF "$symbols" | sed 's/^/it lacks /' | grep .
}

# shellcheck disable=SC2086
exports "$CUDA_LIBDIR/stubs/libcuda.so" $required
# shellcheck disable=SC2086
if nm -D "$CUDA_LIBDIR/stubs/libcuda.so" | grep -q ' cuMemcpy3DBatchAsync$'; then # since 12.8
    exports "$CUDA_LIBDIR/stubs/libcuda.so" $optional
fi

for toolkit in $toolkits; do
    echo "with $toolkit"
    [ -e "$toolkit/include/cuda.h" ] # the compiler would find another
    # shellcheck disable=SC2086
    exports "$(find "$toolkit"/lib*/stubs/libcuda.so | head -n 1)" $required
    for file in src/backend/cuda/*.c tests/standin/*.c tests/library/cuda/*.c tests/tools/kit/*.c \
        bench/kit/*.c bench/device/cuda_driver.c bench/peers/cuda.c; do
        # names.c lists the codes of the build's own toolkit, and twin.c is a template. NVTX and
        # cuBLAS are other packages.
        case $file in */standin/names.c | */twin.c | */profiler.c | *cublas.c) continue ;; esac
        $CC -fsyntax-only -Werror=implicit-function-declaration -D_GNU_SOURCE -I"$top_builddir" \
            -I"$top_builddir/tests/library/cuda" \
            -isystem "$toolkit/include" -Iinclude -Isrc -Itests -Ibench "$file"
    done
done
