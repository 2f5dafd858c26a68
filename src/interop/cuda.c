/* Steps and streams that share CUDA handles with the caller. The public calls run on the loop and
 * enter no driver. */
#include "object/loss.h"
#include "steps/args.h"
#include "steps/foreign_wait.h"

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
    static const struct step_type type = {.name = "enqueue"};
    const struct step_title title = {chain, type.name, NULL};
    struct step_shape shape = {
        .place = ON_STREAM, .command = BE_NATIVE, .type = &type, .extra = sizeof(struct be_native)};
    struct step *step =
        speaks_cuda(&title) ? evg_step_add_function(&title, &shape, args, count, fn != NULL) : NULL;

    if (!step)
        return;
    *step->task.command.native = (struct be_native){fn, arg};
    step_set_work(step, (uintptr_t)fn, 1);
    evg_step_choose_stream(step);
}

void evgpu_cuda_wait_event(struct evgpu_chain *chain, struct CUevent_st *event)
{
    const struct step_title title = {chain, "wait_event", NULL};

    if (speaks_cuda(&title) && (event || evg_mistake(&title, EVGPU_EINVAL, "the event is NULL")))
        evg_foreign_wait_add(chain, (struct foreign){event, false});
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
        evg_foreign_wait_add(chain, (struct foreign){stream, true});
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
