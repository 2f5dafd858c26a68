/* Setting and expiring timeouts. */
#include "loop/timeout.h"

#include "loop/op.h"

/* On the clock's thread. */
static void ring(struct job *job)
{
    struct loop *loop = CONTAINER_OF(job, struct loop, timeouts.alarm);

    atomic_store(&loop->timeouts.rang, true);
    doorbell_ring(&loop->mailbox.bell);
}

int evg_timeouts_start(struct loop *loop)
{
    loop->timeouts.alarm.run = ring;
    loop->timeouts.alarm_at = NEVER;
    evg_workers_init(&loop->timeouts.clock, "evgpu-alarm", 1);
    return evg_workers_start(&loop->timeouts.clock);
}

static void set_alarm(struct timeouts *timeouts, uint64_t time)
{
    if (time >= timeouts->alarm_at)
        return;
    timeouts->alarm_at = time;
    evg_workers_post(&timeouts->clock, &timeouts->alarm, time);
}

void evg_timeout_set(struct loop *loop, struct op *op, uint64_t microseconds)
{
    uint64_t time = clock_now() + min_u64(microseconds, LONGEST_TIMEOUT) * MICROSECOND;

    op_drop_timeout(loop, op);
    evg_tree_add(&loop->timeouts.ops, &op->timeout, time);
    set_alarm(&loop->timeouts, time);
    if (op->type->deadline_moved)
        op->type->deadline_moved(op);
}

void evg_alarm_rings(struct loop *loop, struct op *op)
{
    op->verdict = 0;
    op_make_due(loop, op);
}

void evg_timeouts_expire(struct loop *loop, uint64_t heard_until)
{
    struct timeouts *timeouts = &loop->timeouts;

    atomic_store(&timeouts->rang, false);
    timeouts->alarm_at = NEVER;
    loop->now = clock_now();
    for (int i = 0; i < TURN_UNITS; i++) {
        struct tree_node *first = evg_tree_first(&timeouts->ops);

        if (!first)
            return;
        if (first->key > loop->now) {
            set_alarm(timeouts, first->key);
            return;
        }
        if (first->key > heard_until)
            break;

        struct op *op = CONTAINER_OF(first, struct op, timeout);

        op_drop_timeout(loop, op);
        if (!op->type->has_ended || !op->type->has_ended(op))
            evg_op_cancel(loop, op, EVGPU_ETIMEDOUT);
    }
    atomic_store(&timeouts->rang, true);
}

void evg_timeouts_rest(struct loop *loop)
{
    struct timeouts *timeouts = &loop->timeouts;

    if (timeouts->ops.root || timeouts->alarm_at == NEVER)
        return;
    timeouts->alarm_at = NEVER;
    evg_workers_cancel(&timeouts->clock, &timeouts->alarm);
}
