/* The OpenCL back end's table, and opening and closing a device, each with a context of its own.
 * Runs inside evgpu_device_open() and evgpu_free(). */
#include "backend/opencl/context.h"
#include "backend/opencl/launch.h"
#include "backend/opencl/memory.h"
#include "backend/opencl/module.h"
#include "backend/opencl/queue.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POCL "Portable Computing Language"
#define NVIDIA "NVIDIA CUDA"

/* What a device says of itself. */
struct facts {
    cl_platform_id platform;
    cl_device_type type;
    cl_ulong memory, local_bytes;
    cl_uint alignment_bits;
    cl_bool unified_memory;
    size_t max_threads[16], parameter_bytes;
    char name[1024], version[1024], platform_name[1024], driver_version[1024];
};

static cl_int read_facts(cl_device_id id, struct facts *facts)
{
    const struct {
        cl_device_info name;
        size_t size;
        void *answer;
    } questions[] = {
        {CL_DEVICE_PLATFORM, sizeof facts->platform, &facts->platform},
        {CL_DEVICE_TYPE, sizeof facts->type, &facts->type},
        {CL_DEVICE_GLOBAL_MEM_SIZE, sizeof facts->memory, &facts->memory},
        {CL_DEVICE_LOCAL_MEM_SIZE, sizeof facts->local_bytes, &facts->local_bytes},
        {CL_DEVICE_MEM_BASE_ADDR_ALIGN, sizeof facts->alignment_bits, &facts->alignment_bits},
        {CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof facts->max_threads, facts->max_threads},
        {CL_DEVICE_MAX_PARAMETER_SIZE, sizeof facts->parameter_bytes, &facts->parameter_bytes},
        {CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof facts->unified_memory, &facts->unified_memory},
        {CL_DEVICE_NAME, sizeof facts->name, facts->name},
        {CL_DRIVER_VERSION, sizeof facts->driver_version, facts->driver_version},
        {CL_DEVICE_VERSION, sizeof facts->version, facts->version},
    };

    for (size_t i = 0; i < COUNT_OF(questions); i++) {
        cl_int code = evg_cl.GetDeviceInfo(id, questions[i].name, questions[i].size,
                                           questions[i].answer, NULL);

        if (code)
            return code;
    }
    return evg_cl.GetPlatformInfo(facts->platform, CL_PLATFORM_NAME, sizeof facts->platform_name,
                                  facts->platform_name, NULL);
}

/* A device that has only OpenCL 1.2 refuses the question. */
static bool has_svm(cl_device_id id)
{
    cl_device_svm_capabilities kinds = 0;

    evg_cl.GetDeviceInfo(id, CL_DEVICE_SVM_CAPABILITIES, sizeof kinds, &kinds, NULL);
    return evg_cl.SVMAlloc && kinds & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
}

static void describe(struct opencl_device *device, uint32_t index, const struct facts *facts)
{
    struct be_device *dev = &device->base;
    bool pocl = strcmp(facts->platform_name, POCL) == 0;
    bool pocl_cpu = pocl && facts->type & CL_DEVICE_TYPE_CPU;

    device->wait_sleeps = pocl_cpu;
    device->rect_copies_need_parents = pocl && strverscmp(facts->driver_version, "7") < 0;
    device->needs_priming = pocl_cpu && strncmp(facts->name, "pthread", 7) == 0 &&
                            strncmp(facts->driver_version, "3.1", 3) == 0;
    device->uses_svm = strcmp(facts->platform_name, NVIDIA) == 0 && has_svm(device->id);
    device->range_alignment =
        device->uses_svm ? sizeof(cl_long16) : power_of_two_at_least(facts->alignment_bits / 8);
    device->local_bytes = facts->local_bytes;
    (void)snprintf(dev->name, sizeof dev->name, "opencl:%u", index);
    (void)snprintf(dev->model, sizeof dev->model, "%.160s (%s, through %.80s)", facts->name,
                   facts->type & CL_DEVICE_TYPE_GPU   ? "a GPU"
                   : facts->type & CL_DEVICE_TYPE_CPU ? "a CPU"
                                                      : "an accelerator",
                   facts->platform_name);
    dev->memory = facts->memory;
    dev->integrated = facts->type & CL_DEVICE_TYPE_CPU || facts->unified_memory;
    dev->stages_transfers = !dev->integrated;
    dev->numa_node = -1;
    dev->alignment = max_u64(device->range_alignment, 256);
    dev->compute_streams = GPU_COMPUTE_STREAMS;
    dev->marks_every_command = true; /* OpenCL does not say what follows a failed command */
    dev->max_entries = GPU_QUEUE_ENTRIES;
    dev->max_markers = GPU_QUEUE_ENTRIES;
    dev->max_small_copy = SMALL_COPY;
    dev->max_spans = MAX_COMMANDS;
    dev->max_pitch = INT32_MAX; /* OpenCL states no limit; this is CUDA's */
    /* PoCL says 1,024 and takes more, so up to the basic limit the runtime itself decides. */
    dev->max_value_bytes =
        (uint32_t)clamp_u64(facts->parameter_bytes, BE_BASIC_VALUE_BYTES, BE_MAX_VALUE_BYTES);
    for (int i = 0; i < 3; i++) {
        /* OpenCL states no limit on blocks; these keep a program portable. */
        dev->max_blocks[i] = i == 0 ? INT32_MAX : UINT16_MAX;
        dev->max_threads[i] = (uint32_t)clamp_u64(facts->max_threads[i], 1, UINT32_MAX);
    }
}

static cl_int connect_to(struct opencl_device *device, const struct facts *facts)
{
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)facts->platform, 0};
    cl_int code;

    device->context = evg_cl.CreateContext(properties, 1, &device->id, NULL, NULL, &code);
    if (code == CL_SUCCESS && device->base.stages_transfers)
        device->map_queue = evg_cl.CreateCommandQueue(device->context, device->id, 0, &code);
    if (code == CL_SUCCESS && device->uses_svm &&
        !(device->any_svm = evg_cl.SVMAlloc(device->context, CL_MEM_READ_WRITE, 1, 0)))
        code = CL_OUT_OF_HOST_MEMORY;
    return code;
}

/* A waiter that is stuck touches only its event, and that keeps its context alive. */
static void close_device(struct be_device *dev)
{
    struct opencl_device *device = CONTAINER_OF(dev, struct opencl_device, base);

    if (device->any_svm)
        evg_cl.SVMFree(device->context, device->any_svm);
    if (device->map_queue)
        evg_cl.ReleaseCommandQueue(device->map_queue);
    if (device->context)
        evg_cl.ReleaseContext(device->context);
    free(device);
}

static int refuse(struct why *why, uint32_t index, const char *what, cl_int code)
{
    return evg_fail(why, code == CL_OUT_OF_HOST_MEMORY ? EVGPU_ENOMEM : EVGPU_ENODEV,
                    "opencl:%u: %s: %s (%d)", index, what, evg_opencl_code_name(code), code);
}

static int open_device(uint32_t index, struct be_device **out, bool *absent, struct why *why)
{
    struct facts facts = {0};
    cl_device_id id;
    int status = evg_opencl_find(index, &id, absent, why);

    if (status)
        return status;

    cl_int code = read_facts(id, &facts);

    if (code)
        return refuse(why, index, "reading its properties", code);
    /* The version reads "OpenCL <major>.<minor> <anything>". */
    if (strverscmp(facts.version, "OpenCL 1.2") < 0)
        return evg_fail(why, EVGPU_ENODEV, "opencl:%u: %.160s has %.80s; OpenCL 1.2 is needed",
                        index, facts.name, facts.version);

    struct opencl_device *device = calloc(1, sizeof *device);

    if (!device)
        return evg_fail(why, EVGPU_ENOMEM, "opencl:%u: out of memory", index);
    device->id = id;
    describe(device, index, &facts);
    code = connect_to(device, &facts);
    if (code) {
        close_device(&device->base);
        return refuse(why, index, "making a context", code);
    }
    *out = &device->base;
    return 0;
}

const struct backend evg_backend_opencl = {
    .name = "opencl",
    .numbered = true,
    .pins_for_peers = true, /* a transfer takes any host memory; pinning only makes it faster */
    .survives_faults = true,
    .count = evg_opencl_count,
    .open = open_device,
    .close = close_device,
    .code_name = evg_opencl_code_name,
    .stream_new = evg_opencl_stream_new,
    .stream_free = evg_opencl_stream_free,
    .slab_new = evg_opencl_slab_new,
    .slab_free = evg_opencl_slab_free,
    .module_load = evg_opencl_module_load,
    .module_free = evg_opencl_module_free,
    .check = evg_opencl_check,
    .run = evg_opencl_run,
    .marker_new = evg_opencl_marker_new,
    .marker_free = evg_opencl_marker_free,
    .mark = evg_opencl_mark,
    .wait = evg_opencl_wait,
    .sync = evg_opencl_sync,
    .query = evg_opencl_query,
    .stream_query = evg_opencl_stream_query,
    .elapsed = evg_opencl_elapsed,
};
