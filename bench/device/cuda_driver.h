/* The CUDA driver, for what is written by hand against it. Every failure ends the trial. */
#ifndef BENCH_CUDA_DRIVER_H
#define BENCH_CUDA_DRIVER_H

#include "device/runtime.h"
#include "device/work.h"

#include <cuda.h>

/* clang-format off */
#define CUDA_CALLS(X)                                                                            \
    X(cuInit) X(cuDeviceGet) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)            \
    X(cuCtxSetCurrent) X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleUnload)              \
    X(cuStreamCreate) X(cuStreamSynchronize) X(cuStreamDestroy) X(cuEventCreate)                 \
    X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) X(cuEventDestroy) X(cuMemAlloc)       \
    X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync)    \
    X(cuLaunchKernel) X(cuLaunchHostFunc) X(cuGraphCreate) X(cuGraphAddKernelNode)               \
    X(cuGraphInstantiate) X(cuGraphUpload) X(cuGraphLaunch) X(cuGraphExecDestroy)                \
    X(cuGraphDestroy)
/* clang-format on */
#define CUDA(name, ...) cuda_check(cuda.name(__VA_ARGS__), #name)

extern struct cuda_calls {
    CUDA_CALLS(RUNTIME_DECLARE)
} cuda;

/* Retains the primary context of the trial's device, and enters it. */
void cuda_open(const struct trial *trial);
void cuda_enter(void); /* on another thread */
void cuda_close(void);
CUfunction cuda_kernel(unsigned kernel); /* KERNEL_* */

/* A long chain's launches. */
struct cuda_layers {
    CUfunction kernel;
    CUdeviceptr counter;
    uint32_t steps, us;
};

void cuda_launch_layers(const struct cuda_layers *layers, CUstream stream);
/* As a straight line of nodes, uploaded through the stream. */
CUgraphExec cuda_record_layers(const struct cuda_layers *layers, CUstream stream);

static inline void cuda_check(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        trial_fail("%s gave CUDA error %d", call, (int)result);
}

#endif
