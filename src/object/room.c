/* The op behind evgpu_when_room(). The first in the queue is made due whenever there may be room
 * for it, and checks again just before its callback. */
#include "object/room.h"

#include "loop/op.h"
#include "object/device_loss.h"

struct room_wait {
    struct op op;
    struct list link;
    struct evgpu_device *dev;
    uint64_t device_bytes, host_bytes;
};

int evg_check_could_fit(const struct evgpu_device *dev, uint64_t device_bytes, uint64_t host_bytes,
                        struct why *why)
{
    if (!pool_could_hold(&dev->device_pool, device_bytes))
        return evg_pool_refuse(&dev->device_pool, device_bytes, why);
    if (!pool_could_hold(&dev->host_pool, host_bytes))
        return evg_pool_refuse(&dev->host_pool, host_bytes, why);
    return 0;
}

/* A wait that can no longer fit gets its turn too, to fail: a default limit may have been
 * lowered. */
static bool its_turn(const struct room_wait *wait)
{
    const struct evgpu_device *dev = wait->dev;
    struct why unheard;

    return dev->room_waits.next == &wait->link &&
           (dev->loss.seen ||
            evg_check_could_fit(dev, wait->device_bytes, wait->host_bytes, &unheard) ||
            (dev->chains.count < dev->chains.limit &&
             pool_has_room(&dev->device_pool, wait->device_bytes) &&
             pool_has_room(&dev->host_pool, wait->host_bytes)));
}

void evg_offer_room(struct evgpu_device *dev)
{
    struct room_wait *first = CONTAINER_OF(dev->room_waits.next, struct room_wait, link);

    if (its_turn(first))
        op_make_due(device_loop(dev), &first->op);
}

static void leave(struct room_wait *wait)
{
    list_remove(&wait->link);
    wait->dev->stats.room_waiters--;
    device_freed_room(wait->dev);
}

static void deliver(struct loop *loop, struct op *op)
{
    struct room_wait *wait = CONTAINER_OF(op, struct room_wait, op);
    int status = op->verdict;

    if (!status) {
        if (!its_turn(wait))
            return;
        leave(wait);
        status = wait->dev->loss.seen ? evg_explain_loss(wait->dev, &loop->why)
                                      : evg_check_could_fit(wait->dev, wait->device_bytes,
                                                            wait->host_bytes, &loop->why);
    }
    evg_op_finish(loop, op, status);
    cell_free(&loop->cells, wait);
}

static void cancel(struct loop *loop, struct op *op)
{
    leave(CONTAINER_OF(op, struct room_wait, op));
    op_make_due(loop, op);
}

evgpu_id evg_wait_room(struct evgpu_device *dev, uint64_t device_bytes, uint64_t host_bytes,
                       evgpu_cb done, void *arg)
{
    static const struct op_type type = {.deliver = deliver, .cancel = cancel};
    struct loop *loop = device_loop(dev);
    struct room_wait *wait = cell_new(&loop->cells);

    if (!wait)
        return evg_fail(&loop->why, EVGPU_ENOMEM, "no memory to wait for room");
    *wait = (struct room_wait){.op = {.type = &type, .done = done, .arg = arg},
                               .dev = dev,
                               .device_bytes = device_bytes,
                               .host_bytes = host_bytes};

    evgpu_id id = op_begin(loop, &wait->op);

    if (id < 0) {
        cell_free(&loop->cells, wait);
        return id;
    }
    list_append(&dev->room_waits, &wait->link);
    dev->stats.room_waiters++;
    evg_offer_room(dev);
    return id;
}
