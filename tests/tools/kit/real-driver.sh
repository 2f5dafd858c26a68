#!/usr/bin/env bash
# Resolves each of the back end's entry points against NVIDIA's own libcuda.so.1, from conda-forge's
# cuda-compat. That loads without a GPU.
set -euo pipefail
shopt -s nullglob
: "${top_builddir:?source build-aux/test-env.sh first}" "${top_srcdir:?}"

skip() {
    echo "$1"
    exit 77
}

[[ ${EVGPU_TORTURE-} == 1 ]] || skip "it fetches two drivers, so only in the long form"
[[ -x entry-points ]] || skip "needs the CUDA toolkit"
[[ ! ${SANITIZER-} ]] || skip "the plain build runs it"
[[ $(uname -m) == x86_64 ]] || skip "these drivers are for x86-64"

# Started by root, the driver makes device nodes such as /dev/nvidiactl, even with no GPU. Another
# user may not be able to read the build, so everything is copied.
as_user=()
((EUID != 0)) || as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp entry-points "$top_builddir"/{tests/library/cuda/first-device,src/.libs/libevgpu.so.?} "$work"

on_driver() {
    "${as_user[@]}" env "LD_LIBRARY_PATH=$work" "$@" | tee "$work/said"
}

mapfile -t optional < <(sed -nE 's/.*find\(library, "(cu\w+)".*/\1/p' \
    "$top_srcdir/src/backend/cuda/driver.c")

for version in 12.9 13.2; do
    prefix=$top_builddir/.cache/cuda-compat-$version
    driver=$prefix/cuda-compat/libcuda.so.1
    if [[ ! -e $driver ]]; then
        [[ ! ${EVGPU_NO_INSTALL-} ]] || skip "EVGPU_NO_INSTALL forbids fetching cuda-compat $version"
        command -v micromamba >/dev/null || skip "needs micromamba, to fetch cuda-compat"
        micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "cuda-compat=$version"
    fi
    echo "== cuda-compat $version: $(readlink "$driver")"
    cp "$driver" "$work"
    chmod -R a+rX "$work"

    # evgpu's own loader gets as far as cuInit, or further if there is a GPU.
    on_driver EVGPU_DEVICE=cuda "$work/first-device"
    grep -qE '^cuda:0: |starting CUDA gave' "$work/said"
    on_driver "$work/entry-points" "${optional[@]}"
done
# The newest has the optional ones too.
! grep missing "$work/said"
