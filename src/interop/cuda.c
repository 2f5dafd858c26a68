/* Steps and streams that share CUDA handles with the caller. The public calls run on the loop and
 * enter no driver. A wait for the caller's work is polled by a worker: in a stream it would hold
 * up other chains, and sleeping on an event that was not made for it would spin. */
#include "api/api.h"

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
        .kind = STEP_STREAM, .op = BE_NATIVE, .extra = sizeof(struct be_native)};
    struct step *step =
        speaks_cuda(&title) ? evg_step_add_function(&title, &shape, args, count, fn != NULL) : NULL;

    if (!step)
        return;
    *step->task.command.native = (struct be_native){fn, arg};
    evg_step_choose_stream(step);
}

/* ---- On the worker ---- */

static struct be_result mark_stream(struct host_step *host_step)
{
    struct be_device *be = host_step->step.dev->be;
    struct be_marker *marker;
    struct be_result result = be->backend->marker_new(be, BE_MARKER_ORDER, &marker);

    if (result.status)
        return result;
    host_step->marker = marker;
    return be->backend->mark(host_step->foreign, marker);
}

static struct be_result poll_foreign(struct host_step *host_step, bool stream)
{
    struct evgpu_device *dev = host_step->step.dev;
    struct be_visit visit;
    struct be_result result = be_enter(dev->be, &visit);

    if (!result.status && stream && !host_step->marker)
        result = mark_stream(host_step);
    if (!result.status)
        result = dev->be->backend->query(stream ? host_step->marker : host_step->foreign);
    be_leave(dev->be, &visit);
    return engine_note(&dev->engine, result);
}

static struct be_result poll_event(struct host_step *host_step)
{
    return poll_foreign(host_step, false);
}

static struct be_result poll_stream(struct host_step *host_step)
{
    return poll_foreign(host_step, true);
}

static void end_polling(struct host_step *host_step)
{
    struct be_device *be = host_step->step.dev->be;
    struct be_visit visit;

    if (!host_step->marker)
        return;
    be_enter(be, &visit);
    be->backend->marker_free(host_step->marker);
    be_leave(be, &visit);
}

/* ---- On the loop ---- */

static void add_wait(const struct step_title *title, void *foreign,
                     struct be_result (*poll)(struct host_step *))
{
    static const struct step_shape shape = {.kind = STEP_HOST, .op = BE_NOTHING, .host_step = true};
    struct step *step = evg_step_add(title->chain, &shape);

    if (!step)
        return;

    struct host_step *host_step = host_step_of(step);

    host_step->name = title->what;
    host_step->foreign = foreign;
    host_step->workers = &step->dev->poller;
    host_step->perform = poll;
    host_step->end_polling = end_polling;
}

void evgpu_cuda_wait_event(struct evgpu_chain *chain, struct CUevent_st *event)
{
    const struct step_title title = {chain, "wait_event", NULL};

    if (speaks_cuda(&title) && (event || evg_mistake(&title, EVGPU_EINVAL, "the event is NULL")))
        add_wait(&title, event, poll_event);
}

void evgpu_cuda_wait_stream(struct evgpu_chain *chain, struct CUstream_st *stream)
{
    const struct step_title title = {chain, "wait_stream", NULL};

    if (!speaks_cuda(&title))
        return;
    if ((uintptr_t)stream == PER_THREAD_STREAM)
        evg_mistake(&title, EVGPU_EINVAL,
                    "the per-thread default stream cannot be seen from another thread; "
                    "record an event on it, and wait for that");
    else
        add_wait(&title, stream, poll_stream);
}

int evgpu_cuda_stream_wrap(struct evgpu_device *dev, struct CUstream_st *stream,
                           struct evgpu_stream **out)
{
    int status = BEGIN_MAKING(dev, out);

    if (status)
        return status;
    if (!dev->be->backend->cuda_handles)
        return evg_fail(&dev->gpu->why, EVGPU_ENOTSUP, "%s is not a CUDA device", dev->be->name);
    if ((uintptr_t)stream <= PER_THREAD_STREAM)
        return evg_fail(&dev->gpu->why, EVGPU_EINVAL,
                        "the stream is NULL or a default stream, and those cannot be borrowed");
    return evg_stream_borrow(dev, (struct be_stream *)stream, out);
}
