/* A batch's life: it is built, submitted, and ends in its items' callbacks. The batcher is an op of
 * its own, which is made due whenever it may be able to build. */
#include "batch/run.h"

#include "loop/op.h"
#include "loop/timeout.h"
#include "sched/deliver.h"
#include "sched/park.h"
#include "steps/accept.h"

#define MAX_LEAVING_DUE 16

static bool can_build(const struct evgpu_batcher *batcher)
{
    return !list_empty(&batcher->free_slots) && !batcher->delivering && !batcher->held_back &&
           !batcher->freed && waiting_has_due(&batcher->waiting);
}

/* While an item waits for a batch slot, the batches in flight inherit its priority. */
static void lend(struct evgpu_batcher *batcher, int priority)
{
    batcher->lowest_priority = priority;
    for (struct slot *slot = batcher->slots; slot < batcher->slots + batcher->slot_count; slot++)
        if (slot->chain && !slot->chain->ended)
            evg_chain_lend(slot->chain, priority);
}

static void look_again(struct evgpu_batcher *batcher)
{
    struct loop *loop = batcher_loop(batcher);
    int priority = waiting_priority(&batcher->waiting);

    if (can_build(batcher) || batcher_is_over(batcher))
        op_enqueue(loop, priority > 0 ? &loop->urgent : &loop->due, &batcher->op);
    else if (priority > batcher->lowest_priority && list_empty(&batcher->free_slots))
        lend(batcher, priority);
}

/* ---- A batch ---- */

static void free_slot(struct slot *slot)
{
    struct evgpu_batcher *batcher = slot->batcher;

    free(slot->refusal);
    slot->refusal = NULL;
    list_prepend(&batcher->free_slots, &slot->link);
    batcher->busy--;
    batcher->held_back &= batcher->busy && !slot->chain;
    slot->chain = NULL;
    look_again(batcher);
}

/* Call this when an item has left the batch, or its done has run. It acts once no item is left. */
static void note_departure(struct slot *slot)
{
    if (!list_empty(&slot->items) || slot->staying)
        return;
    if (slot->ended && slot->chain)
        evg_chain_close(slot->chain);
    else if (slot->ended)
        free_slot(slot);
    else if (slot->chain)
        evg_chain_desert(slot->chain);
}

static void drop_stays(struct item *item)
{
    for (struct list *link; (link = list_shift(&item->stays));) {
        struct stay *stay = CONTAINER_OF(link, struct stay, link);

        stay->item = NULL;
        stay->slot->staying--;
        note_departure(stay->slot);
    }
}

/* Takes the item out of its line, the paused, or its last batch. */
static void take_out(struct item *item)
{
    struct slot *slot = item->slot;

    if (item->queue)
        evg_waiting_remove(&item->batcher->waiting, item);
    else
        list_remove(&item->ticket.link);
    item->slot = NULL;
    if (slot)
        note_departure(slot);
}

static void item_make_due(struct item *item)
{
    struct loop *loop = batcher_loop(item->batcher);

    op_enqueue(loop, rank_priority(item->ticket.rank) > 0 ? &loop->urgent : &loop->due, &item->op);
}

static void finish_item(struct item *item)
{
    item->batcher->delivering += !item->delivering;
    item->delivering = true;
    item_make_due(item);
}

/* If a batch fails, the items that it kept fail with it: it becomes their last batch. */
static void end_stay(struct stay *stay, int status)
{
    struct item *item = stay->item;

    list_remove(&stay->link);
    if (status) {
        take_out(item);
        item->slot = stay->slot;
        list_append(&item->slot->items, &item->ticket.link);
    } else if (item->slot && item->slot->ended && list_empty(&item->stays)) {
        finish_item(item);
    }
}

static void end_batch(struct slot *slot, int status)
{
    for (size_t i = 0; i < slot->stay_count; i++)
        if (slot->stays[i].item)
            end_stay(&slot->stays[i], status);
    slot->stay_count = slot->staying = 0;
    slot->ended = true;
    slot->status = status;
    LIST_EACH (link, &slot->items) {
        struct item *item = item_at(link);

        if (status)
            drop_stays(item);
        if (list_empty(&item->stays))
            finish_item(item);
    }
    note_departure(slot);
}

/* These two are the chain's callbacks. They are not the caller's, so they take themselves out of
 * the count that evgpu_dispatch() returns. */
static void on_done(int status, void *arg)
{
    struct slot *slot = arg;
    struct loop *loop = batcher_loop(slot->batcher);
    struct interval ran = {slot->built_at, max_u64(slot->built_at, loop->now)};

    loop->callbacks--;
    if (!status)
        evg_waiting_learn(&slot->batcher->waiting, slot->key, slot->cost, ran);
    if (loop->trace)
        evg_trace_span(loop->trace, TRACE_ANY_TRACK, "batch", chain_label(slot->chain), ran.start,
                       ran.end);
    end_batch(slot, status);
}

static void on_released(int status, void *arg)
{
    struct slot *slot = arg;

    (void)status;
    batcher_loop(slot->batcher)->callbacks--;
    free_slot(slot);
}

/* A status, with an error message. */
static int submit(struct slot *slot, struct evgpu_chain *chain, int priority)
{
    struct why *why = &batcher_loop(slot->batcher)->why;

    if (!chain)
        return evg_fail(why, EVGPU_ENOMEM, "the batcher's build function gave no chain");
    if (chain->dev->gpu != slot->batcher->gpu) {
        evg_chain_abandon(chain);
        return evg_fail(why, EVGPU_EINVAL, "the batcher was given a chain of another handle");
    }
    chain->priority = priority;
    evgpu_on_release(chain, on_released, slot); /* the last of all its callbacks */
    if (chain->extras)
        chain->extras->stays_open = true;

    evgpu_id id = evg_chain_accept(chain, on_done, slot);

    return id < 0 ? (int)id : 0;
}

struct build_call {
    struct evgpu_batcher *batcher;
    struct evgpu_chain *chain;
};

static void invoke_build(int status, void *arg)
{
    struct build_call *call = arg;

    (void)status;
    call->chain = call->batcher->build(&call->batcher->batch, call->batcher->arg);
    call->batcher->batch.count = 0;
}

static void build_batch(struct evgpu_batcher *batcher, struct slot *slot, struct taken taken)
{
    struct loop *loop = batcher_loop(batcher);
    int priority = rank_priority(item_at(slot->items.next)->ticket.rank);
    struct build_call call = {.batcher = batcher};

    batcher->batch = (struct evgpu_batch){.items = batcher->args,
                                          .key = taken.key,
                                          .cost = taken.cost,
                                          .slot = (uint32_t)(slot - batcher->slots)};
    list_remove(&slot->link);
    batcher->busy++;
    slot->key = taken.key;
    slot->cost = taken.cost;
    slot->built_at = loop->now;
    slot->chain = NULL;
    slot->ended = false;
    LIST_EACH (link, &slot->items) {
        struct item *item = item_at(link);

        item->slot = slot;
        batcher->queued -= !item->kept;
        batcher->building[batcher->batch.count] = item;
        batcher->args[batcher->batch.count++] = item->op.arg;
        batcher->stats.queue_nanoseconds += slot->built_at - item->added_at;
        prefetch_to_write(&loop->ids.slots[item->op.id_index]);
    }
    batcher->stats.items_batched += taken.count;
    batcher->stats.batches++;
    run_callback(loop, invoke_build, 0, &call, "build", NULL);
    if (forked(&loop->fork))
        return;

    int status = submit(slot, call.chain, priority);

    if (!status) {
        slot->chain = call.chain;
        if (priority < batcher->lowest_priority)
            batcher->lowest_priority = priority;
        note_departure(slot);
        return;
    }
    slot->refusal = strdup(loop->why.text);
    batcher->held_back = status == EVGPU_EAGAIN && batcher->busy > 1;
    end_batch(slot, status);
}

/* ---- The batcher's own op ---- */

void evg_batcher_destroy(struct evgpu_batcher *batcher)
{
    op_drop_timeout(batcher_loop(batcher), &batcher->op);
    list_remove(&batcher->link);
    for (uint32_t i = 0; i < batcher->slot_count; i++)
        free(batcher->slots[i].stays);
    free((void *)batcher->building);
    free(batcher->args);
    free(batcher);
}

/* Makes items due by their age, and sets the alarm for the next. */
static void follow_delay(struct evgpu_batcher *batcher, uint64_t now)
{
    uint64_t next = evg_waiting_age(&batcher->waiting, now);

    if (next == NEVER)
        op_drop_timeout(batcher_loop(batcher), &batcher->op);
    else if (next <= now)
        op_make_due(batcher_loop(batcher), &batcher->op);
    else
        evg_timeout_set(batcher_loop(batcher), &batcher->op, (next - now) / MICROSECOND + 1);
}

static struct item *any_waiting(const struct evgpu_batcher *batcher)
{
    return list_empty(&batcher->paused) ? evg_waiting_any(&batcher->waiting)
                                        : item_at(batcher->paused.next);
}

void evg_batcher_cancel_waiting(struct evgpu_batcher *batcher)
{
    struct item *item;

    for (int i = 0; (item = any_waiting(batcher)) && i < TURN_UNITS; i++)
        evg_op_cancel(batcher_loop(batcher), &item->op, EVGPU_ECANCELED);
    if (item)
        op_make_due(batcher_loop(batcher), &batcher->op);
}

static void deliver_batcher(struct loop *loop, struct op *op)
{
    struct evgpu_batcher *batcher = CONTAINER_OF(op, struct evgpu_batcher, op);

    if (batcher_is_over(batcher)) {
        evg_batcher_destroy(batcher);
        return;
    }
    if (batcher->freed) {
        evg_batcher_cancel_waiting(batcher);
        return;
    }
    loop->now = clock_now();
    if (batcher->waiting.delay)
        follow_delay(batcher, loop->now);
    if (loop->closing)
        return;
    if (!can_build(batcher)) {
        look_again(batcher);
        return;
    }

    struct slot *slot = CONTAINER_OF(batcher->free_slots.next, struct slot, link);
    struct taken taken = evg_waiting_take(&batcher->waiting, loop->now, &slot->items);

    if (!taken.unfinished)
        build_batch(batcher, slot, taken);
    look_again(batcher);
}

const struct op_type evg_batcher_type = {.deliver = deliver_batcher, .cancel = evg_alarm_rings};

void evg_batcher_note_item(struct evgpu_batcher *batcher)
{
    if (batcher->waiting.delay && !batcher->op.timeout.key)
        follow_delay(batcher, clock_now());
    look_again(batcher);
}

/* ---- Keeping and pausing ---- */

/* False if there is no memory, and then the item is in no list. */
static bool enter_line(struct item *item)
{
    struct evgpu_batcher *batcher = item->batcher;

    if (item->paused) {
        list_append(&batcher->paused, &item->ticket.link);
        return true;
    }
    if (!evg_waiting_add(&batcher->waiting, item))
        return false;
    if (item->op.timeout.key)
        evg_waiting_reconsider(&batcher->waiting, item);
    return true;
}

bool evg_item_keep(struct item *item, uint64_t cost)
{
    struct evgpu_batcher *batcher = item->batcher;
    struct slot *slot = &batcher->slots[batcher->batch.slot];

    if (batcher->freed)
        evg_op_cancel(batcher_loop(batcher), &item->op, EVGPU_ECANCELED);
    if (item->op.verdict)
        return true;
    if (!item->slot) { /* kept twice. It has a queue already, unless it is paused */
        if (item->queue)
            evg_waiting_set_cost(&batcher->waiting, item, cost);
        item->cost = cost;
        return true;
    }
    if (!slot->stays && !(slot->stays = calloc(batcher->waiting.max_items, sizeof *slot->stays)))
        return false;
    list_remove(&item->ticket.link);
    item->cost = cost;
    item->added_at = slot->built_at;
    item->kept = true;
    if (!enter_line(item)) {
        list_append(&slot->items, &item->ticket.link);
        return false;
    }

    struct stay *stay = &slot->stays[slot->stay_count++];

    *stay = (struct stay){.item = item, .slot = slot};
    list_append(&item->stays, &stay->link);
    slot->staying++;
    item->slot = NULL;
    return true;
}

bool evg_item_pause(struct item *item, bool paused)
{
    struct evgpu_batcher *batcher = item->batcher;
    bool moves = !item->slot && item->paused != paused;

    item->paused = paused;
    if (!moves)
        return true;
    take_out(item);
    if (!enter_line(item)) {
        item->paused = true;
        return !enter_line(item);
    }
    if (batcher->waiting.delay)
        follow_delay(batcher, clock_now());
    look_again(batcher);
    return true;
}

/* ---- An item's op ---- */

static void let_leave(struct evgpu_batcher *batcher)
{
    if (!batcher->leaving_count || batcher->leaving_due == MAX_LEAVING_DUE)
        return;

    struct item *item = item_at(list_shift(&batcher->leaving));

    batcher->leaving_count--;
    batcher->leaving_due++;
    item->leaving = true;
    item_make_due(item);
}

static void deliver_item(struct loop *loop, struct op *op)
{
    struct item *item = CONTAINER_OF(op, struct item, op);
    struct evgpu_batcher *batcher = item->batcher;
    struct slot *slot = item->slot;
    int status = slot && !op->verdict ? slot->status : op->verdict;

    if (UNLIKELY(status) && !op->verdict && slot->chain)
        evg_chain_tell(slot->chain, status);
    else if (UNLIKELY(status) && !op->verdict)
        evg_fail(&loop->why, status, "%s", slot->refusal ? slot->refusal : evgpu_strerror(status));
    if (UNLIKELY(item->leaving)) {
        batcher->leaving_due--;
        let_leave(batcher);
    }
    evg_op_finish(loop, op, status);
    batcher->items--;
    batcher->delivering -= item->delivering;
    take_out(item);
    cell_free(&loop->cells, item);
    if (!batcher->delivering)
        look_again(batcher);
}

/* An item whose last batch has ended stays in it, since the item's done may use that batch's
 * scratch. */
static void cancel_item(struct loop *loop, struct op *op)
{
    struct item *item = CONTAINER_OF(op, struct item, op);
    struct evgpu_batcher *batcher = item->batcher;
    bool waited = !item->slot;

    (void)loop;
    drop_stays(item);
    if (waited && batcher->freed)
        op->verdict = EVGPU_ECANCELED; /* before evg_batcher_cancel_waiting() has got to it */
    if (waited || !item->slot->ended)
        take_out(item);
    batcher->queued -= waited && !item->kept;
    if (!waited || item->kept || rank_priority(item->ticket.rank) > 0) {
        item_make_due(item);
        return;
    }
    list_append(&batcher->leaving, &item->ticket.link);
    batcher->leaving_count++;
    let_leave(batcher);
}

static bool item_has_ended(const struct op *op)
{
    const struct item *item = CONTAINER_OF(op, struct item, op);
    const struct slot *slot = item->slot;

    return slot && list_empty(&item->stays) && (slot->ended || (slot->chain && slot->chain->ended));
}

static void reconsider_item(struct op *op)
{
    struct item *item = CONTAINER_OF(op, struct item, op);

    if (item->queue)
        evg_waiting_reconsider(&item->batcher->waiting, item);
}

const struct op_type evg_item_type = {deliver_item, cancel_item, item_has_ended, reconsider_item};
