/* Tells which device is under test, and gets memory from it behind the library's back. The few
 * driver calls that this takes are declared here, so that it builds without the toolkit. */
#include "target.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin/standin.h"

enum { PORTABLE_AND_MAPPED = 1 | 2, ALIGNMENT = 256 };

#define DRIVER_CALL(name, types, ...) \
    ((int(*) types)dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(__VA_ARGS__)

const char *target_name(void)
{
    const char *name = getenv("EVGPU_DEVICE");

    return name && *name ? name : "cpu";
}

bool target_is_cpu(void)
{
    return strcmp(target_name(), "cpu") == 0;
}

bool target_is_opencl(void)
{
    return strncmp(target_name(), "opencl", strlen("opencl")) == 0;
}

bool target_is_cuda(void)
{
    return strncmp(target_name(), "cuda", strlen("cuda")) == 0;
}

bool target_is_standin(void)
{
    return target_is_cuda() && standin();
}

bool target_is_real_gpu(void)
{
    return target_is_cuda() && !standin();
}

void target_prepare(void)
{
    const char *twins = getenv("EVGPU_STANDIN_KERNELS");
    char list[8192];

    if (!twins || !strstr(twins, TWIN_FOLDER)) {
        (void)snprintf(list, sizeof(list), "%s%s%s", twins ? twins : "", twins ? ":" : "",
                       TWIN_FOLDER);
        setenv("EVGPU_STANDIN_KERNELS", list, 1);
    }
    setenv("POCL_MAX_PTHREAD_COUNT", "8", 1); /* each shut gate holds one */
}

void target_ask_for_queues(void)
{
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
}

static int ordinal(void)
{
    const char *colon = strchr(target_name(), ':');

    return colon ? (int)strtol(colon + 1, NULL, 10) : 0;
}

/* Each piece of the driver's memory holds the primary context, whose last release would free it. */
static bool context_enter(void)
{
    void *context = NULL;

    return dlopen("libcuda.so.1", RTLD_NOW) && DRIVER_CALL("cuInit", (unsigned), 0) == 0 &&
           DRIVER_CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, ordinal()) == 0 &&
           DRIVER_CALL("cuCtxPushCurrent_v2", (void *), context) == 0;
}

static void context_leave(int releases)
{
    void *context;

    DRIVER_CALL("cuCtxPopCurrent_v2", (void **), &context);
    while (releases-- > 0)
        DRIVER_CALL("cuDevicePrimaryCtxRelease_v2", (int), ordinal());
}

static void *plain_new(size_t size)
{
    return aligned_alloc(ALIGNMENT, (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
}

void *target_pinned_new(size_t size)
{
    void *memory = NULL;

    if (!target_is_cuda()) {
        memory = plain_new(size);
    } else if (context_enter()) {
        DRIVER_CALL("cuMemHostAlloc", (void **, size_t, unsigned), &memory, size,
                    PORTABLE_AND_MAPPED);
        context_leave(memory ? 0 : 1);
    }
    return memory ? memset(memory, 0, size) : NULL;
}

void target_pinned_free(void *memory)
{
    if (!target_is_cuda()) {
        free(memory);
    } else if (memory && context_enter()) {
        DRIVER_CALL("cuMemFreeHost", (void *), memory);
        context_leave(2);
    }
}

void *target_device_new(size_t size)
{
    unsigned long long address = 0;

    if (target_is_cpu())
        return plain_new(size);
    if (target_is_cuda() && context_enter()) {
        DRIVER_CALL("cuMemAlloc_v2", (unsigned long long *, size_t), &address, size);
        context_leave(address ? 0 : 1);
    }
    return (void *)(uintptr_t)address;
}

void target_device_free(void *memory)
{
    if (!target_is_cuda()) {
        free(memory);
    } else if (memory && context_enter()) {
        DRIVER_CALL("cuMemFree_v2", (unsigned long long), (uintptr_t)memory);
        context_leave(2);
    }
}
