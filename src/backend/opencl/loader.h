/* The OpenCL calls that the back end makes, found at run time in the ICD loader, and the
 * devices that its platforms offer. */
#ifndef EVG_OPENCL_LOADER_H
#define EVG_OPENCL_LOADER_H

#include "backend/opencl/codes.h"

#define OPENCL_CALLS(CALL)          \
    CALL(BuildProgram)              \
    CALL(CreateBuffer)              \
    CALL(CreateCommandQueue)        \
    CALL(CreateContext)             \
    CALL(CreateKernel)              \
    CALL(CreateProgramWithSource)   \
    CALL(CreateSubBuffer)           \
    CALL(EnqueueCopyBuffer)         \
    CALL(EnqueueCopyBufferRect)     \
    CALL(EnqueueFillBuffer)         \
    CALL(EnqueueMapBuffer)          \
    CALL(EnqueueMarkerWithWaitList) \
    CALL(EnqueueNDRangeKernel)      \
    CALL(EnqueueReadBuffer)         \
    CALL(EnqueueReadBufferRect)     \
    CALL(EnqueueUnmapMemObject)     \
    CALL(EnqueueWriteBuffer)        \
    CALL(EnqueueWriteBufferRect)    \
    CALL(Finish)                    \
    CALL(Flush)                     \
    CALL(GetDeviceIDs)              \
    CALL(GetDeviceInfo)             \
    CALL(GetEventInfo)              \
    CALL(GetEventProfilingInfo)     \
    CALL(GetKernelArgInfo)          \
    CALL(GetKernelInfo)             \
    CALL(GetKernelWorkGroupInfo)    \
    CALL(GetPlatformIDs)            \
    CALL(GetPlatformInfo)           \
    CALL(GetProgramBuildInfo)       \
    CALL(ReleaseCommandQueue)       \
    CALL(ReleaseContext)            \
    CALL(ReleaseEvent)              \
    CALL(ReleaseKernel)             \
    CALL(ReleaseMemObject)          \
    CALL(ReleaseProgram)            \
    CALL(RetainEvent)               \
    CALL(RetainMemObject)           \
    CALL(SetKernelArg)              \
    CALL(WaitForEvents)

/* NULL in a loader that has only OpenCL 1.2. */
#define OPENCL_2_CALLS(CALL) CALL(SVMAlloc) CALL(SVMFree) CALL(SetKernelArgSVMPointer)

/* Written once, before the first evg_opencl_find() returns. */
extern struct opencl_calls {
#define OPENCL_POINTER(name) __typeof__(cl##name) *name;
    OPENCL_CALLS(OPENCL_POINTER)
    OPENCL_2_CALLS(OPENCL_POINTER)
} evg_cl;

/* What every clEnqueue call takes. */
struct enqueue_args {
    cl_command_queue queue;
    cl_uint wait_count;
    const cl_event *waits;
    cl_event event; /* set by a call that succeeds */
};

#define ENQUEUE_TAIL(call) (call)->wait_count, (call)->waits, &(call)->event

/* Both load OpenCL on first use. Devices are numbered with the GPUs first. Any thread. */
int evg_opencl_count(struct why *why);
int evg_opencl_find(uint32_t index, cl_device_id *out, bool *absent, struct why *why);

#endif
