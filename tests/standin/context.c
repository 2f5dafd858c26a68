/* The life of the process as the driver sees it, its devices, their primary contexts and each
 * thread's stack of current ones. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct CUctx_st devices[MAX_GPUS];

static __thread CUcontext stack[32];
static __thread size_t stacked;

CUcontext current_context(void)
{
    return stacked ? stack[stacked - 1] : NULL;
}

int ordinal(const struct CUctx_st *context)
{
    return (int)(context - devices);
}

bool reaches(CUcontext from, CUcontext to)
{
    return from == to || from->peers & 1U << ordinal(to);
}

void object_init(struct object *object, uint64_t magic, CUcontext context)
{
    *object = (struct object){.magic = magic, .life = context->life, .context = context};
}

void object_check(const void *handle, uint64_t magic, const char *kind)
{
    const struct object *object = handle;

    if (!object || object->magic != magic)
        undefined("%p is no %s, or one that was destroyed", handle, kind);
    if (object->life != object->context->life)
        undefined("%s %p died when its context was last released", kind, handle);
}

static bool is_device(CUdevice device)
{
    return device >= 0 && (uint64_t)device < options.gpus;
}

static CUcontext checked(CUcontext context)
{
    for (size_t i = 0; i < options.gpus; i++)
        if (context == &devices[i])
            return context;
    undefined("%p is no context", (void *)context);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
    process = PROCESS_FORKED;
    memset(options.hold, false, sizeof options.hold);
    pthread_cond_init(&options_changed, NULL);
    pthread_mutex_unlock(&lock);
}

static void at_exit(void)
{
    pthread_mutex_lock(&lock);
    if (process == PROCESS_READY) {
        if (*options.report)
            write_report();
        process = PROCESS_EXITING;
        for (size_t i = 0; i < MAX_GPUS; i++)
            device_fault(&devices[i]);
    }
    pthread_mutex_unlock(&lock);
}

CUresult cuInit(unsigned flags)
{
    CALL(cuInit);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (options.init_error)
        return (CUresult)options.init_error;
    if (!options.gpus)
        return CUDA_ERROR_NO_DEVICE;
    if (process == PROCESS_NEW && options.start_us)
        sleep_until(now_ns() + options.start_us * 500);
    if (process == PROCESS_NEW) {
        process = PROCESS_READY;
        if (pthread_atfork(before_fork, in_parent, in_child) || atexit(at_exit))
            undefined("cannot watch for fork and exit");
        if (*options.control)
            options_listen();
    }
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    CALL(cuDriverGetVersion);
    *version = (int)options.version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    CALL(cuDeviceGetCount);
    *count = (int)options.gpus;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int number)
{
    CALL(cuDeviceGet);
    if (!is_device(number))
        return CUDA_ERROR_INVALID_DEVICE;
    *device = number;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    CALL(cuDeviceGetName);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (length <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    snprintf(name, (size_t)length, "stand-in driver %d (not a GPU)", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    CALL(cuDeviceGetAttribute);
    const struct {
        CUdevice_attribute attribute;
        int value;
    } known[] = {
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, MAX_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, MAX_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, UINT16_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, UINT16_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, SHARED_DEFAULT},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, SHARED_OPT_IN},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 1},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, (int)options.capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, (int)options.capability % 10},
        {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, options.capability >= 90},
        {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, (int)options.cooperative},
        {CU_DEVICE_ATTRIBUTE_MAX_PITCH, (int)options.max_pitch},
        {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 2},
        {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
        {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
        {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, (int)options.host_pointers},
        {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
    };

    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    for (size_t i = 0; i < LENGTH(known); i++) {
        if (known[i].attribute == attribute) {
            *value = known[i].value;
            return CUDA_SUCCESS;
        }
    }
    undefined("device attribute %d is not modelled", (int)attribute);
}

/* In capitals, as the real driver gives it. Linux's sysfs spells it in lower case. */
CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device)
{
    int needed;

    CALL(cuDeviceGetPCIBusId);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!id || length <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (*options.pci)
        needed = snprintf(id, (size_t)length, "%s", options.pci);
    else
        needed = snprintf(id, (size_t)length, "0000:E%X:00.0", device);
    return needed < length ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    CALL(cuDeviceTotalMem);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *bytes = options.memory;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    CALL(cuDeviceCanAccessPeer);
    if (!is_device(device) || !is_device(peer))
        return CUDA_ERROR_INVALID_DEVICE;
    *can = options.peer && device != peer;
    return CUDA_SUCCESS;
}

/* Reads $CUDA_DEVICE_MAX_CONNECTIONS as the real driver does. */
static void create(CUcontext context)
{
    const char *asked = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    unsigned long queues = asked ? strtoul(asked, NULL, 10) : 0;

    context->hardware_queues = options.queues && queues && queues <= 32 ? queues : options.queues;
    if (!context->legacy)
        context->legacy = stream_new(context, false);
    context->streams_made = 1; /* the legacy one has the first queue */
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    CALL(cuDevicePrimaryCtxRetain);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *context = &devices[device];
    if (!devices[device].retains && options.start_us)
        sleep_until(now_ns() + options.start_us * 500);
    if (!devices[device].retains)
        create(*context);
    devices[device].retains++;
    counts[COUNT_contexts]++;
    return CUDA_SUCCESS;
}

/* What the context still owns stays in the counts, so that a test sees it as a leak. */
static void reset(CUcontext context)
{
    for (struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        for (struct op *op = queue->head; op; op = op->next)
            if (queue->context == context && !context->fault && op->kind < OP_RECORD)
                undefined("the context's last release comes before %s has ended", op_name(op));
    queues_drop(context);
    queues_advance();
    context->life++;
    context->peers = 0;
    for (size_t i = 0; i < MAX_GPUS; i++)
        devices[i].peers &= ~(1U << ordinal(context));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    CALL(cuDevicePrimaryCtxRelease);
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!devices[device].retains)
        undefined("the primary context of device %d is released more often than retained", device);
    if (!--devices[device].retains)
        reset(&devices[device]);
    if (!--counts[COUNT_contexts])
        workers_stop();
    return status;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    CALL(cuCtxSetCurrent);
    stacked -= stacked > 0;
    if (context)
        stack[stacked++] = checked(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    CALL(cuCtxGetCurrent);
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    CALL(cuCtxPushCurrent);
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (stacked == LENGTH(stack))
        undefined("%zu contexts pushed and not popped", stacked);
    stack[stacked++] = checked(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    CALL(cuCtxPopCurrent);
    if (!stacked)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = current_context();
    stacked--;
    return status;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    CALL(cuCtxGetDevice);
    *device = ordinal(current_context());
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    CALL(cuCtxEnablePeerAccess);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (!checked(peer)->retains)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!options.peer || peer == current_context())
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (reaches(current_context(), peer))
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    current_context()->peers |= 1U << ordinal(peer);
    return CUDA_SUCCESS;
}
