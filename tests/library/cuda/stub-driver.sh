#!/bin/sh
# A libcuda.so.1 that loads and is no driver is an error with a reason, never a quiet move to
# the CPU: the toolkit's stub, and a library without the driver's calls. So is a GPU, to a build
# without the CUDA back end.
set -eu

stub=$CUDA_LIBDIR/stubs/libcuda.so
if [ ! -x first-device ] || [ ! -e "$stub" ]; then
    echo "needs the CUDA toolkit and its stub driver"
    exit 77
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# expect EVGPU_DEVICE PATTERN [-without-cuda]
expect() {
    said=$(LD_LIBRARY_PATH=$folder:$LD_LIBRARY_PATH EVGPU_DEVICE=$1 "./first-device${3-}")
    echo "EVGPU_DEVICE=$1: $said"
    echo "$said" | grep -q "$2"
}

expect "" '^cuda:0: .*stand-in'
expect "" '^ENODEV: .*has a CUDA driver.*built without' -without-cuda
expect cuda '^ENODEV: .*built without' -without-cuda
expect cpu '^cpu: ' -without-cuda
expect cpu '^GPUs: ENODEV: .*built without' -without-cuda
(
    export EVGPU_STANDIN=gpus=0
    expect "" '^cpu: .*built without' -without-cuda
    expect "" '^GPUs: 0' -without-cuda
)
if LD_LIBRARY_PATH='' ./first-device | grep -q 'cannot load the CUDA driver: libcuda'; then
    (
        LD_LIBRARY_PATH=
        expect "" '^GPUs: 0'
        expect "" '^cpu: .*built without' -without-cuda
    )
fi

ln -s "$stub" "$folder/libcuda.so.1"
expect "" '^ENODEV: .*stub'
expect cuda '^ENODEV: .*stub'
expect cpu '^cpu: '
expect cpu '^GPUs: ENODEV: .*stub'
expect "" '^ENODEV: ' -without-cuda

rm "$folder/libcuda.so.1"
echo 'int cuInit(unsigned flags) { return (int)flags; }' |
    $CC -shared -fPIC -x c - -o "$folder/libcuda.so.1"
expect "" '^ENODEV: .*lacks cu'
