#!/bin/sh
# Runs the OpenCL back end's own tests, if there is a runtime for them.
if [ ! -x runtime ]; then
    echo "skipped: needs the OpenCL headers and Criterion"
    exit 77
fi
said=$(EVGPU_DEVICE=opencl "${top_builddir:?}/examples/hello/hello" 2>&1)
case $said in
*"no OpenCL platform"* | *"cannot load the OpenCL loader"*)
    echo "skipped: ${said#hello: }"
    exit 77
    ;;
esac
exec ./runtime "$@"
