/* Steps and streams that share CUDA handles with the caller. The public calls run on the loop and
 * enter no driver. A wait for the caller's work is polled by a worker: in a stream it would hold
 * up other chains, and sleeping on an event that was not made for it would spin. */
#include "object/loss.h"
#include "steps/args.h"
#include "steps/worker.h"

/* CU_STREAM_PER_THREAD, which would mean another stream on each of the library's threads. */
#define PER_THREAD_STREAM 2

static bool speaks_cuda(const struct step_title *title)
{
    if (!can_add(title))
        return false;

    const struct be_device *be = title->chain->dev->be;

    return be->backend->cuda_handles ||
           evg_mistake(title, EVGPU_ENOTSUP, "%s is not a CUDA device", be->name);
}

void evgpu_cuda_enqueue(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                        evgpu_cuda_fn fn, void *arg)
{
    const struct step_title title = {chain, "enqueue", NULL};
    struct step_shape shape = {
        .kind = STEP_STREAM, .command = BE_NATIVE, .extra = sizeof(struct be_native)};
    struct step *step =
        speaks_cuda(&title) ? evg_step_add_function(&title, &shape, args, count, fn != NULL) : NULL;

    if (!step)
        return;
    *step->task.command.native = (struct be_native){fn, arg};
    evg_step_choose_stream(step);
}

struct foreign_wait {
    struct worker_step worker;
    void *foreign; /* the caller's event or stream */
    bool is_stream;
    struct be_marker *marker; /* the worker's own, for a stream */
};

/* ---- On the worker ---- */

static struct be_result mark_stream(struct foreign_wait *wait, struct be_device *be)
{
    struct be_marker *marker;
    struct be_result result = be->backend->marker_new(be, BE_MARKER_ORDER, &marker);

    if (result.status)
        return result;
    wait->marker = marker;
    return be->backend->mark(wait->foreign, marker);
}

static struct be_result poll_foreign(struct worker_step *worker)
{
    struct foreign_wait *wait = CONTAINER_OF(worker, struct foreign_wait, worker);
    struct evgpu_device *dev = worker->typed.step.dev;
    struct be_visit visit;
    struct be_result result = engine_note(&dev->engine, be_enter(dev->be, &visit));

    if (!result.status) {
        if (wait->is_stream && !wait->marker)
            result = mark_stream(wait, dev->be);
        if (!result.status)
            result = dev->be->backend->query(wait->is_stream ? wait->marker : wait->foreign);
        result = evg_engine_note_shared(&dev->engine, result);
    }
    be_leave(dev->be, &visit);
    return result;
}

static void end_polling(struct worker_step *worker)
{
    struct be_marker *marker = CONTAINER_OF(worker, struct foreign_wait, worker)->marker;
    struct be_device *be = worker->typed.step.dev->be;
    struct be_visit visit;

    if (!marker)
        return;
    be_enter(be, &visit);
    be->backend->marker_free(marker);
    be_leave(be, &visit);
}

/* ---- On the loop ---- */

static const struct step_type event_type = WORKER_STEP_TYPE("wait_event");
static const struct step_type stream_type = WORKER_STEP_TYPE("wait_stream");

static void add_wait(struct evgpu_chain *chain, const struct step_type *type, void *foreign)
{
    struct step *step = step_add(
        chain,
        &(struct step_shape){.kind = STEP_HOST, .type = type, .size = sizeof(struct foreign_wait)});

    if (!step)
        return;

    struct foreign_wait *wait = CONTAINER_OF(
        worker_step_init(step, &step->dev->poller, poll_foreign), struct foreign_wait, worker);

    wait->worker.end_polling = end_polling;
    wait->foreign = foreign;
    wait->is_stream = type == &stream_type;
    wait->marker = NULL;
}

void evgpu_cuda_wait_event(struct evgpu_chain *chain, struct CUevent_st *event)
{
    const struct step_title title = {chain, event_type.name, NULL};

    if (speaks_cuda(&title) && (event || evg_mistake(&title, EVGPU_EINVAL, "the event is NULL")))
        add_wait(chain, &event_type, event);
}

void evgpu_cuda_wait_stream(struct evgpu_chain *chain, struct CUstream_st *stream)
{
    const struct step_title title = {chain, stream_type.name, NULL};

    if (!speaks_cuda(&title))
        return;
    if ((uintptr_t)stream == PER_THREAD_STREAM)
        evg_mistake(&title, EVGPU_EINVAL,
                    "the per-thread default stream cannot be seen from another thread; "
                    "record an event on it, and wait for that");
    else
        add_wait(chain, &stream_type, stream);
}

int evgpu_cuda_stream_wrap(struct evgpu_device *dev, struct CUstream_st *stream,
                           struct evgpu_stream **out)
{
    int status = BEGIN_MAKING(dev, out);

    if (status)
        return status;
    if (!dev->be->backend->cuda_handles)
        return evg_fail(device_why(dev), EVGPU_ENOTSUP, "%s is not a CUDA device", dev->be->name);
    if ((uintptr_t)stream <= PER_THREAD_STREAM)
        return evg_fail(device_why(dev), EVGPU_EINVAL,
                        "the stream is NULL or a default stream, and those cannot be borrowed");
    return evg_stream_borrow(dev, (struct be_stream *)stream, out);
}
