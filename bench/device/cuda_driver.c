/* Loads the CUDA driver, a context and the kernels, and launches or records a long chain. */
#include "device/cuda_driver.h"

#include "device/kind.h"

#define FIND(name) runtime_find(library, RUNTIME_STRING(name), &cuda.name);

struct cuda_calls cuda;

static CUdevice device;
static CUcontext context;
static CUmodule module;

void cuda_open(const struct trial *trial)
{
    void *library = runtime_open("libcuda.so.1");

    CUDA_CALLS(FIND)
    CUDA(cuInit, 0);
    CUDA(cuDeviceGet, &device, (int)device_ordinal(trial->device));
    CUDA(cuDevicePrimaryCtxRetain, &context, device);
    cuda_enter();
}

void cuda_enter(void)
{
    CUDA(cuCtxSetCurrent, context);
}

CUfunction cuda_kernel(unsigned kernel)
{
    struct evgpu_module_desc desc = kernels_module;
    CUfunction function = NULL;

    if (!module)
        CUDA(cuModuleLoadData, &module, desc.cuda_image);
    CUDA(cuModuleGetFunction, &function, module, desc.kernels[kernel].name);
    return function;
}

/* The kernel reads none of its three inputs, so the counter stands in for them. */
#define LAYER_ARGS(layers, one)                                                             \
    {                                                                                       \
        &(layers).counter, &(layers).counter, &(layers).counter, &(layers).counter, &(one), \
            &(one), &(layers).us                                                            \
    }

void cuda_launch_layers(const struct cuda_layers *layers, CUstream stream)
{
    struct cuda_layers values = *layers;
    uint32_t one = 1;
    void *args[] = LAYER_ARGS(values, one);

    for (uint32_t i = 0; i < layers->steps; i++)
        CUDA(cuLaunchKernel, layers->kernel, 1, 1, 1, 1, 1, 1, 0, stream, args, NULL);
}

CUgraphExec cuda_record_layers(const struct cuda_layers *layers, CUstream stream)
{
    struct cuda_layers values = *layers;
    uint32_t one = 1;
    void *args[] = LAYER_ARGS(values, one);
    CUDA_KERNEL_NODE_PARAMS params = {.func = layers->kernel, .kernelParams = args};
    CUgraphExec executable = NULL;
    CUgraphNode last = NULL;
    CUgraph graph = NULL;

    params.gridDimX = params.gridDimY = params.gridDimZ = 1;
    params.blockDimX = params.blockDimY = params.blockDimZ = 1;
    CUDA(cuGraphCreate, &graph, 0);
    for (uint32_t i = 0; i < layers->steps; i++) {
        CUgraphNode before = last;

        CUDA(cuGraphAddKernelNode, &last, graph, before ? &before : NULL, before != NULL, &params);
    }
    CUDA(cuGraphInstantiate, &executable, graph, 0);
    CUDA(cuGraphDestroy, graph);
    CUDA(cuGraphUpload, executable, stream);
    return executable;
}

void cuda_close(void)
{
    if (module)
        CUDA(cuModuleUnload, module);
    CUDA(cuDevicePrimaryCtxRelease, device);
}
