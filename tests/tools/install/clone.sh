#!/usr/bin/env bash
# A clone of the last commit builds in its own tree with gcc, installs, serves programs outside the
# tree, and leaves git with nothing to report.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
[[ ${EVGPU_TORTURE-} == 1 ]] || skip "part of the long form: ./run torture"
need git gcc g++ cmake man autoreconf
in_git || skip "the source is not a git checkout"

git clone -q "file://$top_srcdir" "$work/clone"
cd "$work/clone"
./autogen.sh 2>/dev/null >/dev/null
build_and_install . "$work/prefix" CC=gcc
make -s -j"$(nproc)" check TESTS= >/dev/null
check_installed "$PWD" "$work/prefix" gcc g++
check_uninstall "$work/prefix"

rm configure.out
[[ -z $(git status --porcelain) ]] || fail "the build shows in git: $(git status --porcelain)"
