/* The little that the model asks of the CUDA driver itself, as a caller's own CUDA code would.
 * It uses the copy that the library has loaded, and so needs no toolkit. */
#include "world.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void *find(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *function = driver ? dlsym(driver, name) : NULL;

    if (!function)
        abort();
    dlclose(driver);
    return function;
}

#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))find(#name))

int driver_fill(void *address, uint8_t byte, size_t size, void *stream)
{
    if (size &&
        DRIVER(cuMemsetD8Async, void *, uint8_t, size_t, void *)(address, byte, size, stream))
        return EVGPU_EDRIVER;
    return 0;
}

bool driver_is_capturing(void *stream)
{
    int status = 0;

    return !DRIVER(cuStreamIsCapturing, void *, int *)(stream, &status) && status;
}

/* A device's handle is its number, which follows "cuda:". */
static int ordinal(const char *device)
{
    const char *colon = strchr(device, ':');

    return colon ? (int)strtol(colon + 1, NULL, 10) : 0;
}

static int enter_context(const char *device)
{
    void *context;

    return DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, ordinal(device)) ||
           DRIVER(cuCtxSetCurrent, void *)(context);
}

/* Twice: it has stayed retained since the object was made, which may outlive the handle. */
static void release_context(const char *device)
{
    DRIVER(cuCtxSetCurrent, void *)(NULL);
    DRIVER(cuDevicePrimaryCtxRelease_v2, int)(ordinal(device));
    DRIVER(cuDevicePrimaryCtxRelease_v2, int)(ordinal(device));
}

int driver_lend(const char *device, const struct shape *shape, void **memory)
{
    enum { PORTABLE = 1 };
    size_t size = shape->size + 1; /* the driver refuses 0 */
    int failed = enter_context(device);

    if (!failed && on_device(shape))
        failed = DRIVER(cuMemAlloc_v2, void **, size_t)(memory, size);
    else if (!failed)
        failed = DRIVER(cuMemHostAlloc, void **, size_t, unsigned)(memory, size, PORTABLE);
    DRIVER(cuCtxSetCurrent, void *)(NULL);
    return failed ? EVGPU_EDRIVER : 0;
}

void driver_take_back(const char *device, const struct shape *shape, void *memory)
{
    enter_context(device);
    if (on_device(shape))
        DRIVER(cuMemFree_v2, void *)(memory);
    else
        DRIVER(cuMemFreeHost, void *)(memory);
    release_context(device);
}

/* It is never recorded, so it has always passed. */
void *driver_event_new(const char *device)
{
    enum { DISABLE_TIMING = 2 };
    void *event = NULL;

    if (!enter_context(device))
        DRIVER(cuEventCreate, void **, unsigned)(&event, DISABLE_TIMING);
    DRIVER(cuCtxSetCurrent, void *)(NULL);
    return event;
}

void driver_event_free(const char *device, void *event)
{
    enter_context(device);
    DRIVER(cuEventDestroy_v2, void *)(event);
    release_context(device);
}
