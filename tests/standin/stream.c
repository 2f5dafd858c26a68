/* Streams, the legacy default one among them, and the way that work gets into one. */
#include "driver.h"

enum { STREAM_MAGIC = 0x53747265, LEAST_URGENT = 0, MOST_URGENT = -5 };

/* Last in, first out: a new stream gets the handle of the one just destroyed. */
static struct object *dead;

CUstream stream_new(CUcontext context, bool blocking)
{
    CUstream stream = dead ? (CUstream)dead : zeroed_object(sizeof *stream);

    dead = stream->object.next_dead;
    object_init(&stream->object, STREAM_MAGIC, context);
    stream->queue = queue_new(context, blocking);
    stream->behind_copy = false;
    return stream;
}

static bool is_legacy(CUstream handle)
{
    return !handle || handle == CU_STREAM_LEGACY;
}

CUstream stream_resolve(CUstream handle)
{
    if (is_legacy(handle))
        return current_context()->legacy;
    if (handle == CU_STREAM_PER_THREAD)
        undefined("the per-thread default stream is not modelled");
    object_check(handle, STREAM_MAGIC, "stream");
    return handle;
}

static CUresult follow(struct queue *queue, struct queue *other)
{
    struct point ignored;
    struct op *op;

    if (!other->head)
        return CUDA_SUCCESS;
    op = op_new(OP_WAIT, 0, 0);
    op->wait = queue_tail(other);
    return queue_push(queue, op, &ignored);
}

/* The legacy stream and the blocking ones wait for each other. */
static CUresult follow_implicitly(struct queue *queue)
{
    struct queue *legacy = queue->context->legacy->queue;
    CUresult status = queue->blocking ? follow(queue, legacy) : CUDA_SUCCESS;

    if (queue == legacy)
        for (struct queue *other = all_queues; other && !status; other = other->next)
            if (other->blocking && other->context == queue->context)
                status = follow(queue, other);
    return status;
}

/* Takes op, whatever the result. A capturing stream runs nothing. */
CUresult stream_push(CUstream stream, struct op *op, struct point *out)
{
    CUresult status = capture_check_stream(stream);

    *out = (struct point){0};
    if (!status && op->kind < OP_RECORD)
        stream->behind_copy = op->kind <= OP_FILL && op->kind != OP_KERNEL;
    if (!status && stream->capture) {
        capture_add(stream, op);
        return CUDA_SUCCESS;
    }
    if (!status)
        status = follow_implicitly(stream->queue);
    if (!status)
        return queue_push(stream->queue, op, out);
    op_free(op);
    return status;
}

static CUresult create(CUstream *out, unsigned flags, int priority)
{
    if (flags & ~(unsigned)CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    *out = stream_new(current_context(), !flags);
    priority = priority < MOST_URGENT ? MOST_URGENT : priority;
    (*out)->priority = priority > LEAST_URGENT ? LEAST_URGENT : priority;
    counts[COUNT_streams]++;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    CALL(cuStreamCreate);
    return create(out, flags, LEAST_URGENT);
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority)
{
    CALL(cuStreamCreateWithPriority);
    return create(out, flags, priority);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    CALL(cuCtxGetStreamPriorityRange);
    if (least)
        *least = LEAST_URGENT;
    if (greatest)
        *greatest = MOST_URGENT;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority)
{
    CALL(cuStreamGetPriority);
    *priority = stream_resolve(stream)->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    CALL(cuStreamGetCtx);
    if (is_legacy(stream) && !current_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    *context = is_legacy(stream) ? current_context() : stream_resolve(stream)->object.context;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    CALL(cuStreamDestroy);
    if (is_legacy(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream_resolve(stream)->capture)
        undefined("a stream is destroyed while it captures");
    stream->queue->owned = false;
    stream->object = (struct object){.next_dead = dead};
    dead = &stream->object;
    counts[COUNT_streams]--;
    return status;
}

CUresult cuStreamQuery(CUstream stream)
{
    CALL(cuStreamQuery);
    stream = stream_resolve(stream);
    if (stream->capture)
        return capture_ruin(stream->capture);
    return point_query(queue_tail(stream->queue), stream->object.context);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    CALL(cuStreamSynchronize);
    stream = stream_resolve(stream);
    if (stream->capture)
        return capture_ruin(stream->capture);
    return point_await(queue_tail(stream->queue), stream->object.context, true);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn fn, void *arg)
{
    struct point ignored;
    struct op *op;

    CALL(cuLaunchHostFunc);
    if (!fn)
        return CUDA_ERROR_INVALID_VALUE;
    op = op_new(OP_HOST, 0, 0);
    op->host.fn = fn;
    op->host.arg = arg;
    return stream_push(stream_resolve(stream), op, &ignored);
}
