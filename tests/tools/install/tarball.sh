#!/usr/bin/env bash
# The tarball holds every file of the project. It builds out of tree with clang on a machine that
# has no CUDA toolkit, installs, and serves programs outside the tree.
toolkit_nvcc=${NVCC-}
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
need clang clang++ cmake man flock

unpack_tarball
if in_git; then
    git -C "$top_srcdir" ls-files | while read -r file; do
        [[ -e $unpacked/$file || $file == *.gitignore || ! -e $top_srcdir/$file ]] || echo "$file"
    done >"$work/left-out"
    [[ ! -s $work/left-out ]] || fail "not in the tarball: $(cat "$work/left-out")"
fi

mkdir "$work/clang" "$work/no-toolkit"
cd "$work/clang"
export CUDA_HOME=$work/no-toolkit
build_and_install "$unpacked" "$work/prefix" CC=clang CFLAGS=-O0 --disable-dependency-tracking
grep -q 'CUDA devices *no (no CUDA toolkit' configure.out || fail "configure was silent on CUDA"
check_installed "$unpacked" "$work/prefix" clang clang++
check_uninstall "$work/prefix"

! "$unpacked/configure" --with-cuda 2>refusal >/dev/null || fail "--with-cuda found no fault"
grep -q 'no CUDA toolkit' refusal || fail "--with-cuda said: $(cat refusal)"

[[ ${EVGPU_TORTURE-} == 1 ]] || exit 0

# Two headers are all that the CUDA back end needs.
if [[ $toolkit_nvcc ]]; then
    mkdir -p "$work/headers/include" "$work/by-headers"
    cp "${toolkit_nvcc%/bin/nvcc}"/include/{cuda,cudaTypedefs}.h "$work/headers/include"
    cd "$work/by-headers"
    "$unpacked/configure" --with-cuda="$work/headers" CFLAGS=-O0 --disable-static \
        --disable-dependency-tracking >configure.out
    make -s -j"$(nproc)" -C src libevgpu.la
    said=$(LD_LIBRARY_PATH=$top_builddir/tests/standin/lib python3 -c \
        'import ctypes; print(ctypes.CDLL("src/.libs/libevgpu.so").evgpu_device_count(b"cuda"))')
    [[ $said == 1 ]] || fail "a build from CUDA's headers counts $said GPUs on the stand-in"
fi

# The tests too, optimised, and then the same with gcc and whatever toolkit there is.
unset EVGPU_TORTURE
mkdir "$work/bare" "$work/gcc"
cd "$work/bare"
build_and_install "$unpacked" "$work/prefix" CC=clang --without-cuda --without-opencl
make -s -j"$(nproc)" check "${nested_tests[@]}" ||
    fail "the tests of a CPU-only build: $(find tests -name test-suite.log -exec cat {} +)"

unset CUDA_HOME
cd "$work/gcc"
build_and_install "$unpacked" "$work/prefix" CC=gcc
check_installed "$unpacked" "$work/prefix" gcc g++
