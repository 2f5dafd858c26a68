/* The program's next move, made by the loop or from inside a callback. A move's choices depend
 * only on the seed and its number, so that a replay makes the same ones whatever the timing. */
#include "world.h"

/* Mostly the newest, or the one whose offload is running: those are likeliest to be in a race. */
static struct entry *pick_recent(struct world *world, struct rng *rng)
{
    size_t back = 1 + below(rng, 1U << below(rng, 6));
    struct entry *entry = back <= world->entries ? &world->journal[world->entries - back] : NULL;

    if (one_in(rng, 4))
        entry = atomic_load_explicit(&world->offloading, memory_order_relaxed);
    return entry && entry->id ? entry : NULL;
}

/* Whether it may have ended, or be about to, for a reason that has not been seen here. */
static bool may_be_over(struct world *world, const struct entry *entry)
{
    return entry->timed || entry->chain.silent || entry->item.dropped || any_device_lost(world);
}

static void cancel(struct world *world, struct entry *entry)
{
    int status = evgpu_cancel(world->gpu, entry->id);

    if (status == 0) {
        REQUIRE(world, entry, !entry->done_at, "it was cancelled after done");
        if (!entry->cancelled_at)
            entry->cancelled_at = MIX_TICK(&world->clock);
        return;
    }
    REQUIRE(world, entry, status == EVGPU_ENOENT, "cancel gave %d", status);
    REQUIRE(world, entry, entry->done_at || entry->cancelled_at || may_be_over(world, entry),
            "it could not be cancelled before done");
}

static void set_timeout(struct world *world, struct entry *entry, struct rng *rng)
{
    uint64_t microseconds = one_in(rng, 8) ? UINT64_MAX : below(rng, 1U << below(rng, 11));
    int status = evgpu_set_timeout(world->gpu, entry->id, microseconds);
    bool over = entry->done_at || entry->cancelled_at;

    if (status == EVGPU_ENOENT)
        REQUIRE(world, entry, over || may_be_over(world, entry), "it is still pending");
    else if (succeeded(world, status, "evgpu_set_timeout()")) {
        REQUIRE(world, entry, !over || (entry->item.dropped && !entry->done_at),
                "it took a timeout after its end");
        entry->timed = microseconds != UINT64_MAX;
    }
}

static void leave_request(struct entry *entry, int status)
{
    REQUIRE(entry->world, entry, !status || interrupted(status) || excused(entry->world, status),
            "it ended with %d: %s", status, evgpu_last_error(entry->world->gpu));
    leave_callback(entry->world, entry->salt % 2 && entry->world->config.nested_odds);
}

static void on_room(int status, void *arg)
{
    struct entry *entry = arg;
    struct world *world = entry->world;
    struct evgpu_buf *buf = NULL;

    enter_done(entry, status);
    if (status == 0 && !world->closing)
        succeeded(world,
                  evgpu_buf_new(world->device[entry->shape.device].dev,
                                on_device(&entry->shape) ? EVGPU_BUF_DEVICE : EVGPU_BUF_HOST,
                                entry->shape.size, &buf),
                  "evgpu_buf_new() with room promised");
    evgpu_buf_unref(buf);
    leave_request(entry, status);
}

static void on_idle(int status, void *arg)
{
    struct entry *entry = arg;
    struct world *world = entry->world;

    enter_done(entry, status);
    REQUIRE(world, entry, status || world->owed == 0, "idle with %u callbacks owed", world->owed);
    world->awaiting_idle = false;
    leave_request(entry, status);
}

/* The old module goes while its launches may still be waiting. */
static void on_module(int status, void *arg)
{
    struct entry *entry = arg;
    struct device *device = &entry->world->device[entry->shape.device];

    enter_done(entry, status);
    REQUIRE(entry->world, entry, (status == 0) == (entry->module != NULL),
            "the module is to be set for done(0), and only then");
    if (status == 0) {
        evgpu_module_free(device->module);
        if (device->module == entry->world->variable.module)
            entry->world->variable.module = NULL;
        device->module = entry->module;
    }
    leave_request(entry, status);
}

static void request(struct world *world, struct rng *rng, enum entry_kind kind)
{
    struct entry *entry = add_entry(world, kind);
    const struct shape *shape = &entry->shape;
    evgpu_id id;

    entry->shape = generate_shape(rng, &world->config);
    entry->salt = below(rng, UINT32_MAX);
    struct evgpu_device *dev = world->device[shape->device].dev;
    if (kind == ENTRY_ROOM) {
        id = evgpu_when_room(dev, on_device(shape) ? shape->size : 0,
                             on_device(shape) ? 0 : shape->size, on_room, entry);
    } else if (kind == ENTRY_IDLE) {
        id = evgpu_when_idle(world->gpu, on_idle, entry);
        world->awaiting_idle = id > 0;
    } else {
        id = evgpu_module_load_async(dev, &mixers_module, &entry->module, on_module, entry);
    }
    if (!accept_id(entry, id))
        succeeded(world, (int)id, "a request");
}

static void replace_stream(struct world *world, struct rng *rng, struct device *device)
{
    struct evgpu_stream **stream = &device->stream[below(rng, world->config.streams)];

    evgpu_stream_free(*stream);
    *stream = NULL;
    int status = evgpu_stream_new(device->dev, (int)below(rng, 3) - 1, stream);
    if (status != EVGPU_ENOMEM) /* freed streams count against the limit until they have drained */
        succeeded(world, status, "evgpu_stream_new()");
}

/* Uses up the reserve, so that the buffers made next wait for the pool to grow. */
static void replace_ballast(struct world *world, struct rng *rng, struct device *device)
{
    unsigned flags = one_in(rng, 2) ? EVGPU_BUF_DEVICE : EVGPU_BUF_HOST;
    size_t size = (1 << 20) - 256 * below(rng, 12);

    evgpu_buf_unref(device->ballast);
    device->ballast = NULL;
    succeeded(world, evgpu_buf_new(device->dev, flags, size, &device->ballast), "evgpu_buf_new()");
}

static void do_rare_chore(struct world *world, struct rng *rng)
{
    struct device *device = &world->device[below(rng, world->config.devices)];
    uint32_t choice = below(rng, 8);
    bool compiles = world->config.backend[0] == BACKEND_OPENCL ||
                    world->config.backend[world->config.devices - 1] == BACKEND_OPENCL;

    if (choice < 2 && world->config.streams)
        replace_stream(world, rng, device);
    else if (choice < 4 && !world->config.tight)
        replace_ballast(world, rng, device);
    else if (choice == 4 && one_in(rng, compiles ? 10 : 1))
        request(world, rng, ENTRY_MODULE);
    else if (choice == 5 && world->config.item_odds)
        free_batcher(world);
    else if (choice > 4 && !world->awaiting_idle)
        request(world, rng, ENTRY_IDLE);
}

static void do_chore(struct world *world, struct rng *rng)
{
    uint32_t slot = below(rng, world->config.shared);
    uint32_t choice = below(rng, 22);
    bool parted = world->shape[slot % PARTED_SLOTS].part_size;

    if (parted && one_in(rng, world->config.group_odds * 2))
        tend_group(world, rng, slot % PARTED_SLOTS);
    else if (parted && one_in(rng, 4))
        probe_range(world, rng, slot % PARTED_SLOTS);
    else if (one_in(rng, world->config.part_odds * 3))
        partition_buffer(world, rng, slot % PARTED_SLOTS);
    else if (world->shape[slot].memory == MEMORY_SHAREABLE && one_in(rng, 2))
        share_buffer(world, rng, slot);
    else if (choice < 8 || !world->buf[slot])
        replace_buffer(world, rng, slot);
    else if (choice < 12)
        probe_buffer(world, rng, slot);
    else if (choice < 14)
        lend_buffer(world, rng, slot);
    else if (choice < 16)
        take_back_buffer(world);
    else if (choice < 18)
        request(world, rng, ENTRY_ROOM);
    else if (choice < 20)
        expose_buffer(world, slot);
    else
        do_rare_chore(world, rng);
}

/* Some things are worth doing just after a chain, and would seldom come up by chance. */
static void follow_up(struct world *world, struct rng *rng, const struct chain *chain)
{
    uint32_t slot = below(rng, PARTED_SLOTS);
    const struct shape *shape = &world->shape[slot];

    leave_groups(world, rng, chain);
    if (world->in_callback || shape->memory != MEMORY_SHAREABLE || !shape->part_size ||
        !shape->written || shape->frozen || !world->config.patient)
        return;
    await_idle(world);
    if (!world->closing && shape->memory == MEMORY_SHAREABLE)
        share_buffer(world, rng, slot);
}

void act(struct world *world)
{
    if (world->closing || world->action == world->round_end)
        return;
    const struct config *config = &world->config;
    struct rng rng = rng_new(world->episode->seed, ++world->action);

    if (world->action == world->free_at) {
        free_handle(world);
    } else if (one_in(&rng, config->cancel_odds)) {
        struct entry *entry = pick_recent(world, &rng);
        if (config->big) /* so that a copy may be under way */
            usleep(below(&rng, config->max_size / 2000));
        if (entry && one_in(&rng, 3))
            set_timeout(world, entry, &rng);
        else if (entry)
            cancel(world, entry);
    } else if (one_in(&rng, config->chore_odds)) {
        if (config->patient && !world->in_callback && one_in(&rng, 2))
            await_idle(world);
        if (!world->closing)
            do_chore(world, &rng);
    } else if (one_in(&rng, config->big ? 4 : 24)) {
        dispatch(world);
    } else if (one_in(&rng, 8) && world->async_held) {
        finish_async(world, below(&rng, UINT32_MAX));
    } else if (one_in(&rng, config->graph_odds * 4)) {
        record_graph(world, &rng);
    } else if (one_in(&rng, config->item_odds) && !world->batching.freed) {
        struct entry *entry = one_in(&rng, config->pause_odds) ? pick_recent(world, &rng) : NULL;

        if (entry && world->batching.batcher)
            pause_item(world, entry, !entry->item.paused || one_in(&rng, 4));
        else
            add_item(world, &rng);
    } else {
        struct entry *entry = add_entry(world, ENTRY_CHAIN);
        generate_chain(&rng, config, world->shape, world->graph, &entry->chain);
        submit_chain(entry);
        follow_up(world, &rng, &entry->chain);
    }
}
