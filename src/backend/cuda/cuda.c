/* The CUDA back end's table: streams, events, memory, and the calls that queue work. Runs on
 * the submitter, the waiters and the workers. */
#include "backend/cuda/capture.h"
#include "backend/cuda/context.h"
#include "backend/cuda/copy.h"
#include "backend/cuda/graph.h"
#include "backend/cuda/launch.h"
#include "backend/cuda/module.h"

static struct be_result cuda_stream_new(struct be_device *dev, int priority, struct be_stream **out)
{
    int least = 0, greatest = 0;
    CUstream stream = NULL;
    CUresult code = priority ? evg_cu.priority_range(&least, &greatest) : CUDA_SUCCESS;

    /* In CUDA a lower number is more urgent. */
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

static struct be_result native(struct be_device *dev, CUstream stream,
                               const struct be_command *command)
{
    evg_forget_reason();

    int status = command->native->cuda(stream, command->args, command->native->arg);
    /* The caller's function may have made another context current. */
    struct be_result restored = evg_cuda_result(evg_cu.context_set(cuda_device_of(dev)->context));

    return status ? (struct be_result){status, 0} : restored;
}

static struct be_result queue(struct be_device *dev, CUstream stream,
                              const struct be_command *command, bool behind_launch)
{
    switch (command->kind) {
    case BE_COPY:
    case BE_SPANS:
        return evg_cuda_result(evg_cuda_copy(dev, stream, command));
    case BE_GRAPH:
        return evg_cuda_result(evg_cu.graph_launch(command->graph->handle, stream));
    case BE_FILL:
        return evg_cuda_result(evg_cu.fill(device_pointer(command->args[0]), command->byte,
                                           command->where[0].size, stream));
    case BE_LAUNCH:
        return evg_cuda_result(evg_cuda_launch(stream, command, behind_launch));
    case BE_NATIVE:
        return native(dev, stream, command);
    default:
        return BE_OK;
    }
}

static struct be_result cuda_run(struct be_device *dev, struct be_stream *handle,
                                 const struct be_command *command)
{
    CUstream stream = (CUstream)handle;
    CUstream _Atomic *last = cuda_launched_slot(cuda_device_of(dev), stream);
    struct be_result result =
        queue(dev, stream, command, atomic_load_explicit(last, memory_order_relaxed) == stream);

    atomic_store_explicit(last, command->kind == BE_LAUNCH && !result.status ? stream : NULL,
                          memory_order_relaxed);
    return result;
}

static struct be_result cuda_marker_new(struct be_device *dev, enum be_marker_kind kind,
                                        struct be_marker **out)
{
    static const unsigned flags[BE_MARKER_KINDS] = {
        [BE_MARKER_PLAIN] = CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC,
        [BE_MARKER_TIMED] = CU_EVENT_BLOCKING_SYNC,
        [BE_MARKER_START] = CU_EVENT_DEFAULT,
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
    .count = evg_cuda_count,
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
    .module_variable = evg_cuda_module_variable,
    .run = cuda_run,
    .graph_new = evg_cuda_graph_new,
    .graph_free = evg_cuda_graph_free,
    .graph_capture = evg_cuda_graph_capture,
    .probe = evg_cuda_probe,
    .marker_new = cuda_marker_new,
    .marker_free = cuda_marker_free,
    .mark = cuda_mark,
    .wait = cuda_wait,
    .sync = cuda_sync,
    .query = cuda_query,
    .stream_query = cuda_stream_query,
    .elapsed = cuda_elapsed,
};
