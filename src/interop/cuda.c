/* Steps and streams made from the caller's own CUDA events and streams. The public calls run on the
 * loop and make no driver call. */
#include "object/device_loss.h"
#include "steps/add.h"
#include "steps/foreign_wait.h"

/* CU_STREAM_PER_THREAD, which would mean another stream on each of the library's threads. */
#define PER_THREAD_STREAM 2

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
