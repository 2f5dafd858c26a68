#!/bin/sh
# Runs the suite, the back end's own tests and the model check on OpenCL runtimes other than the
# system's: those in the conda prefixes named in $EVGPU_OPENCL_PREFIXES, or else in the long form
# conda-forge's PoCL 7 and Intel's CPU runtime.
set -eu
: "${top_builddir:?source build-aux/test-env.sh first}" "${top_srcdir:?}"
unset CRITERION_OUTPUTS

skip() {
    echo "skipped: $1"
    exit 77
}

[ -z "${SANITIZER-}" ] || skip "these runtimes are tried in the plain build"
built=$top_builddir/tests/library/opencl
[ -x "$built/runtime" ] || skip "needs the OpenCL headers and Criterion"

prefixes=${EVGPU_OPENCL_PREFIXES-}
if [ -z "$prefixes" ] && [ "${EVGPU_TORTURE-}" = 1 ] && command -v micromamba >/dev/null; then
    for package in pocl-cpu=7 intel-opencl-rt; do
        prefix=$top_builddir/.cache/${package%=*}
        [ -d "$prefix/etc/OpenCL/vendors" ] || [ -n "${EVGPU_NO_INSTALL-}" ] ||
            micromamba create -y -q -p "$prefix" -c conda-forge "$package" || true
        if [ -d "$prefix/etc/OpenCL/vendors" ]; then
            prefixes="$prefixes $prefix"
        else
            echo "$package is not installed"
        fi
    done
fi
[ -n "$prefixes" ] || skip "needs EVGPU_OPENCL_PREFIXES, or EVGPU_TORTURE=1 and micromamba"

# on_runtime FOLDER COMMAND...: the runtimes need their prefix's newer libstdc++.
on_runtime() (
    cd "$top_builddir/tests/library/$1"
    shift
    EVGPU_TORTURE='' EVGPU_DEVICE=opencl OCL_ICD_VENDORS=$prefix/etc/OpenCL/vendors \
        LD_PRELOAD="$prefix/lib/libstdc++.so.6 $built/more-cores.so" "$@"
)

status=0
chains=$((1000 + 200 * EVGPU_TORTURE_PERCENT))
for prefix in $prefixes; do
    echo "on $prefix"
    on_runtime suite ./suite || status=1
    on_runtime opencl ./runtime || status=1
    set -- ./model --seed "${EVGPU_TORTURE_SEED:-1}" --chains "$chains"
    on_runtime model "$@" opencl || status=1
    echo "and posing as a GPU, whose transfers are staged"
    on_runtime model env OPENCL_LAYERS="$built/layer.so" LAYER_POSE_AS_GPU=1 \
        "$@" opencl opencl || status=1
done
exit $status
