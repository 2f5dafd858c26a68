/* The CUDA back end's table: streams, events, memory, and the calls that queue work. */
#include "backend/cuda/cuda_device.h"

static struct be_result cuda_stream_new(struct be_device *dev, int priority, struct be_stream **out)
{
    int least = 0, greatest = 0;
    CUstream stream = NULL;
    CUresult code = priority ? evg_cu.priority_range(&least, &greatest) : CUDA_SUCCESS;

    /* CUDA counts the other way. */
    int level = priority > -greatest ? greatest : priority < -least ? least : -priority;

    (void)dev;
    if (!code)
        code = evg_cu.stream_create(&stream, CU_STREAM_NON_BLOCKING, level);
    *out = (struct be_stream *)stream;
    return evg_cuda_result(code);
}

static void cuda_stream_free(struct be_device *dev, struct be_stream *stream)
{
    (void)dev;
    evg_cu.stream_destroy((CUstream)stream);
}

static CUdeviceptr device_pointer(const void *address)
{
    return (CUdeviceptr)(uintptr_t)address;
}

static struct be_result cuda_slab_new(struct be_device *dev, struct be_slab *slab)
{
    CUdeviceptr memory = 0;

    (void)dev;
    if (slab->host)
        return evg_cuda_result(evg_cu.host_register(
            slab->address, slab->size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));

    CUresult code = evg_cu.mem_alloc(&memory, slab->size);

    if (!code)
        slab->address = (char *)(uintptr_t)memory; /* NOLINT(performance-no-int-to-ptr) */
    return evg_cuda_result(code);
}

static void cuda_slab_free(struct be_device *dev, struct be_slab *slab)
{
    (void)dev;
    if (slab->host)
        evg_cu.host_unregister(slab->address);
    else
        evg_cu.mem_free(device_pointer(slab->address));
}

static CUresult copy(CUstream stream, const struct be_command *command)
{
    const struct be_slab *to = command->where[0].slab, *from = command->where[1].slab;
    CUdeviceptr target = device_pointer(command->args[0]),
                source = device_pointer(command->args[1]);
    size_t size = command->where[0].size;

    if (from->host)
        return evg_cu.upload(target, command->args[1], size, stream);
    if (to->host)
        return evg_cu.download(command->args[0], source, size, stream);

    CUcontext target_context = cuda_device_of(to->owner)->context;
    CUcontext source_context = cuda_device_of(from->owner)->context;

    if (target_context == source_context)
        return evg_cu.copy(target, source, size, stream);
    return evg_cu.copy_peer(target, target_context, source, source_context, size, stream);
}

static CUresult launch(CUstream stream, const struct be_command *command)
{
    const struct evgpu_grid *grid = &command->launch->grid;
    void *params[BE_MAX_ARGS];

    /* The driver wants the address of each parameter, and a buffer's parameter is an address. */
    for (uint16_t i = 0; i < command->count; i++)
        params[i] = command->where[i].slab ? (void *)&command->args[i] : command->args[i];
    return evg_cu.launch(command->launch->kernel->handle, grid->blocks[0], grid->blocks[1],
                         grid->blocks[2], grid->threads[0], grid->threads[1], grid->threads[2],
                         grid->shared_bytes, stream, command->count ? params : NULL, NULL);
}

static struct be_result native(struct be_device *dev, CUstream stream,
                               const struct be_command *command)
{
    int status = command->native->fn(stream, command->args, command->native->arg);
    /* It may have switched devices. */
    struct be_result restored = evg_cuda_result(evg_cu.context_set(cuda_device_of(dev)->context));

    return status ? (struct be_result){status, 0} : restored;
}

static struct be_result cuda_run(struct be_device *dev, struct be_stream *handle,
                                 const struct be_command *command)
{
    CUstream stream = (CUstream)handle;

    switch (command->kind) {
    case BE_COPY:
        return evg_cuda_result(copy(stream, command));
    case BE_FILL:
        return evg_cuda_result(evg_cu.fill(device_pointer(command->args[0]), command->byte,
                                           command->where[0].size, stream));
    case BE_LAUNCH:
        return evg_cuda_result(launch(stream, command));
    default:
        return native(dev, stream, command);
    }
}

static struct be_result cuda_marker_new(struct be_device *dev, enum be_marker_kind kind,
                                        struct be_marker **out)
{
    static const unsigned flags[BE_MARKER_KINDS] = {
        [BE_MARKER_ORDER] = CU_EVENT_DISABLE_TIMING,
        [BE_MARKER_SLEEP] = CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC,
        [BE_MARKER_TIMED] = CU_EVENT_BLOCKING_SYNC,
    };
    CUevent event = NULL;
    CUresult code = evg_cu.event_create(&event, flags[kind]);

    (void)dev;
    *out = (struct be_marker *)event;
    return evg_cuda_result(code);
}

static void cuda_marker_free(struct be_marker *marker)
{
    evg_cu.event_destroy((CUevent)marker);
}

/* Only evgpu_cuda_wait_stream() passes NULL. */
static struct be_result cuda_mark(struct be_stream *stream, struct be_marker *marker)
{
    return evg_cuda_result(
        evg_cu.event_record((CUevent)marker, stream ? (CUstream)stream : CU_STREAM_LEGACY));
}

static struct be_result cuda_wait(struct be_stream *stream, struct be_marker *marker)
{
    return evg_cuda_result(evg_cu.stream_wait((CUstream)stream, (CUevent)marker, 0));
}

static struct be_result cuda_sync(struct be_marker *marker)
{
    return evg_cuda_result(evg_cu.event_sync((CUevent)marker));
}

static struct be_result query_result(CUresult code)
{
    return code == CUDA_ERROR_NOT_READY ? (struct be_result){BE_PENDING, 0} : evg_cuda_result(code);
}

static struct be_result cuda_query(struct be_marker *marker)
{
    return query_result(evg_cu.event_query((CUevent)marker));
}

static struct be_result cuda_stream_query(struct be_stream *stream)
{
    return query_result(evg_cu.stream_query((CUstream)stream));
}

static struct be_result cuda_elapsed(struct be_marker *start, struct be_marker *end,
                                     uint64_t *nanoseconds)
{
    float milliseconds = 0;
    CUresult code = evg_cu.event_elapsed(&milliseconds, (CUevent)start, (CUevent)end);

    *nanoseconds = milliseconds > 0 ? (uint64_t)((double)milliseconds * 1e6) : 0;
    return evg_cuda_result(code);
}

const struct backend evg_backend_cuda = {
    .name = "cuda",
    .by_default = true,
    .numbered = true,
    .has_addresses = true,
    .pins_for_peers = true,
    .cuda_handles = true,
    .open = evg_cuda_open,
    .close = evg_cuda_close,
    .enter = evg_cuda_enter,
    .leave = evg_cuda_leave,
    .code_name = evg_cuda_code_name,
    .enable_peer = evg_cuda_enable_peer,
    .stream_new = cuda_stream_new,
    .stream_free = cuda_stream_free,
    .slab_new = cuda_slab_new,
    .slab_free = cuda_slab_free,
    .module_load = evg_cuda_module_load,
    .module_free = evg_cuda_module_free,
    .run = cuda_run,
    .marker_new = cuda_marker_new,
    .marker_free = cuda_marker_free,
    .mark = cuda_mark,
    .wait = cuda_wait,
    .sync = cuda_sync,
    .query = cuda_query,
    .stream_query = cuda_stream_query,
    .elapsed = cuda_elapsed,
};
