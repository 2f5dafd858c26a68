/* Events. A record is a snapshot of a stream, and a wait keeps the snapshot that it found,
 * whatever becomes of the event. One that was never recorded is complete. */
#include "driver.h"

enum { EVENT_MAGIC = 0x4576656e };

struct CUevent_st {
    struct object object;
    unsigned flags, sleepers;
    struct capture_point captured;
    struct point point;
    uint64_t generation, reached_ns;
};

static struct object *dead;

static CUevent checked(CUevent event)
{
    object_check(event, EVENT_MAGIC, "event");
    return event;
}

void event_reached(CUevent event, uint64_t generation)
{
    if (event->generation == generation && !(event->flags & CU_EVENT_DISABLE_TIMING))
        event->reached_ns = now_ns();
}

CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    CUevent event;

    CALL(cuEventCreate);
    if (flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
        return CUDA_ERROR_INVALID_VALUE;
    event = dead ? (CUevent)dead : zeroed_object(sizeof *event);
    dead = event->object.next_dead;
    *event = (struct CUevent_st){.flags = flags, .generation = event->generation + 1};
    object_init(&event->object, EVENT_MAGIC, current_context());
    counts[COUNT_events]++;
    *out = event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    CALL(cuEventDestroy);
    if (checked(event)->sleepers)
        undefined("an event is destroyed while another thread waits in it");
    event->object = (struct object){.next_dead = dead};
    dead = &event->object;
    counts[COUNT_events]--;
    return status;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    struct point point;
    struct op *op;

    CALL(cuEventRecord);
    stream = stream_resolve(stream);
    if (checked(event)->object.context != stream->object.context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (event->sleepers)
        undefined("an event is recorded again while another thread waits in it");
    op = op_new(OP_RECORD, 0, 0);
    op->record.event = event;
    op->record.generation = ++event->generation;
    op->record.blocking = event->flags & CU_EVENT_BLOCKING_SYNC;
    status = stream_push(stream, op, &point);
    if (!status) {
        event->point = options.early[EARLY_EVENT] ? (struct point){0} : point;
        event->captured = stream->capture ? stream->captured : (struct capture_point){0};
    }
    return status;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    struct point ignored;
    struct op *op;

    CALL(cuStreamWaitEvent);
    stream = stream_resolve(stream);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (checked(event)->captured.capture)
        return capture_join(stream, &event->captured);
    if (stream->capture && event->point.queue) {
        capture_ruin(stream->capture);
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    order_count_wait(stream->queue, event->point);
    op = op_new(OP_WAIT, 0, 0);
    op->wait = event->point;
    return stream_push(stream, op, &ignored);
}

CUresult cuEventQuery(CUevent event)
{
    CALL(cuEventQuery);
    if (checked(event)->captured.capture)
        return CUDA_ERROR_CAPTURED_EVENT;
    return point_query(event->point, event->object.context);
}

CUresult cuEventSynchronize(CUevent event)
{
    CALL(cuEventSynchronize);
    if (checked(event)->captured.capture)
        return CUDA_ERROR_CAPTURED_EVENT;
    event->sleepers++;
    status =
        point_await(event->point, event->object.context, !(event->flags & CU_EVENT_BLOCKING_SYNC));
    event->sleepers--;
    return status;
}

static CUresult elapsed_time(float *milliseconds, CUevent start, CUevent end)
{
    CALL(cuEventElapsedTime);
    if ((checked(start)->flags | checked(end)->flags) & CU_EVENT_DISABLE_TIMING ||
        !start->point.queue || !end->point.queue || start->object.context != end->object.context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!point_passed(start->point) || !point_passed(end->point))
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)((double)(int64_t)(end->reached_ns - start->reached_ns) / 1e6);
    return CUDA_SUCCESS;
}

/* The header turns the plain name into the _v2 one, which only newer drivers have. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return elapsed_time(milliseconds, start, end);
}

EXPORT_SINCE(12080, cuEventElapsedTime_v2, elapsed_time);
