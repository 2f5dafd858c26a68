/* One handle's life: open it, play rounds of random moves, judge each round once the handle is
 * idle, and free it. The loop is edge-triggered, so a lost wake-up is a hang and is reported. */
#include "world.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

enum { PATIENCE_MS = 60000 };

#define ROUND_DICE(round) (UINT64_MAX - 1 - (round)) /* sequences that no move's number reaches */

static void on_state(int state, void *arg)
{
    struct world *world = arg;

    REQUIRE(world, NULL, world->state != EVGPU_STATE_CLOSED, "a state after the last");
    world->state = state;
}

static void on_lost(int status, void *arg)
{
    struct device *device = arg;

    device->lost_notices += status == EVGPU_ELOST;
}

bool any_device_lost(struct world *world)
{
    bool any = false;

    for (struct device *at = world->device; at < world->device + world->config.devices; at++) {
        at->lost |=
            at->lost_notices || (!world->closed && evgpu_device_status(at->dev) == EVGPU_ELOST);
        any |= at->lost;
    }
    return any;
}

static void note_closed(struct world *world)
{
    REQUIRE(world, NULL, world->state == EVGPU_STATE_CLOSED, "the hook was not told of the close");
    world->gpu = NULL;
    memset(world->graph, 0, sizeof world->graph);
    world->closed = true;
}

void free_handle(struct world *world)
{
    world->closing = true;
    if (world->in_callback) {
        evgpu_free(world->gpu);
        return;
    }
    world->refusing = world->may_call_back = true;
    evgpu_free(world->gpu);
    world->may_call_back = false;
    note_closed(world);
}

void dispatch(struct world *world)
{
    if (world->in_callback) {
        REQUIRE(world, NULL, evgpu_dispatch(world->gpu) == EVGPU_EBUSY, "dispatch was re-entered");
        return;
    }
    world->may_call_back = true;
    int result = evgpu_dispatch(world->gpu);
    world->may_call_back = false;
    REQUIRE(world, NULL, world->closing ? result == EVGPU_ECLOSED : result >= 0,
            "evgpu_dispatch() gave %d", result);
    if (world->closing)
        note_closed(world);
}

static bool is_busy(struct world *world)
{
    bool busy = evgpu_pending(world->gpu) > 0;

    REQUIRE(world, NULL, world->state == (busy ? EVGPU_STATE_BUSY : EVGPU_STATE_IDLE),
            "the hook was last told %d, with %zu pending", world->state, evgpu_pending(world->gpu));
    REQUIRE(world, NULL, busy || !world->async_held, "an async step lasts, but nothing is pending");
    REQUIRE(world, NULL, busy || !world->owed, "nothing is pending, but %u callbacks are owed",
            world->owed);
    return busy;
}

static void wait_and_dispatch(struct world *world)
{
    struct epoll_event event;
    int ready = world->batching.batcher ? epoll_wait(world->epoll, &event, 1, 0) : 0;

    if (ready == 0)
        check_batcher_rests(world);
    while (ready <= 0 && (ready = epoll_wait(world->epoll, &event, 1, PATIENCE_MS)) < 0 &&
           errno == EINTR)
        continue;
    REQUIRE(world, NULL, ready == 1, "no wake-up, with %zu pending and %u callbacks owed",
            evgpu_pending(world->gpu), world->owed);
    dispatch(world);
}

/* False if nothing is pending. */
static bool help_along(struct world *world)
{
    if (!is_busy(world))
        return false;
    if (world->async_held)
        finish_async(world, world->action);
    else if (!resume_item(world))
        wait_and_dispatch(world);
    return true;
}

void await_idle(struct world *world)
{
    while (!world->closed && help_along(world))
        continue;
}

static void play(struct world *world, uint32_t actions)
{
    world->round_end = world->action + actions;
    while (!world->closed) {
        is_busy(world);
        if (world->action < world->round_end && world->open_chains < world->config.window)
            act(world);
        else if (!help_along(world))
            break;
    }
    REQUIRE(world, NULL, !world->owed, "%u callbacks never came", world->owed);
}

/* Downloads each device buffer, so that the last writes are checked too. */
static void read_back(struct world *world)
{
    for (uint32_t slot = 0; slot < MAX_SHARED && !world->closed; slot++) {
        const struct shape *shape = &world->shape[slot];
        if (!on_device(shape))
            continue;
        struct entry *entry = add_entry(world, ENTRY_CHAIN);
        struct chain *chain = &entry->chain;
        struct shape shapes[MAX_SLOTS];

        chain->device = shape->device;
        chain->scratch[chain->scratches++] =
            (struct shape){MEMORY_HOST, shape->device, shape->size, .blank = true};
        chain->adopt = NONE;
        chain->peek = (struct use){MAX_SHARED, 0, shape->size, .reads = shape->size > 0};
        chain->step[chain->count++] =
            (struct step){STEP_COPY, .uses = 2,
                          .use = {{MAX_SHARED, 0, shape->size, .writes = true},
                                  {slot, 0, shape->size, .reads = true}}};
        memcpy(shapes, world->shape, sizeof world->shape);
        shapes[MAX_SHARED] = chain->scratch[0];
        trace_step(chain->step, shapes);
        submit_chain(entry);
    }
    play(world, 0);
}

static void check_stats(struct world *world, const struct device *device)
{
    struct evgpu_device_stats stats = {.size = sizeof stats};

    succeeded(world, evgpu_device_stats(device->dev, &stats), "evgpu_device_stats()");
    REQUIRE(world, NULL,
            !stats.chains_held && !stats.steps_waiting && !stats.steps_running &&
                !stats.room_waiters,
            "an idle device counts %" PRIu64 " chains, %" PRIu64 " steps waiting, %" PRIu64
            " running and %" PRIu64 " waiters",
            stats.chains_held, stats.steps_waiting, stats.steps_running, stats.room_waiters);
    /* The outcome of a chain with no done is not known here. */
    REQUIRE(world, NULL,
            stats.chains_submitted == device->submitted &&
                stats.chains_succeeded >= device->succeeded &&
                stats.chains_failed >= device->failed &&
                stats.chains_cancelled >= device->cancelled &&
                stats.chains_timed_out >= device->timed_out &&
                stats.chains_succeeded + stats.chains_failed + stats.chains_cancelled +
                        stats.chains_timed_out + stats.chains_lost ==
                    device->submitted,
            "the device's counts of chains are wrong");
    REQUIRE(world, NULL,
            stats.device_peak <= stats.device_limit && stats.host_peak <= stats.host_limit,
            "a limit was passed");
}

/* Returns whether the episode can go on. */
static bool play_round(struct world *world, uint32_t round)
{
    struct rng rng = rng_new(world->episode->seed, ROUND_DICE(round));

    world->entries = 0;
    world->offloading = NULL;
    for (uint32_t slot = 0; slot < world->config.shared; slot++)
        if (!world->buf[slot])
            replace_buffer(world, &rng, slot);
    play(world, world->config.actions);
    free_graphs(world, NONE);
    end_batching_round(world);
    read_back(world);
    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        probe_buffer(world, &rng, slot);
    for (uint32_t i = 0; i < world->config.devices && !world->closed; i++)
        check_stats(world, &world->device[i]);
    if (!world->closed && any_device_lost(world))
        free_handle(world); /* until then, its kernels may still be writing their witnesses */
    end_async_round(world);
    judge_journal(world);
    return !world->closed;
}

/* The chain cannot be recorded, so all that comes of it is its first mistake. */
static bool refuses_host_buffers(const struct device *device)
{
    struct evgpu_chain *chain = evgpu_chain_new(device->dev);
    struct mix_job job = {0};
    struct evgpu_arg args[] = {EVGPU_IN(evgpu_scratch(chain, EVGPU_BUF_HOST, 0)), EVGPU_VALUE(job)};
    struct evgpu_graph *graph;

    evgpu_launch(chain, evgpu_module_kernel(device->module, "mix1"),
                 &(struct evgpu_grid){.blocks = {1}, .threads = {1}}, args, 2);
    return evgpu_graph_new(chain, &graph) == EVGPU_ENOTSUP;
}

static bool open_device(struct world *world, uint32_t index)
{
    struct device *device = &world->device[index];
    enum backend backend = world->config.backend[index];
    int status = evgpu_device_open(world->gpu, world->episode->device_names[index],
                                   &world->config.device_opts[index], &device->dev);

    if (!succeeded(world, status, "evgpu_device_open()"))
        return false;
    evgpu_device_on_lost(device->dev, on_lost, device);
    if (backend == BACKEND_CUDA && !world->episode->faulty)
        device->event = driver_event_new(world->episode->device_names[index]);
    const char *model = evgpu_device_describe(device->dev);
    device->watchable = backend == BACKEND_CPU || strstr(model, "stand-in") ||
                        strstr(model, "CPU, through Portable Computing Language");
    const char *options = getenv("EVGPU_STANDIN");
    device->has_launch_options =
        strstr(model, "stand-in") && options && strstr(options, "capability=90");
    for (uint32_t i = 0; i < world->config.streams; i++)
        succeeded(world, evgpu_stream_new(device->dev, 0, &device->stream[i]),
                  "evgpu_stream_new()");
    return succeeded(world, evgpu_module_load(device->dev, &mixers_module, &device->module),
                     "evgpu_module_load()");
}

static bool open_handle(struct world *world)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    int status = evgpu_new(&world->config.opts, &world->gpu);
    bool no_trace = status == EVGPU_EINVAL && world->episode->faulty && getenv("EVGPU_TRACE");

    if (no_trace || !succeeded(world, status, "evgpu_new()")) {
        world->closed = true;
        return false;
    }
    succeeded(world, evgpu_on_state(world->gpu, on_state, world), "evgpu_on_state()");
    REQUIRE(world, NULL, epoll_ctl(world->epoll, EPOLL_CTL_ADD, evgpu_fd(world->gpu), &event) == 0,
            "the descriptor cannot be polled");
    for (uint32_t i = 0; i < world->config.devices; i++) {
        if (!open_device(world, i))
            return false;
        if (world->config.backend[i] == BACKEND_CUDA && refuses_host_buffers(&world->device[i]))
            world->config.in_place = false;
    }
    return true;
}

static void drop_everything(struct world *world)
{
    take_back_buffer(world);
    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        drop_buffer(world, slot);
    for (uint32_t i = 0; i < MAX_DEVICES; i++) {
        evgpu_buf_unref(world->device[i].ballast);
        world->device[i].ballast = NULL;
    }
}

static struct evgpu_device_stats stats_of(struct world *world, uint32_t device)
{
    struct evgpu_device_stats stats = {.size = sizeof stats};

    evgpu_device_stats(world->device[device].dev, &stats);
    return stats;
}

/* Each is checked to be zero, and then written. A big one may come back by way of a worker. */
static void reuse_host_memory(struct world *world)
{
    for (uint32_t salt = 0; salt < 4; salt++) {
        struct shape shape = {MEMORY_HOST, .size = world->config.usual_size};
        struct evgpu_buf *buf = NULL;

        succeeded(world, make_buffer(world, &shape, salt, &buf), "evgpu_buf_new()");
        evgpu_buf_unref(buf);
    }
}

static void check_pools_are_empty(struct world *world)
{
    drop_everything(world);
    play(world, 0);
    reuse_host_memory(world);
    for (uint32_t i = 0; i < world->config.devices; i++) {
        struct evgpu_device_stats stats = stats_of(world, i);

        REQUIRE(world, NULL, !stats.device_used && !stats.host_used,
                "%" PRIu64 " device and %" PRIu64 " host bytes never came back", stats.device_used,
                stats.host_used);
    }
}

static void configure(struct world *world)
{
    const struct episode *episode = world->episode;
    struct config *config = &world->config;
    struct rng rng = rng_new(episode->seed, 0);

    generate_config(&rng, config, episode->devices);
    for (uint32_t i = 0; i < episode->devices; i++) {
        const char *name = episode->device_names[i];
        config->backend[i] = strncmp(name, "cuda", 4) == 0     ? BACKEND_CUDA
                             : strncmp(name, "opencl", 6) == 0 ? BACKEND_OPENCL
                                                               : BACKEND_CPU;
    }
    if (episode->big)
        make_big(&rng, config);
    if (episode->wait != NONE)
        config->opts.wait = (uint32_t)episode->wait;
    if (episode->adjust)
        episode->adjust(config);
    for (uint32_t i = 0; i < config->devices; i++)
        generate_device(&rng, config, &config->device_opts[i]);
    world->variable.wanted =
        config->backend[0] == BACKEND_CUDA && one_in(&rng, config->variable_odds);
    if (config->free_early)
        world->free_at = config->rounds * config->actions - below(&rng, config->actions / 2);
}

void run_episode(const struct episode *episode, struct tally *tally)
{
    struct world world = {.episode = episode, .tally = tally, .loop = pthread_self(), .clock = 1};

    configure(&world);
    world.journal = allocate(MAX_ENTRIES * sizeof *world.journal);
    world.reference = reference_new(world.config.max_size);
    world.epoll = epoll_create1(EPOLL_CLOEXEC);

    bool alive = open_handle(&world);
    for (uint32_t round = 0; alive && round < world.config.rounds; round++)
        alive = play_round(&world, round);
    if (alive && episode->seed % 4) /* else the buffers outlive the handle */
        check_pools_are_empty(&world);
    if (!world.closed)
        free_handle(&world);
    any_device_lost(&world);
    for (const struct device *at = world.device; at < world.device + MAX_DEVICES; at++) {
        REQUIRE(&world, NULL, at->lost_notices == at->lost && (episode->faulty || !at->lost),
                "a device was lost, with %u notices", at->lost_notices);
        tally->devices_lost += at->lost;
        if (at->event)
            driver_event_free(episode->device_names[at - world.device], at->event);
    }
    drop_everything(&world);
    close_loans(&world);

    close(world.epoll);
    reference_free(world.reference);
    free(world.journal);
    tally->episodes++;
}
