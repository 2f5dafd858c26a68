/* The names of error codes, and the export names that must never be called: without its suffix
 * a name means the oldest form of the call, with 32-bit sizes or pointers. */
#include "driver.h"

#define NAMED(code) {code, #code},

static const struct {
    CUresult code;
    const char *name;
} names[] = {
#include "codes.inc" /* made from cuda.h */
};

static CUresult look_up(CUresult code, const char **name)
{
    *name = NULL;
    for (size_t i = 0; i < LENGTH(names); i++)
        if (names[i].code == code)
            *name = names[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    CALL(cuGetErrorName);
    return look_up(code, name);
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    CALL(cuGetErrorString);
    return look_up(code, text);
}

#define TRAP(name)                                                \
    void old_##name(void) __asm__(#name);                         \
    void old_##name(void)                                         \
    {                                                             \
        undefined(#name " is the obsolete form of " #name "_v2"); \
    }

TRAP(cuCtxPopCurrent)
TRAP(cuCtxPushCurrent)
TRAP(cuDevicePrimaryCtxRelease)
TRAP(cuDeviceTotalMem)
TRAP(cuEventDestroy)
TRAP(cuGraphAddKernelNode)
TRAP(cuMemAlloc)
TRAP(cuMemFree)
TRAP(cuMemGetInfo)
TRAP(cuMemHostGetDevicePointer)
TRAP(cuMemHostRegister)
TRAP(cuMemcpy2DAsync)
TRAP(cuMemcpy3DAsync)
TRAP(cuMemcpyDtoDAsync)
TRAP(cuMemcpyDtoHAsync)
TRAP(cuMemcpyHtoDAsync)
TRAP(cuModuleGetGlobal)
TRAP(cuStreamBeginCapture)
TRAP(cuStreamDestroy)
TRAP(cuStreamWriteValue32)
