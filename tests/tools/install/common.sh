# shellcheck shell=bash
# What the install tests share: a scratch folder, a build and install there, and the checks of an
# installed library by programs that know only its prefix.
set -euo pipefail
: "${top_srcdir:?}" "${top_builddir:?}"

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
# These builds stand alone, as a user's would.
unset MAKEFLAGS MFLAGS MAKELEVEL CC CXX NVCC
# Quicker than bash for libtool. The long form leaves the choice to configure.
[[ ${EVGPU_TORTURE-} == 1 ]] || export CONFIG_SHELL=/bin/sh

fail() {
    echo "FAILED: $*"
    exit 1
}

skip() {
    echo "$*"
    exit 77
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || skip "needs $program"
    done
}

# The tests of a nested build run in their quick form. A rehearsal of the long form only builds them.
nested_tests=()
# shellcheck disable=SC2034
((${EVGPU_TORTURE_PERCENT:-100} >= 100)) || nested_tests=(TESTS=)

in_git() {
    [[ -e $top_srcdir/.git ]] && git -C "$top_srcdir" rev-parse HEAD >/dev/null 2>&1
}

# Leaves $work/evgpu-VERSION, and its name in $unpacked. One test at a time may run "make dist".
unpack_tarball() {
    local name
    name=evgpu-$(sed -n 's/^VERSION = //p' "$top_builddir/Makefile")
    (
        flock 9
        make -s -C "$top_builddir" dist >/dev/null
        mv "$top_builddir/$name.tar.gz" "$work"
    ) 9<"$top_builddir/config.status"
    tar -C "$work" -xf "$work/$name.tar.gz"
    unpacked=$work/$name
    [[ -x $unpacked/configure ]] || fail "the tarball has no configure"
}

# build_and_install SOURCE PREFIX [OPTION ...]: in the present folder.
build_and_install() {
    "$1/configure" --prefix="$2" "${@:3}" >configure.out || fail "configure ${*:3}"
    make -s -j"$(nproc)"
    make -s install >/dev/null
}

# install_this_build PREFIX: the library and the packages' files of the build that runs the test, so
# that nothing is compiled again. libevgpu-ucx is left out: libtool would have to link it anew.
install_this_build() {
    local folders=("prefix=$1" "exec_prefix=$1" "bindir=$1/bin" "libdir=$1/lib"
        "includedir=$1/include" "datadir=$1/share" "pkgconfigdir=$1/lib/pkgconfig" DESTDIR=)
    {
        make -s -C "$top_builddir/src" install "${folders[@]}" lib_LTLIBRARIES=libevgpu.la &&
            make -s -C "$top_builddir" install-data-am "${folders[@]}"
    } >/dev/null 2>"$work/said" || fail "make install: $(cat "$work/said")"
    {
        printf '%s\n' "${folders[@]:0:5}"
        grep -Ev '^(prefix|exec_prefix|bindir|libdir|includedir)=' "$top_builddir/evgpu.pc"
    } >"$1/lib/pkgconfig/evgpu.pc"
}

expect_squares() {
    local said
    said=$(EVGPU_DEVICE=cpu "$@") || fail "$* exited with $?"
    [[ $(wc -l <<<"$said") == 20 && $said == *"20000 squares add up to 2666866670000"* ]] ||
        fail "$* printed: $said"
    echo "ok: $*"
}

expect_hello() {
    local said
    said=$(EVGPU_DEVICE=cpu "$@") || fail "$* exited with $?"
    [[ $said == *" on cpu"*"in all 1001000" ]] || fail "$* printed: $said"
    echo "ok: $*"
}

# check_installed SOURCE PREFIX C_COMPILER CXX_COMPILER
check_installed() (
    local source=$1 prefix=$2 cc=$3 cxx=$4 flags
    export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
    cd "$(mktemp -d -p "$work")"
    cp "$source"/examples/{hello/hello.c,cxx/coroutines.cpp,loops/squares.cu} .
    cp "$source/tests/tools/install/CMakeLists.txt" .

    read -ra flags < <(pkg-config --cflags --libs evgpu)
    "$cc" hello.c "${flags[@]}" -o hello-shared
    [[ $(readelf -d hello-shared) == *libevgpu.so.* ]] || fail "hello-shared needs no libevgpu.so"
    LD_LIBRARY_PATH=$prefix/lib expect_hello ./hello-shared

    "$prefix/bin/evgpu-compile" squares.cu
    "$cxx" -std=c++20 coroutines.cpp squares.o "${flags[@]}" -o coroutines
    LD_LIBRARY_PATH=$prefix/lib expect_squares ./coroutines

    if [[ -e $prefix/include/evgpu/peer.h ]]; then
        read -ra flags < <(pkg-config --cflags --libs evgpu-ucx)
        "$cc" "$source/tests/tools/install/listener.c" "${flags[@]}" -o listener
        [[ $(LD_LIBRARY_PATH=$prefix/lib ./listener) == 127.0.0.1:[1-9]* ]] || fail "no listener"
    fi

    read -ra flags < <(pkg-config --static --cflags --libs evgpu)
    "$cc" hello.c -Wl,-Bstatic "${flags[@]}" -Wl,-Bdynamic -o hello-static
    [[ $(readelf -d hello-static) != *libev* ]] || fail "hello-static needs a shared library"
    expect_hello ./hello-static

    PKG_CONFIG_PATH='' cmake -S . -B by-cmake -DCMAKE_PREFIX_PATH="$prefix" \
        -DCMAKE_C_COMPILER="$cc" -DCMAKE_CXX_COMPILER="$cxx" >/dev/null
    cmake --build by-cmake >/dev/null
    expect_hello by-cmake/hello
    expect_squares by-cmake/coroutines

    [[ $(MANPATH=$prefix/share/man man -w evgpu_submit) == "$prefix"/* ]] || fail "no man page"

    "$cc" -D_GNU_SOURCE -I"$prefix/include" "$source/tests/tools/install/plugin-host.c" \
        -ldl -o plugin-host
    ./plugin-host "$prefix/lib/libevgpu.so" "$(pkg-config --modversion evgpu)"

    LD_LIBRARY_PATH=$prefix/lib "$prefix/bin/evgpu-bench" --help >/dev/null ||
        fail "the installed evgpu-bench does not start"
)

# check_uninstall PREFIX: in the folder that it was built in.
check_uninstall() {
    make -s uninstall >/dev/null
    [[ -z $(find "$1" ! -type d) ]] || fail "uninstall left $(find "$1" ! -type d)"
}
