/* A compiled module's variables through the driver, which on the stand-in reaches into its twin. */
#include <cuda.h>
#include <dlfcn.h>

#include "support/harness.h"

extern const struct evgpu_module_desc edges_module;

/* By name at run time, since the program also runs where there is no driver. */
#define TEXT(name) #name
#define DRIVER(name) ((__typeof__(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), TEXT(name)))
#define cu(name, ...) cr_assert_eq(DRIVER(name)(__VA_ARGS__), CUDA_SUCCESS, #name)

static CUdeviceptr address_of(CUmodule loaded, const char *name, size_t wanted_size)
{
    CUdeviceptr address = 0;
    size_t size = 0;

    cu(cuModuleGetGlobal, &address, &size, loaded, name);
    cr_assert_eq(size, wanted_size);
    return address;
}

/* Runs `count` once, with `out` as its argument, and reads the counter. */
static uint32_t count_once(CUmodule loaded, CUstream on, CUdeviceptr out, uint32_t *host)
{
    CUfunction count;

    cu(cuModuleGetFunction, &count, loaded, "count");
    cu(cuLaunchKernel, count, 1, 1, 1, 1, 1, 1, 0, on, (void *[]){&out}, NULL);
    cu(cuMemcpyDtoHAsync, host, address_of(loaded, "counter", 4), 4, on);
    cu(cuStreamSynchronize, on);
    return *host;
}

TEST(variables, the_driver_reads_and_writes_those_of_each_load)
{
    CUcontext context;
    CUmodule one, two;
    CUstream on;
    CUdeviceptr out, none;

    skip_unless(target_is_cuda(), "only CUDA has a driver");

    uint32_t *host = target_pinned_new(4);

    cu(cuDevicePrimaryCtxRetain, &context, 0);
    cu(cuCtxPushCurrent, context);
    cu(cuStreamCreate, &on, CU_STREAM_NON_BLOCKING);
    cu(cuMemAlloc, &out, 4);
    for (int life = 0; life < 2; life++) {
        cu(cuModuleLoadData, &one, edges_module.cuda_image);
        cu(cuModuleLoadData, &two, edges_module.cuda_image);
        cr_assert_eq(DRIVER(cuModuleGetGlobal)(&none, NULL, one, "absent"), CUDA_ERROR_NOT_FOUND);
        cr_assert_eq(count_once(one, on, out, host), 42);
        *host = 100;
        cu(cuMemcpyHtoDAsync, address_of(one, "step", 8) + 4, host, 4, on);
        cr_assert_eq(count_once(one, on, out, host), 142);
        cr_assert_eq(count_once(two, on, out, host), 42);
        cr_assert_eq(count_once(two, on, address_of(two, "counter", 4), host), 2044);
        cu(cuModuleUnload, one);
        cu(cuModuleUnload, two);
    }
    cu(cuMemFree, out);
    cu(cuStreamDestroy, on);
    cu(cuCtxPopCurrent, &context);
    cu(cuDevicePrimaryCtxRelease, 0);
    target_pinned_free(host);
}
