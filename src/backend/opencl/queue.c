/* Streams as in-order command queues, and markers as the events of their commands. A stream's
 * fields belong to the thread that feeds it; a marker is also read by its waiter.
 *
 * Marking and waiting usually queue nothing: a marker keeps the last command's event, and a wait
 * joins the next command's wait list. */
#include "backend/opencl/queue.h"

#include "backend/opencl/context.h"
#include "backend/opencl/copy.h"
#include "backend/opencl/launch.h"
#include "base/clock.h"

#include <stdlib.h>

#define MAX_WAIT_LIST 16
/* How long a stray command gets to start: see runs_on_after_failure(). */
#define STRAY_GRACE (20 * MILLISECOND)

struct be_stream {
    const struct opencl_device *device;
    cl_command_queue queue;
    cl_command_queue unprofiled; /* the queue that it had before it was first timed */
    cl_event last;               /* NULL: nothing has been queued */
    cl_event waits[MAX_WAIT_LIST];
    cl_uint wait_count;
    bool unflushed;
    struct be_result failure; /* once set, nothing more is queued */
    cl_event stray;           /* the command that was being queued when that was set, if any */
};

struct be_marker {
    cl_event event; /* NULL: nothing to wait for */
    bool timed;
    bool wait_sleeps; /* as in its device */
};

/* Sets *status to a CL_ execution status, which is below 0 if the command has failed. */
static cl_int read_status(cl_event event, cl_int *status)
{
    *status = CL_COMPLETE;
    if (!event)
        return CL_SUCCESS;
    return evg_cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof *status, status,
                               NULL);
}

static struct be_result result_of(cl_int status)
{
    if (status < 0)
        return (struct be_result){EVGPU_ELOST, status};
    return (struct be_result){status == CL_COMPLETE ? 0 : BE_PENDING, 0};
}

static struct be_result state_of(cl_event event)
{
    cl_int status, code = read_status(event, &status);

    return result_of(code ? code : status);
}

/* Below 0 only once the command has ended: if the runtime cannot be asked, this waits for it. */
static cl_int sure_status(cl_event event)
{
    cl_int status, code = read_status(event, &status);

    if (code)
        evg_cl.WaitForEvents(1, &event);
    return code ? code : status;
}

static bool is_under_way(cl_event event)
{
    cl_int status = sure_status(event);

    return status == CL_SUBMITTED || status == CL_RUNNING;
}

static void nap_until_ended(cl_event event)
{
    uint64_t began = clock_now();

    while (state_of(event).status == BE_PENDING)
        clock_sleep(
            clamp_u64((clock_now() - began) / OPENCL_NAP_DIVISOR, OPENCL_MIN_NAP, OPENCL_MAX_NAP));
}

/* clWaitForEvents() is called even after polling, since a failed query also ends the polling. */
static struct be_result await(cl_event event, bool wait_sleeps)
{
    if (!wait_sleeps)
        nap_until_ended(event);

    cl_int code = event ? evg_cl.WaitForEvents(1, &event) : CL_SUCCESS;
    struct be_result state = state_of(event);

    /* The event has the better code, and not every runtime's wait reports a failed command. */
    return state.status < 0 || !code ? state : (struct be_result){EVGPU_ELOST, code};
}

static void replace(cl_event *field, cl_event event)
{
    if (*field)
        evg_cl.ReleaseEvent(*field);
    *field = event;
}

static void drop_waits(struct be_stream *stream)
{
    while (stream->wait_count > 0)
        evg_cl.ReleaseEvent(stream->waits[--stream->wait_count]);
}

/* The combined state of the stream's last command and pending waits. A failure is sticky. */
static struct be_result state_before_next(struct be_stream *stream)
{
    struct be_result all = BE_OK;

    for (cl_uint i = 0; i <= stream->wait_count && !stream->failure.status; i++) {
        struct be_result state = state_of(i ? stream->waits[i - 1] : stream->last);

        if (state.status < 0)
            stream->failure = state;
        else if (state.status == BE_PENDING)
            all = state;
    }
    return stream->failure.status ? stream->failure : all;
}

static cl_int issue(const struct opencl_device *device, const struct be_command *command,
                    struct enqueue_args *call)
{
    switch (command->kind) {
    case BE_COPY:
        return evg_opencl_copy(command, call);
    case BE_SPANS:
        return evg_opencl_copy_rows(command, call);
    case BE_FILL:
        return evg_opencl_fill(command, call);
    case BE_LAUNCH:
        return evg_opencl_launch(device, command, call);
    default:
        return evg_cl.EnqueueMarkerWithWaitList(call->queue, ENQUEUE_TAIL(call));
    }
}

/* A runtime passes a failure on only to the commands that are queued at the time. One that is
 * queued later may run as if all were well, or never end, so its event must not become a marker.
 * That is why the predecessors are checked again after queueing: one may have failed in between. */
static struct be_result enqueue(struct be_stream *stream, const struct be_command *command)
{
    struct be_result before = state_before_next(stream);

    if (before.status < 0)
        return before;
    if (before.status != BE_PENDING)
        drop_waits(stream);

    struct enqueue_args call = {stream->queue, stream->wait_count,
                                stream->wait_count ? stream->waits : NULL, NULL};
    cl_int code = issue(stream->device, command, &call);

    if (code)
        return evg_opencl_result(code);
    stream->unflushed = true;
    if (before.status == BE_PENDING && state_before_next(stream).status < 0) {
        stream->stray = call.event;
        return stream->failure;
    }
    drop_waits(stream);
    replace(&stream->last, call.event);
    return BE_OK;
}

static struct be_result enqueue_nothing(struct be_stream *stream)
{
    return enqueue(stream, &(struct be_command){.kind = BE_NOTHING});
}

/* OpenCL has no call for a list, so each span is a copy of its own. */
static struct be_result enqueue_each_span(struct be_stream *stream,
                                          const struct be_command *command)
{
    struct be_result result = BE_OK;

    for (size_t i = 0; i < command->spans->count && !result.status; i++) {
        struct evgpu_span span = be_span_at(command->spans, i);
        const size_t offsets[2] = {span.dst_offset, span.src_offset};
        struct be_arg where[2];
        void *args[2];

        for (int side = 0; side < 2; side++) {
            const struct be_arg *start = &command->where[side];

            where[side] = (struct be_arg){start->slab, start->offset + offsets[side], span.size};
            args[side] = start->slab->host ? (char *)command->args[side] + offsets[side] : NULL;
        }
        result = enqueue(stream, &(struct be_command){
                                     .kind = BE_COPY, .count = 2, .args = args, .where = where});
    }
    return result;
}

static struct be_result flush(struct be_stream *stream)
{
    cl_int code = stream->unflushed ? evg_cl.Flush(stream->queue) : CL_SUCCESS;

    stream->unflushed = code != CL_SUCCESS;
    return evg_opencl_result(code);
}

/* Makes the next command wait for event. The wait list must have room. */
static void add_wait(struct be_stream *stream, cl_event event)
{
    if (!event)
        return;
    evg_cl.RetainEvent(event);
    stream->waits[stream->wait_count++] = event;
}

static struct be_result make_room(struct be_stream *stream)
{
    return stream->wait_count == MAX_WAIT_LIST ? enqueue_nothing(stream) : BE_OK;
}

/* Profiling slows every command and cannot be turned on later, so the stream moves to a new queue.
 * The old one is kept, since releasing it may wait for its commands. */
static struct be_result start_profiling(struct be_stream *stream)
{
    const struct opencl_device *device = stream->device;
    struct be_result result = make_room(stream);
    cl_int code;

    if (!result.status)
        result = flush(stream);
    if (result.status)
        return result;

    cl_command_queue queue =
        evg_cl.CreateCommandQueue(device->context, device->id, CL_QUEUE_PROFILING_ENABLE, &code);

    if (code)
        return evg_opencl_result(code);
    stream->unprofiled = stream->queue;
    stream->queue = queue;
    add_wait(stream, stream->last);
    return BE_OK;
}

/* OpenCL 1.2 has no priorities. */
struct be_result evg_opencl_stream_new(struct be_device *dev, int priority, struct be_stream **out)
{
    const struct opencl_device *device = opencl_device(dev);
    struct be_stream *stream = calloc(1, sizeof *stream);
    cl_int code;

    (void)priority;
    if (!stream)
        return (struct be_result){EVGPU_ENOMEM, 0};
    stream->device = device;
    stream->queue = evg_cl.CreateCommandQueue(device->context, device->id, 0, &code);
    if (code)
        free(stream);
    else
        *out = stream;
    return evg_opencl_result(code);
}

/* A lost device's transfers run on, and must end before the host's memory goes. */
void evg_opencl_stream_free(struct be_device *dev, struct be_stream *stream)
{
    (void)dev;
    (void)flush(stream);
    await(stream->last, stream->device->wait_sleeps);
    drop_waits(stream);
    replace(&stream->last, NULL);
    replace(&stream->stray, NULL);
    evg_cl.ReleaseCommandQueue(stream->queue);
    if (stream->unprofiled)
        evg_cl.ReleaseCommandQueue(stream->unprofiled);
    free(stream);
}

struct be_result evg_opencl_run(struct be_device *dev, struct be_stream *stream,
                                const struct be_command *command)
{
    if (command->kind == BE_SPANS && !evg_opencl_takes_rows(dev, command))
        return enqueue_each_span(stream, command);
    return command->kind == BE_NOTHING ? BE_OK : enqueue(stream, command);
}

struct be_result evg_opencl_marker_new(struct be_device *dev, enum be_marker_kind kind,
                                       struct be_marker **out)
{
    *out = calloc(1, sizeof **out);
    if (!*out)
        return (struct be_result){EVGPU_ENOMEM, 0};
    (*out)->timed = kind != BE_MARKER_PLAIN;
    (*out)->wait_sleeps = opencl_device(dev)->wait_sleeps;
    return BE_OK;
}

void evg_opencl_marker_free(struct be_marker *marker)
{
    replace(&marker->event, NULL);
    free(marker);
}

struct be_result evg_opencl_mark(struct be_stream *stream, struct be_marker *marker)
{
    struct be_result result = stream->failure;

    if (result.status == 0 && marker->timed && !stream->unprofiled)
        result = start_profiling(stream);
    /* The last command's event does not cover later waits, and may be too old to time from. */
    if (result.status == 0 && (stream->wait_count > 0 || marker->timed))
        result = enqueue_nothing(stream);
    if (result.status == 0)
        result = flush(stream);
    if (result.status)
        return result;
    if (stream->last)
        evg_cl.RetainEvent(stream->last);
    replace(&marker->event, stream->last);
    return BE_OK;
}

struct be_result evg_opencl_wait(struct be_stream *stream, struct be_marker *marker)
{
    struct be_result result = make_room(stream);

    if (result.status == 0)
        add_wait(stream, marker->event);
    return result;
}

struct be_result evg_opencl_sync(struct be_marker *marker)
{
    return await(marker->event, marker->wait_sleeps);
}

struct be_result evg_opencl_query(struct be_marker *marker)
{
    return result_of(sure_status(marker->event));
}

/* Whether anything on a failed stream is still running. The stray command is taken never to run if
 * it has not started within STRAY_GRACE of its predecessors' end. */
static bool runs_on_after_failure(struct be_stream *stream)
{
    for (cl_uint i = 0; i <= stream->wait_count; i++)
        if (sure_status(i ? stream->waits[i - 1] : stream->last) > CL_COMPLETE)
            return true;
    if (sure_status(stream->stray) == CL_QUEUED)
        clock_sleep(STRAY_GRACE);
    if (is_under_way(stream->stray))
        return true;
    replace(&stream->stray, NULL);
    return false;
}

struct be_result evg_opencl_stream_query(struct be_stream *stream)
{
    struct be_result flushed = flush(stream), state = state_before_next(stream);

    if (state.status < 0)
        return runs_on_after_failure(stream) ? (struct be_result){BE_PENDING, 0} : state;
    return flushed.status && !is_under_way(stream->last) ? flushed : state;
}

struct be_result evg_opencl_elapsed(struct be_marker *start, struct be_marker *end,
                                    uint64_t *nanoseconds)
{
    cl_ulong from = 0, to = 0;
    cl_int code = evg_cl.GetEventProfilingInfo(start->event, CL_PROFILING_COMMAND_END, sizeof from,
                                               &from, NULL);

    if (code == CL_SUCCESS)
        code = evg_cl.GetEventProfilingInfo(end->event, CL_PROFILING_COMMAND_END, sizeof to, &to,
                                            NULL);
    *nanoseconds = to > from ? to - from : 0;
    return evg_opencl_result(code);
}
