/* Acting on the loss of a device: one notice, and then an end to all that is pending on it. */
#include "sched/chain.h"

int evg_explain_loss(const struct evgpu_device *dev, struct why *why)
{
    int code = atomic_load(&dev->engine.lost);
    const char *fault = atomic_load(&dev->be->fault);

    return evg_fail(why, EVGPU_ELOST, "%s is lost: %s (%d)%s", dev->be->name,
                    dev->be->backend->code_name(code), code, fault ? fault : "");
}

static void deliver_notice(struct evgpu *gpu, struct op *op)
{
    evgpu_cb cb = op->done;

    op->done = NULL;
    pending_remove(gpu);
    evg_explain_loss(CONTAINER_OF(op, struct evgpu_device, loss_notice), &gpu->why);
    run_callback(gpu, cb, EVGPU_ELOST, op->arg, "lost", NULL);
}

/* At the head of the queue, since chains may be in it already. */
static void queue_notice(struct evgpu_device *dev)
{
    struct evgpu *gpu = dev->gpu;
    struct op *notice = &dev->loss_notice;

    if (!notice->done || notice->next_due)
        return;
    pending_add(gpu);
    if (gpu->first_due) {
        notice->next_due = gpu->first_due;
        gpu->first_due = notice;
    } else {
        op_make_due(gpu, notice);
    }
}

void evg_on_lost(struct evgpu_device *dev, evgpu_cb cb, void *arg)
{
    dev->loss_notice.done = cb;
    dev->loss_notice.arg = arg;
    if (device_is_lost(dev))
        queue_notice(dev);
}

/* Its waiters have stopped, and its streams get no more steps. */
static void want_last_words(struct evgpu_device *dev)
{
    LIST_EACH (link, &dev->gpu->busy_streams) {
        struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);

        if (stream->dev == dev)
            evg_timeline_want(stream->timeline, stream->handed);
    }
}

void evg_act_on_loss(struct evgpu_device *dev)
{
    dev->lost = true;
    if (!dev->synchronous && !engine_dead(&dev->engine))
        want_last_words(dev);
    queue_notice(dev);
    LIST_EACH (link, &dev->running) {
        evg_chain_lose(CONTAINER_OF(link, struct evgpu_chain, order));
    }
    evg_fail_room_waiters(dev);
}

static void open_nudge(struct mail *mail)
{
    struct evgpu_device *dev = CONTAINER_OF(mail, struct evgpu_device, engine.nudge);

    atomic_store(&dev->engine.nudged, false);
    if (dev->device_pool.closed)
        return;
    device_is_lost(dev);
    evg_recall_lingering(dev->gpu);
}

void evg_loss_init(struct evgpu_device *dev)
{
    static const struct op_type notice_type = {.deliver = deliver_notice};

    dev->loss_notice.type = &notice_type;
    dev->engine.nudge.open = open_nudge;
}
