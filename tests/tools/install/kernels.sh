#!/usr/bin/env bash
# The installed evgpu-compile serves the manual's examples word for word, from make and from CMake.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
need cmake c++

prefix=$work/prefix
install_this_build "$prefix"
# shellcheck disable=SC2031
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig LD_LIBRARY_PATH=$prefix/lib
export NVCCFLAGS=-arch=compute_75 # nvcc's quickest
read -ra flags < <(pkg-config --cflags --libs evgpu)

# sums PROGRAM DEVICE
sums() {
    [[ $(EVGPU_DEVICE=$2 "$1") == 500500 ]] || fail "$1 on $2"
    echo "ok: $1 on $2"
}

sums_on_opencl() {
    if grep -q '^#define HAVE_OPENCL 1' "$top_builddir/config.h" &&
        [[ -e /etc/OpenCL/vendors/pocl.icd ]]; then
        sums "$1" opencl
    else
        echo "left out: $1 on opencl, which needs PoCL"
    fi
}

mkdir "$work/my app"
cd "$work/my app"
cp "$top_srcdir/tests/tools/install/app.c" .
for file in kernels.cu sum_cpu.c Makefile CMakeLists.txt; do
    sed -En "\\%^(/\\*|#) $file( \\*/)?\$%,/^\`/p" "$top_srcdir/docs/kernels.md" | sed '$d' >"$file"
done
touch extra.h
echo '#include "extra.h"' >>kernels.cu

cmake -S . -B by-cmake -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build by-cmake >/dev/null
sums by-cmake/app cpu

PATH=$prefix/bin:$PATH make -s KERNEL_FLAGS='--opencl-shared --no-cuda'
sums ./app cpu
sums_on_opencl ./app
make -q || fail "make has more to do"
! make -q -W extra.h || fail "make does not know of the header"

"$prefix/bin/evgpu-compile" --no-cuda --cpu sum=sum_cpu kernels.cu -o kernels.o
cc app.c sum_cpu.c kernels.o "${flags[@]}" -lm -o tuned
sums ./tuned cpu
