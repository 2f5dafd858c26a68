/* Ending and cancelling ops. */
#include "loop/op.h"

void evg_op_finish(struct loop *loop, struct op *op, int status)
{
    op_end_id(loop, op);
    pending_remove(loop);
    if (status == EVGPU_ECANCELED || status == EVGPU_ETIMEDOUT)
        evg_fail(&loop->why, status, "%s", evgpu_strerror(status));
    run_callback(loop, op->done, status, op->arg, "done", NULL);
}

void evg_op_cancel(struct loop *loop, struct op *op, int verdict)
{
    if (op->verdict)
        return;
    op->verdict = verdict;
    op_drop_timeout(loop, op);
    op->type->cancel(loop, op);
}

void evg_cancel_all(struct loop *loop)
{
    for (uint32_t i = 0; i < loop->ids.count; i++)
        if (loop->ids.slots[i].owner)
            evg_op_cancel(loop, loop->ids.slots[i].owner, EVGPU_ECANCELED);
}
