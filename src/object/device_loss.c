/* The callback for a device's loss, and the error message for it. Loop only. */
#include "object/device_loss.h"

int evg_explain_loss(const struct evgpu_device *dev, struct why *why)
{
    int code = atomic_load(&dev->engine.loss.code);
    const char *fault = atomic_load(&dev->be->fault);

    return evg_fail(why, EVGPU_ELOST, "%s is lost: %s (%d)%s", dev->be->name,
                    dev->be->backend->code_name(code), code, fault ? fault : "");
}

static void deliver_notice(struct loop *loop, struct op *op)
{
    evgpu_cb cb = op->done;

    op->done = NULL;
    pending_remove(loop);
    evg_explain_loss(CONTAINER_OF(op, struct evgpu_device, loss.notice), &loop->why);
    run_callback(loop, cb, EVGPU_ELOST, op->arg, "lost", NULL);
}

/* Ahead of every other op, since the device's chains may be due already. */
static void queue_notice(struct evgpu_device *dev)
{
    static const struct op_type type = {.deliver = deliver_notice};
    struct loop *loop = device_loop(dev);
    struct op *notice = &dev->loss.notice;

    if (!notice->done || notice->next_due)
        return;
    notice->type = &type;
    pending_add(loop);
    loop->urgent_streak = 0;
    if (loop->urgent.first) {
        notice->next_due = loop->urgent.first;
        loop->urgent.first = notice;
    } else {
        op_enqueue(loop, &loop->urgent, notice);
    }
}

void evg_on_lost(struct evgpu_device *dev, evgpu_cb cb, void *arg)
{
    dev->loss.notice.done = cb;
    dev->loss.notice.arg = arg;
    if (device_is_lost(dev))
        queue_notice(dev);
    else
        evg_engine_probe_when_idle(&dev->engine, cb != NULL);
}

void evg_see_loss(struct evgpu_device *dev)
{
    dev->loss.seen = true;
    queue_notice(dev);
    op_make_due(device_loop(dev), &dev->loss.sweep);
}
