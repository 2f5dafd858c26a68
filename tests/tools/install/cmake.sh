#!/usr/bin/env bash
# The CMake package: its versions and components, and what evgpu_target_kernels() passes on. Also
# that one name links jemalloc, by pkg-config and by CMake.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
need cmake c++

install_this_build "$work/prefix"
mkdir -p "$work/my app/my headers"
cd "$work/my app"
cp "$top_srcdir"/{tests/tools/install/app.c,examples/hello/hello.c} .
cat >kernels.cu <<'CUDA'
#include "answer.h"
extern "C" __global__ void sum(unsigned *total, const unsigned *, unsigned) { *total = ANSWER + MORE; }
CUDA
echo '#define ANSWER 40' >'my headers/answer.h'
cat >CMakeLists.txt <<'CMAKE'
cmake_minimum_required(VERSION 3.20)
project(app C)
find_package(evgpu ${WANTED} REQUIRED OPTIONAL_COMPONENTS jemalloc)
find_package(evgpu REQUIRED) # as a second folder of the project would

add_library(kernels STATIC app.c)
target_include_directories(kernels PRIVATE "my headers")
target_compile_definitions(kernels PRIVATE MORE=2 "UNUSED=\"a b\"")
target_link_libraries(kernels evgpu::evgpu)
evgpu_target_kernels(kernels kernels.cu OPTIONS --no-cuda)
file(TOUCH ${CMAKE_BINARY_DIR}/empty.c)
add_executable(app ${CMAKE_BINARY_DIR}/empty.c)
target_link_libraries(app kernels)

if(evgpu_jemalloc_FOUND)
    add_executable(hello hello.c)
    target_link_libraries(hello evgpu::jemalloc)
endif()
CMAKE

# finds WANTED: the arguments of find_package(), with semicolons.
finds() {
    cmake -S . -B build -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed \
        -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CUDA_ARCHITECTURES='75-virtual;80-real' -DWANTED="$1" \
        >said 2>&1
}

version=$(sed -n 's/^VERSION = //p' "$top_builddir/Makefile")
for wanted in 0.99 1.0 '0.1;EXACT' "0.2...<$version"; do
    ! finds "$wanted" || fail "evgpu $version was taken for $wanted"
    grep -q 'requested version' said || fail "$wanted: $(cat said)"
done
! finds 'COMPONENTS;moon' || fail "a component that is not there was found"
grep -q 'does not find evgpu-moon' said || fail "$(cat said)"
for wanted in "$version;EXACT" 0.2...2 0.2; do
    finds "$wanted" || fail "$wanted: $(cat said)"
done

# gives NUMBER
gives() {
    cmake --build build --verbose >said 2>&1 || fail "$(cat said)"
    [[ $(EVGPU_DEVICE=cpu build/app) == "$1" ]] || fail "the kernel did not give $1"
}

gives 42
grep -q -- 'evgpu-compile -g --cxx .* -arch compute_75,80 ' said || fail "$(cat said)"
gives 42
! grep -q 'Compiling the kernels' said || fail "the kernels were compiled again for nothing"
echo '#define ANSWER 50' >'my headers/answer.h'
gives 52

if ! grep -q '^JEMALLOC_LIBS = .' "$top_builddir/Makefile"; then
    echo "left out: evgpu-jemalloc, which needs jemalloc"
    exit
fi
read -ra flags < <(PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig pkg-config --cflags --libs evgpu-jemalloc)
cc hello.c -Wl,--as-needed,-rpath,"$work/prefix/lib" "${flags[@]}" -o hello
for program in ./hello build/hello; do
    [[ $(EVGPU_DEVICE=cpu $program) == *"host pool: jemalloc"* ]] || fail "$program has no jemalloc"
done
[[ $(readelf -d build/app) != *jemalloc* ]] || fail "evgpu::evgpu brought jemalloc"
