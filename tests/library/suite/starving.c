/* Urgent work is not kept behind less urgent work, and does not keep memory from going back. */
#include <event2/buffer.h>
#include <evgpu/batch.h>
#include <evgpu/libevent.h>

#include "common.h"

#define ITEM(...) (&(struct evgpu_item_opts){.size = sizeof(struct evgpu_item_opts), __VA_ARGS__})

enum { CROWD = 20, CLIENTS = 200, REQUESTS = 10000 };

static struct evgpu_chain *chain_with(int priority)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_chain_set_priority(chain, priority);
    return chain;
}

/* ---- A flood of urgent callbacks, each of which submits the next ---- */

static size_t requests, unreleased, most_unreleased;
static enum { WRAP, FILE_RANGE, SEGMENT, BODIES } body_kind;

static void on_released(int status, void *arg)
{
    (void)status, (void)arg;
    unreleased--;
}

static void on_segment_freed(const void *data, size_t size, void *arg)
{
    (void)data, (void)size;
    on_released(0, arg);
}

static struct evgpu_buf *new_body(void)
{
    static char bytes[16];
    struct evgpu_buf *body = NULL;

    if (body_kind == WRAP) {
        gives(evgpu_buf_wrap(dev, EVGPU_BUF_HOST, bytes, 16, on_released, NULL, &body), 0);
    } else if (body_kind == FILE_RANGE) {
        gives(evgpu_buf_from_fd(dev, 0, 0, 0, 16, on_released, NULL, &body), 0);
    } else {
        struct evbuffer *input = evbuffer_new();

        evbuffer_add_reference(input, bytes, 16, on_segment_freed, NULL);
        gives(evgpu_buf_from_evbuffer(dev, input, 16, &body), 0);
        evbuffer_free(input);
    }
    if (++unreleased > most_unreleased)
        most_unreleased = unreleased;
    return body;
}

/* Its chain ends at once, so urgent callbacks are due all the time. */
static void next_request(int status, void *arg)
{
    if (status || requests++ >= REQUESTS)
        return;

    struct evgpu_chain *chain = chain_with(1);
    struct evgpu_buf *body = new_body();

    evgpu_copy_range(chain, evgpu_scratch(chain, EVGPU_BUF_DEVICE, 0), 0, body, 0, 0);
    evgpu_buf_unref(body);
    cr_assert_gt(evgpu_submit(chain, next_request, arg), 0);
}

static void start_flood(void)
{
    requests = most_unreleased = 0;
    for (int i = 0; i < CLIENTS; i++)
        next_request(0, NULL);
}

TEST(starving, releases_keep_pace_with_a_flood_of_urgent_requests)
{
    for (body_kind = WRAP; body_kind < BODIES; body_kind++) {
        start_flood();
        drain();
        cr_assert(requests > REQUESTS && !unreleased);
        cr_assert_leq(most_unreleased, 3 * CLIENTS);
    }
}

static void comes_during_the_flood(struct outcome *outcome)
{
    (void)outcome;
    cr_assert_lt(requests, REQUESTS / 2);
}

static struct evgpu_chain *build_nothing(const struct evgpu_batch *batch, void *arg)
{
    (void)batch, (void)arg;
    return chain_new();
}

static struct outcome *add(struct evgpu_batcher *batcher, int priority)
{
    struct outcome *item = outcome_once();

    return accepted(item, evgpu_batcher_add(batcher, ITEM(.priority = priority), record, item));
}

TEST(starving, ordinary_callbacks_and_batches_get_a_turn_in_it)
{
    struct evgpu_batcher *batcher;

    gives(evgpu_batcher_new(gpu, NULL, build_nothing, NULL, &batcher), 0);
    start_flood();
    submit(chain_new())->then = comes_during_the_flood;
    when_room(1, 1)->then = comes_during_the_flood;
    add(batcher, 0)->then = comes_during_the_flood;
    drain();
}

/* ---- One stream, or one worker, that a crowd is in line for ---- */

typedef struct evgpu_chain *step_fn(struct evgpu_chain *chain, struct gate *gate);

static step_fn *step;
static struct gate *crowd, *background;

static struct gate *open_occupied(step_fn *kind)
{
    struct gate *busy = gate_new();

    step = kind;
    crowd = gate_new();
    background = gate_new();
    fixture_open(OPTS(.worker_threads = 1), DEVICE_OPTS(.compute_streams = 1, .stream_depth = 1));
    submit(step(chain_new(), busy));
    reach(busy);
    for (int i = 0; i < CROWD; i++)
        submit(step(chain_new(), crowd));
    return busy;
}

static bool background_goes_first(struct gate *busy)
{
    settle();
    gate_open(busy);
    RUN_UNTIL(gate_entered(background) || gate_entered(crowd));

    bool first = gate_entered(background);

    fixture_close();
    return first;
}

static struct evgpu_chain *build_step(const struct evgpu_batch *batch, void *built)
{
    (void)batch;
    *(bool *)built = true;
    return step(chain_new(), background);
}

TEST_BARE(lending, goes_from_an_item_that_waits_for_a_slot_to_the_batch_that_has_it)
{
    for (int i = 0; i < 4; i++) {
        struct gate *busy = open_occupied(i % 2 ? step_gate : step_host_gate);
        struct evgpu_batcher_opts opts = {sizeof opts, .slots = 1};
        struct evgpu_batcher *batcher;
        bool built = false, urgent = i / 2;

        gives(evgpu_batcher_new(gpu, &opts, build_step, &built, &batcher), 0);
        add(batcher, -1);
        RUN_UNTIL(built);
        add(batcher, urgent ? 100 : -1);
        if (urgent && step == step_gate)
            reach(background); /* on the urgent stream */
        cr_assert_eq(background_goes_first(busy), urgent);
    }
}

TEST_BARE(lending, does_not_go_from_an_empty_chain_that_only_watches_for_a_hang)
{
    for (int i = 0; i < 2; i++) {
        struct gate *gate = gate_new();

        fixture_open(OPTS(.worker_threads = 1),
                     DEVICE_OPTS(.compute_streams = 1, .stream_depth = 1));
        step = i ? step_gate : step_host_gate;
        crowd = gate_new();
        background = gate_new();

        /* The oldest chain is in the background, and has a step to come. */
        struct evgpu_chain *oldest = step(chain_with(-50), gate), *probe = chain_new();

        submit(step(oldest, background));
        reach(gate);
        submit(step(chain_new(), crowd));
        evgpu_chain_set_flags(probe, EVGPU_CHAIN_AFTER_ALL);
        submit(probe);
        gate_open(gate);
        reach(crowd);
        cr_assert_eq(gate_entered(background), 0);
        fixture_close();
    }
}

/* They all wait for one write, in the order of their submission. */
TEST_WITH(turns, readers_that_a_write_wakes_together_go_by_rank, .stream_depth = 1)
{
    for (int most_urgent = 0; most_urgent < 300; most_urgent += 299) {
        struct gate *gate = gate_new(), *first = gate_new(), *others = gate_new();
        struct evgpu_buf *weights = device_buf(SMALL);

        submit(step_hold(chain_behind(gate), EVGPU_OUT(weights), NULL));
        for (int i = 0; i < 300; i++) {
            struct evgpu_chain *chain = chain_on(0);

            evgpu_chain_set_priority(chain, i == most_urgent ? 100 : 1);
            submit(step_hold(chain, EVGPU_IN(weights), i == most_urgent ? first : others));
        }
        gate_open(gate);
        RUN_UNTIL(gate_entered(first) || gate_entered(others));
        cr_assert_eq(gate_entered(others), 0);
        gate_open(first);
        gate_open(others);
        drain();
    }
}

/* ---- Discards that wait in a long line ---- */

/* Gives the bytes in use while so many chains wait to refill each of the buffers. */
static uint64_t used_by_refills(size_t count, size_t size)
{
    struct evgpu_buf *frames[8], *input = host_words(size, 7);
    struct gate *gate = gate_new();

    for (size_t i = 0; i < count; i++)
        frames[i] = device_buf(size);
    for (size_t i = 0; i < 40 * count; i++) {
        struct evgpu_chain *chain = chain_behind(gate);

        evgpu_discard(chain, frames[i % count]);
        submit(step_copy(chain, frames[i % count], input));
    }

    uint64_t used = stats().device_used;

    gate_open(gate);
    drain();
    cr_assert(!stats().chains_failed && stats().device_used == count * size);
    for (size_t i = 0; i < count; i++) {
        holds(frames[i], 7);
        drop(frames[i]);
    }
    return used;
}

TEST_WITH(starving, discards_leave_most_of_the_pool_to_others, .device_limit = 16 * MIB,
          .device_reserve = 16 * MIB)
{
    const size_t size = 512 * KIB;

    cr_assert_eq(used_by_refills(1, size), 4 * size);
    cr_assert_eq(used_by_refills(8, size), 8 * size + 4 * MIB);
}
