#!/bin/bash
# Without a usable OpenCL loader, or without a platform, opening the device says which it is, and
# the CPU device still works.
set -eu
hello=${top_builddir:?}/examples/hello/hello
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

refused_with() {
    local words=$1 said status=0
    shift
    said=$(env "$@" EVGPU_DEVICE=opencl "$hello" 2>&1) || status=$?
    echo "$said"
    [[ $status == 1 && $said == *"$words"* ]] || { echo "expected: $words" && exit 1; }
    env "$@" EVGPU_DEVICE=cpu "$hello"
}

if ! grep -q 'define HAVE_OPENCL 1' "$top_builddir/config.h"; then
    refused_with "built without its opencl back end"
    exit
fi

first=LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
: >"$folder/libOpenCL.so.1"
refused_with "cannot load the OpenCL loader" "$first"

echo 'int clGetPlatformIDs(void) { return 0; }' |
    ${CC:?} -shared -fPIC -x c - -o "$folder/libOpenCL.so.1"
refused_with "libOpenCL.so.1 lacks cl" "$first"

if grep -q 'define HAVE_LIBOPENCL 1' "$top_builddir/config.h"; then
    refused_with "no OpenCL platform is installed" OCL_ICD_VENDORS="$folder"
fi
