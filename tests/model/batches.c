/* Items of a batcher, among the episode's other moves. Each has to get one done, with its own
 * result, from a batch that keeps the limits and the order. A batch uses only its own scratch, so
 * the serial reference does not see it. Runs on the loop. */
#include "world.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_ITEMS = 8, RESULT_SIZE = 16, MAX_ITEM_COST = 4 };

static struct entry *journal_end(const struct world *world)
{
    return world->journal + world->entries;
}

/* Unless it has timed out unseen. */
static bool waits(const struct entry *entry)
{
    return entry->kind == ENTRY_ITEM && entry->id && !entry->item.batch && !entry->done_at &&
           !entry->cancelled_at;
}

static bool outranks(const struct entry *a, const struct entry *b)
{
    return a->chain.priority != b->chain.priority ? a->chain.priority > b->chain.priority : a < b;
}

static struct mix_job item_job(const struct entry *entry, uint32_t offset)
{
    return (struct mix_job){
        .write = {RESULT_SIZE}, .offset = {offset}, .salt = entry->salt, .blocks = 1};
}

/* ---- What a batch may hold ---- */

static void check_slot(struct world *world, const struct evgpu_batch *batch)
{
    const struct batching *batching = &world->batching;

    REQUIRE(world, NULL, !batching->freed, "a batcher that was freed built a batch");
    REQUIRE(world, NULL, batch->slot < batching->opts.slots, "there is no slot %u", batch->slot);
    for (const struct entry *at = world->journal; at < journal_end(world); at++) {
        if (!at->item.batch || at->done_at || at->cancelled_at || at->timed)
            continue;
        REQUIRE(world, at, at->item.batch != batching->newest[batch->slot],
                "its slot was taken before its done");
        REQUIRE(world, at, !at->item.batch->delivering, "a build came among its batch's dones");
    }
}

static void check_items(struct world *world, const struct evgpu_batch *batch)
{
    const struct evgpu_batcher_opts *opts = &world->batching.opts;
    uint64_t cost = 0;

    REQUIRE(world, NULL, batch->count >= 1 && batch->count <= opts->max_items,
            "a batch has %zu items", batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        const struct entry *entry = batch->items[i];

        REQUIRE(world, entry, waits(entry), "it was batched, though it did not wait");
        REQUIRE(world, entry, entry->item.key == batch->key, "it was batched under another key");
        cost += entry->item.cost;
    }
    REQUIRE(world, batch->items[0], cost == batch->cost && cost <= opts->max_cost,
            "its batch costs %" PRIu64 ", and claims %" PRIu64, cost, batch->cost);
}

/* Whether the batch's key has the turn of an item that was passed over, and outranks the other. */
static bool inherits_turn(struct world *world, const struct evgpu_batch *batch,
                          const struct entry *other)
{
    const struct entry *first = batch->items[0];

    for (const struct entry *at = world->journal; at < journal_end(world); at++)
        if (waits(at) && at->timed && at->item.key == batch->key && outranks(at, other))
            return first->chain.priority >= other->chain.priority;
    return false;
}

/* Of those left waiting. An item that has a timeout may be passed over. */
static void check_order(struct world *world, const struct evgpu_batch *batch)
{
    const struct evgpu_batcher_opts *opts = &world->batching.opts;
    const struct entry *next = NULL;
    bool passed_over = false;

    for (const struct entry *at = world->journal; at < journal_end(world); at++) {
        /* Nor need a batch be full, once its key has had a timeout. */
        passed_over |= at->kind == ENTRY_ITEM && at->timed && at->item.key == batch->key;
        if (!waits(at))
            continue;
        REQUIRE(world, at,
                at->timed || opts->delay_us || !outranks(at, batch->items[0]) ||
                    inherits_turn(world, batch, at),
                "it was first in line, and another went");
        if (at->item.key != batch->key)
            continue;
        for (size_t i = 0; i < batch->count; i++)
            REQUIRE(world, at, at->timed || !outranks(at, batch->items[i]), "it was overtaken");
        next = !next || outranks(at, next) ? at : next;
    }
    REQUIRE(world, next,
            !next || passed_over || batch->count == opts->max_items ||
                batch->cost + next->item.cost > opts->max_cost,
            "it fitted, and was left behind");
}

/* ---- Building one ---- */

static int fail_batch(void *const *args, void *arg)
{
    (void)args, (void)arg;
    return STEP_FAILURE;
}

static void on_batch_released(int status, void *arg)
{
    struct entry *first = arg;
    struct world *world = first->world;

    (void)status;
    enter_callback(world, first);
    REQUIRE(world, first, world->batching.newest[first->item.led.slot] == &first->item.led,
            "its batch's slot was taken before the release");
    world->device[first->chain.device].submitted++;
    leave_callback(world, false);
}

static struct evgpu_chain *make_chain(struct entry *first, const struct evgpu_batch *batch)
{
    struct device *device = &first->world->device[first->chain.device];
    struct evgpu_chain *chain = evgpu_chain_new(device->dev);
    struct evgpu_buf *work = evgpu_scratch(chain, EVGPU_BUF_DEVICE, batch->count * RESULT_SIZE);
    struct evgpu_buf *results = evgpu_scratch(chain, EVGPU_BUF_HOST, batch->count * RESULT_SIZE);
    const struct evgpu_grid grid = {.blocks = {1}, .threads = {1}};

    for (uint32_t i = 0; i < batch->count; i++) {
        struct entry *entry = batch->items[i];
        struct mix_job job = item_job(entry, i * RESULT_SIZE);

        entry->item.results = results;
        entry->item.offset = i * RESULT_SIZE;
        evgpu_launch(chain, evgpu_module_kernel(device->module, "mix1"), &grid,
                     (struct evgpu_arg[]){EVGPU_OUT(work), EVGPU_VALUE(job)}, 2);
    }
    evgpu_copy(chain, results, work);
    if (first->item.led.planned == STEP_FAILURE)
        evgpu_offload(chain, NULL, 0, fail_batch, NULL);
    if (first->item.led.planned == EVGPU_EINVAL)
        evgpu_fill(chain, work, batch->count * RESULT_SIZE, 1, 0);
    evgpu_on_release(chain, on_batch_released, first);
    return chain;
}

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *arg)
{
    static const int plans[] = {STEP_FAILURE, EVGPU_ENOMEM, EVGPU_EINVAL};
    struct world *world = arg;
    struct batching *batching = &world->batching;

    enter_callback(world, NULL);
    check_slot(world, batch);
    check_items(world, batch);

    struct entry *first = batch->items[0];
    struct rng rng = {first->salt};

    first->item.led = (struct batch){.slot = batch->slot};
    first->item.led.planned = one_in(&rng, world->config.fail_odds) ? plans[below(&rng, 3)] : 0;
    batching->newest[batch->slot] = &first->item.led;
    for (size_t i = 0; i < batch->count; i++)
        ((struct entry *)batch->items[i])->item.batch = &first->item.led;
    check_order(world, batch);
    batching->expected.batches++;
    batching->expected.items_batched += batch->count;

    struct evgpu_chain *chain =
        first->item.led.planned == EVGPU_ENOMEM ? NULL : make_chain(first, batch);
    leave_callback(world, first->chain.nests);
    return chain;
}

/* ---- Items ---- */

static void check_result(struct entry *entry)
{
    const struct item *item = &entry->item;
    struct mix_job job = item_job(entry, 0);
    unsigned char expected[RESULT_SIZE];

    mix_block(&job, (mix_bytes[MIX_BUFFERS]){expected}, 0);
    REQUIRE(entry->world, entry,
            !memcmp((char *)evgpu_buf_data(item->results) + item->offset, expected, RESULT_SIZE),
            "it did not get its own result");
    entry->world->tally->items_checked++;
}

static void check_status(struct entry *entry, int status)
{
    struct world *world = entry->world;
    struct batch *batch = entry->item.batch;

    if (!batch) {
        REQUIRE(world, entry, excused(world, status), "it ended with %d, in no batch", status);
        return;
    }
    REQUIRE(world, entry,
            status == batch->planned || excused(world, status) ||
                (status == EVGPU_ECLOSED && world->closing) ||
                (status == EVGPU_EAGAIN && (crowded(world, 0) || crowded(world, 1))),
            "it ended with %d, and not its batch's %d", status, batch->planned);
    REQUIRE(world, entry, !batch->delivering || status == batch->status,
            "its batch's other items ended with %d", batch->status);
    batch->delivering = true;
    batch->status = status;
}

static void on_item(int status, void *arg)
{
    struct entry *entry = arg;
    struct world *world = entry->world;

    enter_done(entry, status);
    world->open_chains--;
    if (!interrupted(status))
        check_status(entry, status);
    if (status == 0)
        check_result(entry);
    if (world->batching.freed)
        REQUIRE(world, entry,
                evgpu_batcher_add(world->batching.batcher, NULL, on_item, NULL) == EVGPU_ECLOSED,
                "a batcher that was freed did not refuse an item");
    leave_callback(world, entry->chain.nests);
}

static bool open_batcher(struct world *world, struct rng *rng)
{
    struct batching *batching = &world->batching;

    batching->opts = (struct evgpu_batcher_opts){.size = sizeof batching->opts};
    batching->opts.slots = 1 + below(rng, MAX_BATCH_SLOTS);
    batching->opts.max_items = PICK(rng, 1, 3, MAX_ITEMS);
    batching->opts.max_queued = PICK(rng, 4, MAX_ENTRIES);
    batching->opts.max_cost = PICK(rng, MAX_ITEM_COST, 10, UINT32_MAX);
    batching->opts.delay_us = PICK(rng, 0, 0, 0, 100);
    return succeeded(
        world, evgpu_batcher_new(world->gpu, &batching->opts, build, world, &batching->batcher),
        "evgpu_batcher_new()");
}

static void check_admission(struct entry *entry, evgpu_id id)
{
    struct world *world = entry->world;
    uint32_t limit = world->batching.opts.max_queued;
    uint32_t least = 0;
    uint32_t most = 0;

    for (const struct entry *at = world->journal; at < journal_end(world); at++) {
        least += waits(at) && !at->timed;
        most += at->kind == ENTRY_ITEM && at->id && !at->item.batch && !at->done_at;
    }
    if (id == EVGPU_EAGAIN)
        REQUIRE(world, entry, most >= limit, "it was refused with %u in line", most);
    else if (succeeded(world, id < 0 ? (int)id : 0, "evgpu_batcher_add()"))
        REQUIRE(world, entry, least < limit, "it was taken with %u in line", least);
}

void add_item(struct world *world, struct rng *rng)
{
    struct batching *batching = &world->batching;

    if (!batching->batcher && !open_batcher(world, rng))
        return;
    struct entry *entry = add_entry(world, ENTRY_ITEM);

    entry->salt = below(rng, UINT32_MAX);
    entry->chain.device = below(rng, world->config.devices);
    entry->chain.priority = generate_priority(rng, &world->config);
    entry->chain.nests = one_in(rng, world->config.nested_odds);
    entry->item.key = one_in(rng, 2) ? 0 : UINT64_MAX - below(rng, 3);
    entry->item.cost = 1 + below(rng, MAX_ITEM_COST);

    const struct evgpu_item_opts opts = {sizeof opts, entry->chain.priority, entry->item.key,
                                         entry->item.cost};
    evgpu_id id = evgpu_batcher_add(batching->batcher, &opts, on_item, entry);

    check_admission(entry, id);
    world->open_chains += accept_id(entry, id);
    batching->expected.items_added += id > 0;
    batching->expected.items_refused += id < 0;
}

void free_batcher(struct world *world)
{
    struct batching *batching = &world->batching;

    if (!batching->batcher || batching->freed)
        return;
    for (struct entry *at = world->journal; at < journal_end(world); at++) {
        at->item.dropped = waits(at);
        if (at->item.dropped && !at->timed)
            at->cancelled_at = MIX_TICK(&world->clock);
    }
    batching->freed = true;
    evgpu_batcher_free(batching->batcher);
}

static struct evgpu_batcher_stats read_stats(struct world *world)
{
    struct evgpu_batcher_stats stats = {.size = sizeof stats};

    succeeded(world, evgpu_batcher_stats(world->batching.batcher, &stats), "evgpu_batcher_stats()");
    return stats;
}

/* Another thread may be about to write the descriptor in the loop's stead. So it takes two looks,
 * with a dispatch and no new batch or item between them. */
void check_batcher_rests(struct world *world)
{
    struct batching *batching = &world->batching;

    if (!batching->batcher || batching->freed || batching->opts.delay_us || crowded(world, 0) ||
        crowded(world, 1))
        return;
    struct evgpu_batcher_stats stats = read_stats(world);
    if (!stats.items_queued || stats.slots_busy == batching->opts.slots) {
        batching->suspect = 0;
        return;
    }
    REQUIRE(world, NULL, batching->suspect != stats.batches + stats.items_added,
            "%" PRIu64 " items wait, and only %" PRIu64 " slots are busy", stats.items_queued,
            stats.slots_busy);
    batching->suspect = stats.batches + stats.items_added;
}

void end_batching_round(struct world *world)
{
    const struct batching *batching = &world->batching;
    const struct evgpu_batcher_stats *expected = &batching->expected;

    if (batching->batcher && !batching->freed && !world->closed) {
        struct evgpu_batcher_stats stats = read_stats(world);

        REQUIRE(world, NULL,
                stats.items_added == expected->items_added &&
                    stats.items_refused == expected->items_refused &&
                    stats.items_batched == expected->items_batched &&
                    stats.batches == expected->batches && !stats.items_queued && !stats.slots_busy,
                "the batcher's counts are wrong");
        free_batcher(world);
    }
    world->batching = (struct batching){0};
}
