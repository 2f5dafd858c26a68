/* Opening a GPU, and making its context current on a thread. Any thread. */
#include "backend/cuda/context.h"

#include "base/machine.h"

#include <stdio.h>
#include <stdlib.h>

#define NO_MODE (-1)

static CUresult read_attribute(CUdevice device, CUdevice_attribute which, uint32_t *out)
{
    int value = 0;
    CUresult code = evg_cu.device_attribute(&value, which, device);

    *out = (uint32_t)value;
    return code;
}

/* A GPU that is not on a PCI bus has no bus id. */
static CUresult locate(struct cuda_device *dev)
{
    char bus_id[32] = "";
    uint32_t integrated;
    CUresult code = read_attribute(dev->device, CU_DEVICE_ATTRIBUTE_INTEGRATED, &integrated);

    dev->base.integrated = integrated;
    dev->base.numa_node = evg_cu.device_bus_id(bus_id, sizeof bus_id - 1, dev->device)
                              ? -1
                              : evg_pci_numa_node(bus_id);
    return code;
}

/* A batch copy takes only device addresses. Where registered host memory has a different address on
 * the device, as on WSL2, its host address would fault the GPU, so batch copies are not used. */
static CUresult read_copy_limits(struct cuda_device *dev)
{
    const char *banned = secure_getenv("EVGPU_CUDA_NO_BATCH_COPY");
    uint32_t pitch, same_addresses = 0;
    CUresult code = read_attribute(dev->device, CU_DEVICE_ATTRIBUTE_MAX_PITCH, &pitch);

    if (!code)
        code =
            read_attribute(dev->device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
                           &same_addresses);
    dev->base.max_pitch = pitch;
    dev->base.reaches_pinned = same_addresses;
    dev->base.max_spans = evg_cu.copy_batch && same_addresses && !(banned && *banned)
                              ? MAX_BATCH_SPANS
                              : MAX_COMMANDS;
    return code;
}

/* Kernels take more than 4 KiB of parameters from driver 12.1 on, on Volta and later. */
static CUresult read_value_limit(struct cuda_device *dev, int version)
{
    uint32_t major;
    CUresult code =
        read_attribute(dev->device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major);

    dev->base.max_value_bytes =
        version >= 12010 && major >= 7 ? BE_MAX_VALUE_BYTES : BE_BASIC_VALUE_BYTES;
    return code;
}

static CUresult read_kinds_of_launch(struct cuda_device *dev)
{
    uint32_t clusters, cooperative = 0;
    CUresult code = read_attribute(dev->device, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, &clusters);

    if (!code)
        code = read_attribute(dev->device, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, &cooperative);
    dev->base.has_clusters = clusters;
    dev->base.has_cooperative_launch = cooperative;
    return code;
}

static CUresult describe(struct cuda_device *dev, int version)
{
    static const CUdevice_attribute blocks[] = {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
                                                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
                                                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z};
    static const CUdevice_attribute threads[] = {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
                                                 CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
                                                 CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z};
    char model[128] = "";
    size_t memory = 0;
    CUresult code = evg_cu.device_name(model, sizeof model - 1, dev->device);

    if (!code)
        code = evg_cu.device_memory(&memory, dev->device);
    if (!code)
        code = read_copy_limits(dev);
    if (!code)
        code = read_value_limit(dev, version);
    if (!code)
        code = read_kinds_of_launch(dev);
    for (int axis = 0; axis < 3 && !code; axis++) {
        code = read_attribute(dev->device, blocks[axis], &dev->base.max_blocks[axis]);
        if (!code)
            code = read_attribute(dev->device, threads[axis], &dev->base.max_threads[axis]);
    }
    dev->base.memory = memory;
    (void)snprintf(dev->base.model, sizeof dev->base.model, "%s, %zu MiB, CUDA driver %d.%d", model,
                   memory / MIB, version / 1000, version % 1000 / 10);
    return code;
}

static int refuse(uint32_t index, CUresult code, struct why *why)
{
    return evg_fail(why, code == CUDA_ERROR_OUT_OF_MEMORY ? EVGPU_ENOMEM : EVGPU_ENODEV,
                    "cannot open cuda:%u: %s (%d)", index, evg_cuda_code_name((int)code),
                    (int)code);
}

int evg_cuda_count(struct why *why)
{
    int version, count = 0;
    bool absent;
    int status = evg_cuda_load(&version, &absent, why);

    if (status)
        return absent ? 0 : status;

    CUresult code = evg_cu.device_count(&count);

    if (code)
        return evg_fail(why, EVGPU_ENODEV, "cannot count the CUDA devices: %s (%d)",
                        evg_cuda_code_name((int)code), (int)code);
    return count;
}

int evg_cuda_open(uint32_t index, struct be_device **out, bool *absent, struct why *why)
{
    int version, count = 0;
    int status = evg_cuda_load(&version, absent, why);

    if (status)
        return status;

    CUresult code = evg_cu.device_count(&count);

    if (code)
        return refuse(index, code, why);
    if (index >= (uint32_t)count) {
        *absent = count == 0;
        return evg_fail(why, EVGPU_ENODEV, "there is no cuda:%u; the driver shows %d GPU%s", index,
                        count, count == 1 ? "" : "s");
    }

    struct cuda_device *dev = malloc(sizeof *dev);

    if (!dev)
        return evg_fail(why, EVGPU_ENOMEM, "no memory for cuda:%u", index);
    *dev = (struct cuda_device){.base = {.alignment = 256,
                                         .compute_streams = GPU_COMPUTE_STREAMS,
                                         .max_entries = GPU_QUEUE_ENTRIES,
                                         .max_markers = MAX_MARKERS,
                                         .max_small_copy = SMALL_COPY}};
    (void)snprintf(dev->base.name, sizeof dev->base.name, "cuda:%u", index);
    code = evg_cu.device_get(&dev->device, (int)index);
    if (!code)
        code = describe(dev, version);
    if (!code)
        code = locate(dev);
    if (!code)
        code = evg_cu.context_retain(&dev->context, dev->device);
    if (code) {
        free(dev);
        return refuse(index, code, why);
    }
    *out = &dev->base;
    return 0;
}

void evg_cuda_close(struct be_device *dev)
{
    evg_cu.context_release(cuda_device_of(dev)->device);
    free(cuda_device_of(dev));
}

/* In relaxed capture mode, nothing that this thread does can invalidate another thread's
 * capture. */
struct be_result evg_cuda_enter(struct be_device *dev, struct be_visit *visit)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUcontext context = cuda_device_of(dev)->context;
    CUresult relaxed = evg_cu.exchange_capture_mode(&mode);
    CUresult pushed = evg_cu.context_push(context); /* even after a failure, for teardown */

    *visit = (struct be_visit){pushed ? NULL : context, relaxed ? NO_MODE : (int)mode};
    return evg_cuda_result(pushed ? pushed : relaxed);
}

void evg_cuda_leave(const struct be_visit *visit)
{
    CUstreamCaptureMode mode = (CUstreamCaptureMode)visit->mode;
    CUcontext popped;

    if (visit->context)
        evg_cu.context_pop(&popped);
    if (visit->mode != NO_MODE)
        evg_cu.exchange_capture_mode(&mode);
}

bool evg_cuda_enable_peer(struct be_device *dev, struct be_device *other)
{
    struct cuda_device *self = cuda_device_of(dev), *peer = cuda_device_of(other);
    struct be_visit visit;
    int allowed = 0;
    CUresult code = CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;

    if (self->context == peer->context)
        return true;
    if (!evg_cuda_enter(dev, &visit).status &&
        !evg_cu.can_access_peer(&allowed, self->device, peer->device) && allowed)
        code = evg_cu.enable_peer(peer->context, 0);
    evg_cuda_leave(&visit);
    return code == CUDA_SUCCESS || code == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

/* cuMemGetInfo() fails in a faulted context, and needs no stream or event. A query of the default
 * stream would do too, but invalidates a capture that another thread has begun. A GPU that has
 * fallen off the bus gives CUDA_ERROR_UNKNOWN. */
struct be_result evg_cuda_probe(struct be_device *dev)
{
    size_t unused, total;
    CUresult code = evg_cu.mem_info(&unused, &total);

    (void)dev;
    if (code == CUDA_ERROR_UNKNOWN)
        return (struct be_result){EVGPU_ELOST, (int)code};
    return evg_cuda_result(code);
}
