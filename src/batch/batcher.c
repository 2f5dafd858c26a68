/* The calls of <evgpu/batch.h>. */
#include "batch/batcher.h"

#include "base/sized.h"
#include "batch/run.h"
#include "loop/op.h"
#include "loop/timeout.h"

#include <inttypes.h>

#define MAX_SLOTS 1024
#define MAX_BATCH_ITEMS 65536

static int read_opts(const struct evgpu_batcher_opts *given, struct evgpu_batcher_opts *opts,
                     struct why *why)
{
    int status = evg_read_sized(opts, sizeof *opts, given, "evgpu_batcher_opts", why);

    if (status)
        return status;
    if (opts->slots > MAX_SLOTS)
        return evg_fail(why, EVGPU_EINVAL, "slots is %u; the limit is %d", opts->slots, MAX_SLOTS);
    if (opts->max_items > MAX_BATCH_ITEMS)
        return evg_fail(why, EVGPU_EINVAL, "max_items is %u; the limit is %d", opts->max_items,
                        MAX_BATCH_ITEMS);
    opts->slots = opts->slots ? opts->slots : 2;
    opts->max_items = opts->max_items ? opts->max_items : 32;
    opts->max_queued = opts->max_queued ? opts->max_queued : 1024;
    opts->max_cost = opts->max_cost ? opts->max_cost : UINT64_MAX;
    return 0;
}

static struct evgpu_batcher *new_batcher(struct evgpu *gpu, const struct evgpu_batcher_opts *opts)
{
    struct evgpu_batcher *batcher = calloc(1, sizeof *batcher + opts->slots * sizeof(struct slot));

    if (!batcher)
        return NULL;
    batcher->op.type = &evg_batcher_type;
    batcher->gpu = gpu;
    batcher->max_queued = opts->max_queued;
    batcher->slot_count = opts->slots;
    batcher->waiting =
        (struct waiting){.cells = &gpu->loop.cells,
                         .estimates = gpu->estimates,
                         .name = ++gpu->schedule.serial,
                         .max_items = opts->max_items,
                         .max_cost = opts->max_cost,
                         .delay = min_u64(opts->delay_us, LONGEST_TIMEOUT) * MICROSECOND};
    evg_waiting_init(&batcher->waiting);
    list_append(&gpu->batchers, &batcher->link);
    list_init(&batcher->free_slots);
    list_init(&batcher->leaving);
    list_init(&batcher->paused);
    for (struct slot *slot = batcher->slots; slot < batcher->slots + opts->slots; slot++) {
        slot->batcher = batcher;
        list_init(&slot->items);
        list_append(&batcher->free_slots, &slot->link);
    }
    batcher->args = calloc(opts->max_items, sizeof *batcher->args);
    batcher->building = (struct item **)calloc(opts->max_items, sizeof(struct item *));
    if (batcher->args && batcher->building)
        return batcher;
    evg_batcher_destroy(batcher);
    return NULL;
}

int evgpu_batcher_new(struct evgpu *gpu, const struct evgpu_batcher_opts *given,
                      evgpu_batch_fn build, void *arg, struct evgpu_batcher **out)
{
    struct evgpu_batcher_opts opts;

    if (out)
        *out = NULL;
    if (!gpu)
        return refuse_null("the handle");
    if (!out || !build)
        return evg_fail(&gpu->loop.why, EVGPU_EINVAL, "%s is NULL", out ? "build" : "out");

    int status = loop_check(&gpu->loop);

    if (!status)
        status = read_opts(given, &opts, &gpu->loop.why);
    if (status)
        return status;
    *out = new_batcher(gpu, &opts);
    if (!*out)
        return evg_fail(&gpu->loop.why, EVGPU_ENOMEM, "no memory for a batcher");
    (*out)->build = build;
    (*out)->arg = arg;
    return 0;
}

void evgpu_batcher_free(struct evgpu_batcher *batcher)
{
    if (!batcher || forked(&batcher_loop(batcher)->fork))
        return;
    batcher->freed = true;
    evg_batcher_cancel_waiting(batcher);
    if (batcher_is_over(batcher) && !batcher->op.next_due)
        evg_batcher_destroy(batcher);
}

void evg_batchers_free(struct evgpu *gpu)
{
    LIST_EACH (link, &gpu->batchers) {
        evg_batcher_destroy(CONTAINER_OF(link, struct evgpu_batcher, link));
    }
}

static int check_cost(const struct evgpu_batcher *batcher, uint64_t cost)
{
    if (cost <= batcher->waiting.max_cost)
        return 0;
    return evg_fail(&batcher_loop(batcher)->why, EVGPU_EINVAL,
                    "cost is %" PRIu64 ", above max_cost of %" PRIu64, cost,
                    batcher->waiting.max_cost);
}

static int check_item(struct evgpu_batcher *batcher, const struct evgpu_item_opts *given,
                      struct evgpu_item_opts *opts)
{
    struct why *why = &batcher_loop(batcher)->why;
    int status = loop_check(batcher_loop(batcher));

    if (!status && batcher->freed)
        return evg_fail(why, EVGPU_ECLOSED, "the batcher has been freed");
    if (!status && given)
        status = evg_read_sized(opts, sizeof *opts, given, "evgpu_item_opts", why);
    if (status)
        return status;
    opts->cost += !opts->cost;
    if (opts->priority < -MAX_PRIORITY || opts->priority > MAX_PRIORITY)
        return evg_fail(why, EVGPU_EINVAL, "priority is %d; it may be from -100 to 100",
                        opts->priority);
    if (check_cost(batcher, opts->cost))
        return EVGPU_EINVAL;
    if (batcher->queued + batcher->leaving_count >= batcher->max_queued)
        return evg_fail(why, EVGPU_EAGAIN,
                        "%u items are waiting, which is the batcher's max_queued",
                        batcher->max_queued);
    return 0;
}

static evgpu_id add_item(struct evgpu_batcher *batcher, const struct evgpu_item_opts *opts,
                         evgpu_cb done, void *arg)
{
    struct loop *loop = batcher_loop(batcher);
    struct item *item = cell_new(&loop->cells);

    if (!item)
        return evg_fail(&loop->why, EVGPU_ENOMEM, "no memory for an item");
    item->op = (struct op){.type = &evg_item_type, .done = done, .arg = arg};
    item->ticket.rank = rank_of(opts->priority, ++batcher->gpu->schedule.serial);
    item->cost = opts->cost;
    item->added_at = batcher->waiting.delay ? clock_now() : loop_now(loop);
    item->batcher = batcher;
    item->slot = NULL;
    item->key = opts->key;
    item->kept = item->paused = item->leaving = item->delivering = false;
    list_init(&item->stays);

    bool queued = evg_waiting_add(&batcher->waiting, item);
    evgpu_id id = queued ? op_begin(loop, &item->op)
                         : evg_fail(&loop->why, EVGPU_ENOMEM, "no memory for another key");

    if (id > 0)
        return id;
    if (queued)
        evg_waiting_remove(&batcher->waiting, item);
    cell_free(&loop->cells, item);
    return id;
}

evgpu_id evgpu_batcher_add(struct evgpu_batcher *batcher, const struct evgpu_item_opts *given,
                           evgpu_cb done, void *arg)
{
    struct evgpu_item_opts opts = {0};

    if (!batcher)
        return refuse_null("the batcher");

    evgpu_id id = check_item(batcher, given, &opts);

    if (!id)
        id = add_item(batcher, &opts, done, arg);
    if (id < 0) {
        batcher->stats.items_refused++;
        return id;
    }
    batcher->items++;
    batcher->queued++;
    batcher->stats.items_added++;
    evg_batcher_note_item(batcher);
    return id;
}

int evgpu_batch_keep(const struct evgpu_batch *batch, size_t index, uint64_t cost)
{
    if (!batch)
        return refuse_null("the batch");

    struct evgpu_batcher *batcher = CONTAINER_OF(batch, struct evgpu_batcher, batch);
    struct why *why = &batcher_loop(batcher)->why;

    if (!batch->count)
        return evg_fail(why, EVGPU_EINVAL, "an item can be kept only in build");
    if (index >= batch->count)
        return evg_fail(why, EVGPU_EINVAL, "index is %zu, in a batch of %zu", index, batch->count);
    if (check_cost(batcher, cost))
        return EVGPU_EINVAL;
    if (!evg_item_keep(batcher->building[index], cost + !cost))
        return evg_fail(why, EVGPU_ENOMEM, "no memory to keep an item");
    return 0;
}

int evgpu_batcher_pause(struct evgpu_batcher *batcher, evgpu_id id, int paused)
{
    if (!batcher)
        return refuse_null("the batcher");

    struct loop *loop = batcher_loop(batcher);

    if (forked(&loop->fork))
        return loop_check(loop);

    struct op *op = evg_ids_find(&loop->ids, id);
    struct item *item =
        op && op->type == &evg_item_type && !op->verdict ? CONTAINER_OF(op, struct item, op) : NULL;

    if (!item || item->batcher != batcher)
        return evg_fail(&loop->why, EVGPU_ENOENT,
                        "id %" PRId64 " is no pending item of this batcher", id);
    if (!evg_item_pause(item, paused))
        return evg_fail(&loop->why, EVGPU_ENOMEM, "no memory for another key");
    return 0;
}

int evgpu_batcher_stats(const struct evgpu_batcher *batcher, struct evgpu_batcher_stats *out)
{
    if (!batcher)
        return refuse_null("the batcher");

    struct evgpu_batcher_stats stats = batcher->stats;

    stats.items_queued = batcher->freed ? 0 : batcher->queued;
    stats.slots_busy = batcher->busy;
    return evg_write_sized(out, &stats, sizeof stats, "evgpu_batcher_stats",
                           &batcher_loop(batcher)->why);
}
