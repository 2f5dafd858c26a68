/* Goes through a lost device's chains a turn at a time. Those that move before it gets to them
 * notice the loss for themselves. */
#include "sched/sweep.h"

#include "object/device_loss.h"
#include "object/room.h"
#include "sched/deliver.h"

static void sweep(struct loop *loop, struct op *op)
{
    struct evgpu_device *dev = CONTAINER_OF(op, struct evgpu_device, loss.sweep);
    struct list *running = &dev->chains.running;

    if (!dev->loss.unswept) {
        dev->loss.unswept = running->next;
        device_freed_room(dev);
    }
    for (int i = 0; i < TURN_UNITS && dev->loss.unswept != running; i++) {
        struct list *link = dev->loss.unswept;

        dev->loss.unswept = link->next;
        evg_chain_lose(CONTAINER_OF(link, struct evgpu_chain, order));
    }
    if (dev->loss.unswept != running)
        op_make_due(loop, op);
}

static void open_nudge(struct mail *mail)
{
    struct evgpu_device *dev = CONTAINER_OF(mail, struct evgpu_device, engine.loss.nudge);

    atomic_store(&dev->engine.loss.nudged, false);
    if (dev->device_pool.closed)
        return;
    if (device_is_lost(dev)) {
        engine_see_loss(&dev->engine);
        evg_pacer_see_loss(&dev->pacer);
    }
    evg_recall_lingering(dev->gpu);
    device_freed_room(dev);
}

void evg_sweep_init(struct evgpu_device *dev)
{
    static const struct op_type type = {.deliver = sweep};

    dev->loss.sweep.type = &type;
    dev->engine.loss.nudge.open = open_nudge;
}
