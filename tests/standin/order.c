/* Judges the caller's ordering from the queues alone, whatever the timing turns out to be:
 * work that races, memory freed under work, and waits that add nothing. */
#include <inttypes.h>
#include <stdlib.h>

#include "driver.h"

const char *op_name(const struct op *op)
{
    static const char *const names[OP_KINDS] = {
        "an upload", "a download", "a kernel",        "a copy",   "a fill",
        "a flag",    "a graph",    "a host function", "a record", "a wait"};

    return names[op->kind];
}

/* Each level is in another queue, so there are no more levels than queues. */
static void follow(struct point point)
{
    struct op *op;

    if (point_passed(point))
        return;
    while ((op = point.queue->unreached) && op->seq <= point.seq) {
        point.queue->unreached = op->next;
        if (op->kind == OP_WAIT)
            follow(op->wait);
    }
}

/* Splits every busy queue at unreached: what comes before that ends before the point passes. */
void order_reach(struct point point)
{
    for (struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        queue->unreached = queue->head;
    follow(point);
}

static bool is_checked(const struct use *use)
{
    return options.races >= (use->guessed ? RACES_KERNELS : RACES_COPIES);
}

static int by_start(const void *left, const void *right)
{
    const struct use *a = left, *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

void order_sort(struct op *op)
{
    qsort(op->uses, op->use_count, sizeof *op->uses, by_start);
}

/* How far the reads and the writes reach, of the uses that a walk by start has passed. */
struct reach {
    uintptr_t read, written;
};

static bool collides(const struct reach *reach, const struct use *use)
{
    return use->start < reach->written || (use->writes && use->start < reach->read);
}

static void extend(struct reach *reach, const struct use *use)
{
    uintptr_t *end = use->writes ? &reach->written : &reach->read;

    *end = *end > use->end ? *end : use->end;
}

/* The moves of one copy have no order. */
void order_check_itself(const struct op *op)
{
    struct reach reach = {0};

    for (const struct use *use = op->uses; use < op->uses + op->use_count; use++) {
        if (collides(&reach, use))
            undefined("%s overlaps itself at %#" PRIxPTR, op_name(op), use->start);
        extend(&reach, use);
    }
}

static void check_pair(const struct op *first, const struct op *second)
{
    const struct op *ops[] = {first, second};
    struct reach reach[2] = {{0}};
    size_t at[2] = {0};

    while (at[0] < first->use_count || at[1] < second->use_count) {
        bool side =
            at[0] == first->use_count ||
            (at[1] < second->use_count && second->uses[at[1]].start < first->uses[at[0]].start);
        const struct use *use = &ops[side]->uses[at[side]++];

        if (!is_checked(use))
            continue;
        if (collides(&reach[!side], use))
            undefined("missing wait: %s %s %#" PRIxPTR " while %s in another stream %s it",
                      op_name(ops[side]), use->writes ? "writes" : "reads", use->start,
                      op_name(ops[!side]), use->start < reach[!side].written ? "writes" : "reads");
        extend(&reach[side], use);
    }
}

void order_check_races(struct queue *queue, const struct op *op)
{
    if (!op->use_count || (op->kind != OP_GRAPH && !is_checked(op->uses)))
        return;
    order_reach(queue_tail(queue));
    for (const struct queue *other = busy_queues; other; other = other->next_busy)
        if (!other->context->fault)
            for (const struct op *first = other->unreached; first; first = first->next)
                check_pair(first, op);
}

void order_check_unused(uintptr_t start, uintptr_t end, const char *call)
{
    for (const struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        for (const struct op *op = queue->head; op && !queue->context->fault; op = op->next)
            for (const struct use *use = op->uses; use < op->uses + op->use_count; use++)
                if (use->start < end && start < use->end)
                    undefined("early free: %s of %#" PRIxPTR " before %s that uses it has ended",
                              call, start, op_name(op));
}

/* Whether the caller has seen the point pass, or has put the queue's next operation behind it. */
bool order_follows(const struct queue *queue, struct point point)
{
    if (!point.queue || point.queue == queue || point.queue->seen >= point.seq)
        return true;
    for (size_t i = 0; i < LENGTH(queue->waited); i++)
        if (queue->waited[i].queue == point.queue && queue->waited[i].seq >= point.seq)
            return true;
    return false;
}

void order_count_wait(struct queue *queue, struct point point)
{
    struct point *slot = queue->waited;

    if (!point.queue)
        return;
    counts[COUNT_waits_on_self] += point.queue == queue;
    while (slot->queue && slot->queue != point.queue &&
           slot < queue->waited + LENGTH(queue->waited) - 1)
        slot++;
    if (slot->queue == point.queue && slot->seq >= point.seq)
        counts[COUNT_waits_repeated]++;
    else
        *slot = point;
}
