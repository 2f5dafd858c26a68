#!/usr/bin/env bash
# ./run installs what is missing and only that. The package tools and sudo are stand-ins that
# record their calls, and the tree is a copy that has nothing to build.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
unset EVGPU_NO_INSTALL

mkdir -p "$work"/{tree/build-aux,bin}
cp "$top_srcdir/run" "$work/tree"
cp "$top_srcdir/build-aux/packages.sh" "$work/tree/build-aux"
for program in bash env dirname nproc sed tr sort comm grep cksum cat rm mkdir tail ls flock awk; do
    ln -s "$(command -v "$program")" "$work/bin"
done

stand_in() {
    printf '#!/bin/sh\n%s\n' "$2" >"$work/bin/$1"
    chmod +x "$work/bin/$1"
}

# expect TEXT ARGUMENT...: ./run says TEXT.
expect() {
    : >"$work/calls"
    PATH=$work/bin "$work/tree/run" "${@:2}" >"$work/said" 2>&1 || true
    grep -qF -- "$1" "$work/said" || fail "./run ${*:2} did not say \"$1\": $(cat "$work/said")"
}

expect 'no command called "dmeo"' dmeo
expect 'no build called "memory"' test memory
expect "not Debian or Ubuntu" demo
expect "libjpeg-dev" demo

# All is there but libexif-dev and python3-pil; pkgconf provides pkg-config.
# shellcheck source=build-aux/packages.sh
. "$top_srcdir/build-aux/packages.sh"
{ packages_for build && packages_for demo; } | tr ' ' '\n' |
    sed 's/^pkg-config$/pkgconf, pkg-config (= 1.8)/; /^python3-pil$/d; s/^/installed /' |
    sed 's/^installed libexif-dev/config-files libexif-dev/' >"$work/status"
stand_in dpkg-query "cat '$work/status'"
stand_in sudo 'exec "$@"'
stand_in apt-get "echo \"\$*\" >>'$work/calls'; case \$* in *simulate*python3-pil) exit 100; esac"

expect "installing missing packages: libexif-dev python3-pil" demo
grep -q 'does not offer python3-pil' "$work/said" || fail "a package was dropped in silence"
grep -qx -- '-y .* install --no-install-recommends libexif-dev' "$work/calls" ||
    fail "apt-get was called as: $(cat "$work/calls")"

EVGPU_NO_INSTALL=1 expect "going on without these packages: libexif-dev python3-pil" demo
[[ ! -s $work/calls ]] || fail "EVGPU_NO_INSTALL=1 did not stop apt-get"

# The first run asks for none of the heavy packages, and the rest for all of them.
heavy='nginx|starpu|clang|pocl|spin|cmake|abigail|wrk'
EVGPU_NO_INSTALL=1 expect "libcriterion-dev" test
! grep -E "$heavy" "$work/said" || fail "./run test asks for more than it needs"
for spelling in all plain "address thread"; do
    read -ra words <<<"$spelling"
    EVGPU_NO_INSTALL=1 expect "nginx-light" test "${words[@]}"
done
EVGPU_TORTURE_PERCENT=half expect 'EVGPU_TORTURE_PERCENT is "half"' torture
