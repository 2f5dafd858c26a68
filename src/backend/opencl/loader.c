/* Loads libOpenCL.so.1 and lists its devices. Loading happens once for the
 * process, on whichever thread first opens a device, and is never undone. */
#include "backend/opencl/loader.h"

#include <CL/cl_ext.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define LOADER "libOpenCL.so.1"
#define MAX_PLATFORMS 16
#define MAX_DEVICES 64

struct opencl_calls evg_cl;

static struct {
    int status;
    bool absent;
    struct why why;
    cl_device_id devices[MAX_DEVICES];
    uint32_t count;
    pid_t pid;
} found;

static int find_calls(void)
{
#define NEEDED(name) {"cl" #name, &evg_cl.name, true},
#define OPTIONAL(name) {"cl" #name, &evg_cl.name, false},
    static const struct {
        const char *name;
        void *field;
        bool needed;
    } calls[] = {OPENCL_CALLS(NEEDED) OPENCL_2_CALLS(OPTIONAL)};
    void *loader = dlopen(LOADER, RTLD_NOW | RTLD_LOCAL);

    found.absent = !loader;
    if (!loader)
        return evg_fail(&found.why, EVGPU_ENODEV, "cannot load the OpenCL loader: %s", dlerror());
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        void *call = dlsym(loader, calls[i].name);

        if (!call && calls[i].needed)
            return evg_fail(&found.why, EVGPU_ENODEV, LOADER " lacks %s: OpenCL 1.2 is needed",
                            calls[i].name);
        memcpy(calls[i].field, &call, sizeof call);
    }
    return 0;
}

/* A platform that fails is passed over, so that one broken runtime does not hide the others. */
static void add_devices(cl_platform_id platform, bool gpus)
{
    cl_device_id devices[MAX_DEVICES];
    cl_uint count;

    if (evg_cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, devices, &count))
        return;
    for (size_t i = 0; i < min_u64(count, MAX_DEVICES) && found.count < MAX_DEVICES; i++) {
        cl_device_type type = 0;

        evg_cl.GetDeviceInfo(devices[i], CL_DEVICE_TYPE, sizeof type, &type, NULL);
        if (((type & CL_DEVICE_TYPE_GPU) != 0) == gpus)
            found.devices[found.count++] = devices[i];
    }
}

static int find_devices(void)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    cl_int code = evg_cl.GetPlatformIDs(MAX_PLATFORMS, platforms, &count);

    if (code != CL_SUCCESS && code != CL_PLATFORM_NOT_FOUND_KHR)
        return evg_fail(&found.why, EVGPU_ENODEV, "listing the OpenCL platforms: %s (%d)",
                        evg_opencl_code_name(code), code);
    count = (cl_uint)min_u64(count, MAX_PLATFORMS);
    for (cl_uint i = 0; i < count; i++)
        add_devices(platforms[i], true);
    for (cl_uint i = 0; i < count; i++)
        add_devices(platforms[i], false);
    found.absent = found.count == 0;
    if (found.absent)
        return evg_fail(&found.why, EVGPU_ENODEV, "%s",
                        count ? "no OpenCL platform has a device"
                              : "no OpenCL platform is installed");
    return 0;
}

/* Devices are listed here too, since a runtime starts up when it is first asked for them, and
 * not every one may be asked by two threads at once. */
static void load(void)
{
    found.pid = getpid();
    found.status = find_calls();
    if (found.status == 0)
        found.status = find_devices();
}

/* NULL if the devices can be used. */
static const char *obstacle(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    if (found.status)
        return found.why.text;
    /* The runtime's threads stayed in the parent: a command would never end. */
    if (found.pid != getpid())
        return "OpenCL cannot be used in a child forked after it was started";
    return NULL;
}

int evg_opencl_count(struct why *why)
{
    const char *cause = obstacle();

    return cause && !found.absent ? evg_fail(why, EVGPU_ENODEV, "%s", cause) : (int)found.count;
}

int evg_opencl_find(uint32_t index, cl_device_id *out, bool *absent, struct why *why)
{
    const char *cause = obstacle();

    *absent = found.absent;
    if (cause)
        return evg_fail(why, EVGPU_ENODEV, "opencl:%u: %s", index, cause);
    if (index >= found.count)
        return evg_fail(why, EVGPU_ENODEV, "opencl:%u: no such device; the last is opencl:%u",
                        index, found.count - 1);
    *out = found.devices[index];
    return 0;
}
