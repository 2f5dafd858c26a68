#!/usr/bin/env bash
# The tarball holds every file of the project. It builds out of tree with clang on a machine that
# has no CUDA toolkit, installs, and serves programs outside the tree.
# shellcheck source=tests/install/common.sh
. "${top_srcdir:?}/tests/install/common.sh"
need clang cmake flock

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
check_installed "$unpacked" "$work/prefix" clang
check_uninstall "$work/prefix"

! "$unpacked/configure" --with-cuda 2>refusal >/dev/null || fail "--with-cuda found no fault"
grep -q 'no CUDA toolkit' refusal || fail "--with-cuda said: $(cat refusal)"

[[ ${EVGPU_TORTURE-} == 1 ]] || exit 0

# The tests too, optimised, and then the same with gcc and whatever toolkit there is.
unset EVGPU_TORTURE
mkdir "$work/bare" "$work/gcc"
cd "$work/bare"
build_and_install "$unpacked" "$work/prefix" CC=clang --without-cuda --without-opencl
make -s -j"$(nproc)" check "${nested_tests[@]}" ||
    fail "the tests of a CPU-only build: $(cat tests/*/test-suite.log)"

unset CUDA_HOME
cd "$work/gcc"
build_and_install "$unpacked" "$work/prefix" CC=gcc
check_installed "$unpacked" "$work/prefix" gcc
