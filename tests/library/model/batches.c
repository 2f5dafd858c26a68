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

/* Whether it may have ended, or left the line, for a reason that has not been seen here. */
static bool may_be_gone(const struct entry *entry)
{
    const struct world *world = entry->world;

    for (uint32_t i = 0; i < entry->item.kept; i++)
        if (entry->item.earlier[i]->planned || crowded(world, 0) || crowded(world, 1) ||
            world->episode->faulty || world->closing)
            return true;
    return entry->timed;
}

static bool is_in_line(const struct entry *entry)
{
    return waits(entry) && !entry->item.paused;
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
        if (!at->item.batch || at->done_at || at->cancelled_at || may_be_gone(at))
            continue;
        REQUIRE(world, at, at->item.batch != batching->newest[batch->slot],
                "its slot was taken before its done");
        REQUIRE(world, at, !at->item.batch->delivering || at->item.kept,
                "a build came among its batch's dones");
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

        REQUIRE(world, entry, is_in_line(entry), "it was batched, though it was not in line");
        for (uint32_t turn = 0; turn < entry->item.kept; turn++)
            REQUIRE(world, entry, entry->item.earlier[turn]->planned >= 0,
                    "it was batched after a batch of its own had been refused");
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
        if (is_in_line(at) && at->timed && at->item.key == batch->key && outranks(at, other))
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
        passed_over |= at->kind == ENTRY_ITEM && (at->timed || (waits(at) && may_be_gone(at))) &&
                       at->item.key == batch->key;
        if (!is_in_line(at))
            continue;
        REQUIRE(world, at,
                may_be_gone(at) || (opts->delay_us && !at->item.kept) ||
                    !outranks(at, batch->items[0]) || inherits_turn(world, batch, at),
                "it was first in line, and another went");
        if (at->item.key != batch->key)
            continue;
        for (size_t i = 0; i < batch->count; i++)
            REQUIRE(world, at, may_be_gone(at) || !outranks(at, batch->items[i]),
                    "it was overtaken");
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

static void on_batch_ended(int status, void *arg)
{
    struct batch *batch = arg;

    enter_callback(batch->first->world, batch->first);
    batch->succeeded = status == 0;
    leave_callback(batch->first->world, false);
}

static void on_batch_released(int status, void *arg)
{
    struct batch *batch = arg;
    struct entry *first = batch->first;
    struct world *world = first->world;

    (void)status;
    enter_callback(world, first);
    REQUIRE(world, first, world->batching.newest[batch->slot] == batch,
            "its batch's slot was taken before the release");
    world->device[first->chain.device].submitted++;
    leave_callback(world, false);
}

static struct evgpu_chain *make_chain(struct batch *own, const struct evgpu_batch *batch)
{
    const struct entry *first = own->first;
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
    if (own->planned == STEP_FAILURE)
        evgpu_offload(chain, NULL, 0, fail_batch, NULL);
    if (own->planned == EVGPU_EINVAL)
        evgpu_fill(chain, work, batch->count * RESULT_SIZE, 1, 0);
    evgpu_notify(chain, on_batch_ended, own);
    evgpu_on_release(chain, on_batch_released, own);
    return chain;
}

static void note_drop(struct entry *entry)
{
    entry->item.dropped = waits(entry);
    if (entry->item.dropped && !may_be_gone(entry))
        entry->cancelled_at = MIX_TICK(&entry->world->clock);
}

static void keep_items(struct world *world, struct rng *rng, const struct evgpu_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        struct entry *entry = batch->items[i];
        struct item *item = &entry->item;
        uint32_t cost = below(rng, MAX_ITEM_COST + 1);

        if (!world->config.keep_odds || one_in(rng, world->config.keep_odds) ||
            item->kept == MAX_TURNS - 1 ||
            !succeeded(world, evgpu_batch_keep(batch, i, cost), "evgpu_batch_keep()"))
            continue;
        item->earlier[item->kept++] = item->batch;
        item->batch = NULL;
        item->cost = cost ? cost : 1;
        world->tally->items_kept++;
        if (world->batching.freed)
            note_drop(entry);
    }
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
    struct rng rng = rng_new(first->salt, first->item.kept);
    struct batch *own = &first->item.led[first->item.kept];

    *own = (struct batch){first, .slot = batch->slot};
    own->planned = one_in(&rng, world->config.fail_odds) ? plans[below(&rng, 3)] : 0;
    batching->newest[batch->slot] = own;
    for (size_t i = 0; i < batch->count; i++)
        ((struct entry *)batch->items[i])->item.batch = own;
    check_order(world, batch);
    batching->expected.batches++;
    batching->expected.items_batched += batch->count;

    struct evgpu_chain *chain = own->planned == EVGPU_ENOMEM ? NULL : make_chain(own, batch);
    bool keeps_first = one_in(&rng, 2); /* or after the move that this callback may make */

    if (keeps_first)
        keep_items(world, &rng, batch);
    leave_callback(world, first->chain.nests);
    if (!keeps_first)
        keep_items(world, &rng, batch);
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

/* Whether the batch can have ended so. */
static bool explains(const struct batch *batch, int status)
{
    const struct world *world = batch->first->world;

    if (status == 0)
        return batch->succeeded;
    return status == batch->planned || excused(world, status) ||
           (status == EVGPU_ECLOSED && world->closing) ||
           (status == EVGPU_EAGAIN && (crowded(world, 0) || crowded(world, 1)));
}

static void check_status(struct entry *entry, int status)
{
    struct world *world = entry->world;
    struct batch *batch = entry->item.batch;

    for (uint32_t i = 0; i < entry->item.kept; i++) {
        if (status && explains(entry->item.earlier[i], status))
            return;
        REQUIRE(world, entry, status || explains(entry->item.earlier[i], 0),
                "it ended with 0, though an earlier batch of its own had not");
    }
    if (!batch) {
        REQUIRE(world, entry, excused(world, status), "it ended with %d, in no batch", status);
        return;
    }
    REQUIRE(world, entry, explains(batch, status), "it ended with %d, and not its batch's %d",
            status, batch->planned);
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
        least += waits(at) && !at->timed && !at->item.kept;
        most +=
            at->kind == ENTRY_ITEM && !at->item.kept && at->id && !at->item.batch && !at->done_at;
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

/* It takes any entry that has an id. */
void pause_item(struct world *world, struct entry *entry, bool paused)
{
    int status = evgpu_batcher_pause(world->batching.batcher, entry->id, paused);
    bool pending = entry->kind == ENTRY_ITEM && !entry->done_at && !entry->cancelled_at;

    if (status == EVGPU_ENOENT) {
        REQUIRE(world, entry, !pending || entry->timed, "it is pending, and cannot be paused");
        entry->item.paused = false;
        return;
    }
    REQUIRE(world, entry, pending, "it is no pending item, and a pause gave %d", status);
    if (!succeeded(world, status, "evgpu_batcher_pause()"))
        return;
    entry->item.paused = paused;
    world->tally->items_paused += paused;
    world->batching.resumed += !paused;
}

bool resume_item(struct world *world)
{
    for (struct entry *at = world->journal; at < journal_end(world) && world->config.pause_odds;
         at++) {
        if (!waits(at) || !at->item.paused || world->batching.freed)
            continue;
        pause_item(world, at, false);
        if (at->item.paused && evgpu_cancel(world->gpu, at->id) == 0) /* for want of memory */
            at->cancelled_at = MIX_TICK(&world->clock);
        return true;
    }
    return false;
}

void free_batcher(struct world *world)
{
    struct batching *batching = &world->batching;

    if (!batching->batcher || batching->freed)
        return;
    for (struct entry *at = world->journal; at < journal_end(world); at++)
        note_drop(at);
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
    uint64_t due = 0;

    if (!batching->batcher || batching->freed || crowded(world, 0) || crowded(world, 1))
        return;
    for (const struct entry *at = world->journal; at < journal_end(world); at++)
        due += is_in_line(at) && !may_be_gone(at) && (at->item.kept || !batching->opts.delay_us);
    struct evgpu_batcher_stats stats = read_stats(world);
    uint64_t events = stats.batches + stats.items_added + batching->resumed;

    if (!due || stats.slots_busy == batching->opts.slots) {
        batching->suspect = 0;
        return;
    }
    REQUIRE(world, NULL, batching->suspect != events,
            "%" PRIu64 " items are due, and only %" PRIu64 " slots are busy", due,
            stats.slots_busy);
    batching->suspect = events;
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
