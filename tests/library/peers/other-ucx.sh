#!/bin/sh
# In the long form: runs the tests of peers on the devices and wires that the quick form leaves out,
# and then all of them on conda-forge's UCX, or on the one whose lib folder $EVGPU_UCX names.
set -eu
: "${top_builddir:?source build-aux/test-env.sh first}" "${top_srcdir:?}"

skip() {
    echo "skipped: $1"
    exit 77
}

[ "${EVGPU_TORTURE-}" = 1 ] || [ -n "${EVGPU_UCX-}" ] || skip "only in the long form"
[ -z "${SANITIZER-}" ] || skip "only in the plain build"
[ -x peer-tests ] || skip "built without UCX or Criterion"
here=$top_srcdir/tests/library/peers

# may_skip COMMAND ...
may_skip() {
    "$@" || [ $? = 77 ]
}

for run in cpu-tcp standin-shm opencl-shm; do
    may_skip "$here/on-wire" $run
done

prefix=$top_builddir/.cache/ucx
[ -n "${EVGPU_UCX-}${EVGPU_NO_INSTALL-}" ] || [ -d "$prefix/lib" ] ||
    micromamba create -y -q -p "$prefix" -c conda-forge ucx || true
folder=${EVGPU_UCX:-$prefix/lib}
[ -e "$folder/libucp.so.0" ] || skip "there is no other UCX in $folder"

# Only UCX's own libraries, and not the rest of that prefix.
links=$(mktemp -d)
trap 'rm -rf "$links"' EXIT
ln -s "$folder"/libuc[mpst].so.0 "$folder/ucx" "$links"
export LD_LIBRARY_PATH="$links${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ldd far-end | grep -F "$links/libucp.so.0"

for run in cpu-shm cpu-tcp standin-shm standin-tcp; do
    may_skip "$here/on-wire" $run
done
"$PYTHON" "$here/test_processes.py"
may_skip "$PYTHON" "$here/test_network.py"
../model/peers 1 20 cpu cpu
