/* What all work with an id has in common: it can be cancelled, and it has one last callback. */
#ifndef EVG_OP_H
#define EVG_OP_H

#include "loop/loop.h"

/* For an op with one callback: ends it and calls done. The caller frees it afterwards. */
void evg_op_finish(struct loop *loop, struct op *op, int status);
void evg_op_cancel(struct loop *loop, struct op *op, int verdict);
void evg_cancel_all(struct loop *loop);

/* Gives op an id and counts it as pending. Below 0, with an error message: no memory. */
static inline evgpu_id op_begin(struct loop *loop, struct op *op)
{
    evgpu_id id = ids_take(&loop->ids, op);

    if (UNLIKELY(!id))
        return evg_fail(&loop->why, EVGPU_ENOMEM, "no memory for another id");
    op->id_index = (uint32_t)id;
    pending_add(loop);
    return id;
}

static inline void op_drop_timeout(struct loop *loop, struct op *op)
{
    if (op->timeout.key)
        evg_tree_remove(&loop->timeouts.ops, &op->timeout);
}

/* Releases the op's id and timeout, so that it can no longer be cancelled. */
static inline void op_end_id(struct loop *loop, struct op *op)
{
    op_drop_timeout(loop, op);
    ids_give_back(&loop->ids, op->id_index);
}

#endif
