/* What NVIDIA's Python bindings need: they find every entry point through cuGetProcAddress, and ask
 * for many that the stand-in lacks. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

static CUresult not_modelled(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* Where the stand-in has two forms of a call, the _v2 is the one that a caller of today means. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found)
{
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    char newer[128];

    (void)version, (void)flags;
    snprintf(newer, sizeof newer, "%s_v2", name);
    *function = dlsym(self, newer);
    if (!*function)
        *function = dlsym(self, name);
    if (!*function)
        *function = (void *)not_modelled;
    if (found)
        *found = CU_GET_PROC_ADDRESS_SUCCESS;
    dlclose(self);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    CALL(cuDeviceGetUuid);
    if (device < 0 || (uint64_t)device >= options.gpus)
        return CUDA_ERROR_INVALID_DEVICE;
    memset(uuid, 1 + device, sizeof *uuid);
    return CUDA_SUCCESS;
}
