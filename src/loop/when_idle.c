/* The op behind evgpu_when_idle(). Loop only. */
#include "loop/when_idle.h"

#include "loop/op.h"

static void leave(struct loop *loop, struct idle_wait *wait)
{
    list_remove(&wait->link);
    loop->idle.count--;
}

static void deliver(struct loop *loop, struct op *op)
{
    struct idle_wait *wait = CONTAINER_OF(op, struct idle_wait, op);

    if (!op->verdict) {
        if (loop->idle.list.next != &wait->link || loop->pending != loop->idle.count)
            return;
        leave(loop, wait);
    }
    evg_op_finish(loop, op, op->verdict);
    cell_free(&loop->cells, wait);
}

static void cancel(struct loop *loop, struct op *op)
{
    leave(loop, CONTAINER_OF(op, struct idle_wait, op));
    op_make_due(loop, op);
}

evgpu_id evg_wait_idle(struct loop *loop, evgpu_cb done, void *arg)
{
    static const struct op_type type = {.deliver = deliver, .cancel = cancel};
    struct idle_wait *wait = cell_new(&loop->cells);

    if (!wait)
        return evg_fail(&loop->why, EVGPU_ENOMEM, "no memory to wait for idleness");
    *wait = (struct idle_wait){.op = {.type = &type, .done = done, .arg = arg}};

    evgpu_id id = op_begin(loop, &wait->op);

    if (id < 0) {
        cell_free(&loop->cells, wait);
        return id;
    }
    list_append(&loop->idle.list, &wait->link);
    loop->idle.count++;
    offer_idle(loop);
    return id;
}
