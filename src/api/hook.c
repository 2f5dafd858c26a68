/* The one private function that the library exports. */
#include "api/hook.h"

#include "base/sized.h"
#include "loop/op.h"
#include "object/device_loss.h"

static int check(struct evgpu_device *dev)
{
    return dev ? device_check(dev) : refuse_null("the device");
}

static void finish(struct loop *loop, struct op *op)
{
    evg_op_finish(loop, op, op->verdict);
}

static evgpu_id begin(struct evgpu *gpu, struct op *op)
{
    static const struct op_type type = {.deliver = finish, .cancel = op_make_due};

    op->type = &type;
    return op_begin(&gpu->loop, op);
}

static void deliver(struct loop *loop, struct op *op)
{
    run_callback(loop, op->done, 0, op->arg, "peer", NULL);
}

static void call(struct evgpu *gpu, struct op *op)
{
    static const struct op_type type = {.deliver = deliver};

    if (!op->type)
        op->type = &type;
    op_drop_timeout(&gpu->loop, op);
    op_make_due(&gpu->loop, op);
}

const struct hook *evg_hook(void)
{
    static const struct hook hook = {.fail = evg_fail,
                                     .read_sized = evg_read_sized,
                                     .check = check,
                                     .begin = begin,
                                     .call = call,
                                     .add_step = evg_external_add,
                                     .stage = evg_external_stage};

    return &hook;
}
