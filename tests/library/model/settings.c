/* Turns a seed into an episode's settings and its buffers' shapes. Nothing here calls the
 * library. */
#include "program.h"

void generate_device(struct rng *rng, const struct config *config, struct evgpu_device_opts *opts)
{
    *opts = (struct evgpu_device_opts){.size = sizeof *opts};
    opts->compute_streams = PICK(rng, 0, 1, 2, 3);
    opts->stream_depth = PICK(rng, 0, 0, 1, 2, 5);
    opts->max_chains = PICK(rng, 0, 0, 0, 4, 24);
    opts->device_reserve = one_in(rng, 2) ? EVGPU_NO_RESERVE : 1 << 20;
    opts->host_reserve = one_in(rng, 2) ? EVGPU_NO_RESERVE : 1 << 20;
    if (config->tight) {
        /* Every slot, each graph's scratch, one buffer lent to an evbuffer and one more: room
         * always comes in the end. */
        uint32_t buffers = config->shared + (config->graph_odds ? MAX_GRAPHS : 0) + 2;
        uint64_t grains = (config->max_size + RANGE_ALIGNMENT - 1) / RANGE_ALIGNMENT;
        opts->device_limit = opts->host_limit = buffers * grains * RANGE_ALIGNMENT;
        opts->device_reserve = one_in(rng, 2) ? EVGPU_NO_RESERVE : opts->device_limit;
        opts->host_reserve = one_in(rng, 2) ? EVGPU_NO_RESERVE : opts->host_limit;
    }
}

/* The sizes lie on both sides of those at which a copy is staged in another way or cut up. */
void make_big(struct rng *rng, struct config *config)
{
    config->big = true;
    config->max_size = PICK(rng, 60000, 90000, 400000, 2500000, 7000000, 7000000, 22000000);
    config->usual_size = config->max_size - below(rng, config->max_size / 4);
    config->shared = 2 + below(rng, 3);
    config->rounds = 1;
    config->actions = config->max_size < 1000000 ? 24 : 12;
    config->window = PICK(rng, 2, 8, 400);
    config->max_steps = PICK(rng, 1, 2, 4);
    config->cancel_odds = PICK(rng, 0, 3, 3, 8);
    config->borrow_odds = PICK(rng, 0, 2, 2);
    config->item_odds = 0;
}

void generate_config(struct rng *rng, struct config *config, uint32_t devices)
{
    *config = (struct config){.opts = {.size = sizeof config->opts}};
    config->opts.wait = PICK(rng, EVGPU_WAIT_ADAPTIVE, EVGPU_WAIT_SLEEP, EVGPU_WAIT_SPIN);
    config->opts.dispatch_us = PICK(rng, 0, 0, 1, 5000);
    config->opts.worker_threads = PICK(rng, 0, 1, 3);
    config->devices = one_in(rng, 3) ? 1 : devices;
    config->shared = 2 + below(rng, MAX_SHARED - 1);
    config->streams = below(rng, MAX_STREAMS + 1);
    config->max_size = PICK(rng, 16, 64, 256, 700);
    config->rounds = 1 + below(rng, 6);
    config->actions = PICK(rng, 8, 40, 200, 400);
    config->window = PICK(rng, 2, 8, 32, 400);
    config->max_steps = PICK(rng, 1, 2, 3, 4, 6, 10);
    config->cancel_odds = PICK(rng, 0, 4, 12, 50);
    config->fail_odds = PICK(rng, 0, 6, 40);
    config->report_odds = PICK(rng, 0, 2, 8);
    config->host_odds = PICK(rng, 0, 3, 8, 20);
    config->barrier_odds = PICK(rng, 0, 0, 5, 40);
    config->dawdle_odds = PICK(rng, 0, 20, 200);
    config->scratch_odds = PICK(rng, 0, 2, 8);
    config->discard_odds = PICK(rng, 0, 5, 25);
    config->borrow_odds = PICK(rng, 0, 2, 5);
    config->nested_odds = PICK(rng, 0, 1, 4);
    config->chore_odds = PICK(rng, 0, 3, 12);
    config->tight = one_in(rng, 3);
    config->free_early = one_in(rng, 3);
    config->priority_odds = PICK(rng, 0, 2, 8);
    config->file_odds = PICK(rng, 0, 0, 4);
    config->list_odds = PICK(rng, 0, 2, 6);
    config->part_odds = PICK(rng, 0, 0, 1, 3);
    config->share_odds = PICK(rng, 0, 0, 3);
    config->async_odds = PICK(rng, 0, 0, 5, 30);
    config->variable_odds = PICK(rng, 0, 0, 2);
    config->graph_odds = PICK(rng, 0, 0, 2, 6);
    config->item_odds = PICK(rng, 0, 0, 0, 2, 6);
    config->uncleared_odds = PICK(rng, 0, 2, 8);
    config->overlap_odds = PICK(rng, 0, 0, 1, 3);
    config->group_odds = PICK(rng, 0, 1, 1, 3);
    config->enqueue_odds = PICK(rng, 0, 4, 20);
    config->keep_odds = PICK(rng, 0, 2, 6);
    config->pause_odds = PICK(rng, 0, 2, 6);
    config->patient = one_in(rng, 2);
    config->labels = one_in(rng, 3);
    config->in_place = one_in(rng, 2);
    config->usual_size = 1 + below(rng, config->max_size);
    if (one_in(rng, 100))
        make_big(rng, config);
}

struct shape generate_shape(struct rng *rng, const struct config *config)
{
    struct shape shape = {.device = below(rng, config->devices), .size = config->usual_size};

    if (one_in(rng, 2))
        shape.size = one_in(rng, 6) ? 0 : below(rng, config->max_size + 1);
    shape.memory = one_in(rng, 3) ? MEMORY_HOST : MEMORY_DEVICE;
    if (one_in(rng, config->borrow_odds))
        shape.memory = PICK(rng, MEMORY_DEVICE_WRAPPED, MEMORY_PAGEABLE, MEMORY_PAGEABLE,
                            MEMORY_PINNED, MEMORY_READONLY, MEMORY_EVBUFFER);
    if (one_in(rng, config->share_odds))
        shape.memory = shape.size && one_in(rng, 8) ? MEMORY_IMPORTED : MEMORY_SHAREABLE;
    if (one_in(rng, config->file_odds))
        shape.memory = PICK(rng, MEMORY_FILE, MEMORY_FILE, MEMORY_FILE_READONLY);
    if (shape.memory == MEMORY_FILE_READONLY && one_in(rng, 3))
        shape.missing = below(rng, shape.size + 1);
    if (config->backend[shape.device] == BACKEND_OPENCL) {
        if (shape.memory == MEMORY_DEVICE_WRAPPED || shape.memory == MEMORY_IMPORTED)
            shape.memory = MEMORY_DEVICE;
        if (shape.memory == MEMORY_PINNED)
            shape.memory = MEMORY_PAGEABLE;
    }
    shape.frozen = shape.memory == MEMORY_IMPORTED;
    shape.blank = on_device(&shape) ? !shape.frozen : from_pool(&shape) && one_in(rng, 2);
    shape.uncleared = from_pool(&shape) && one_in(rng, config->uncleared_odds);
    return shape;
}
