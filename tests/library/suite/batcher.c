/* The batcher: which items share a batch and in what order, how each ends, and overload. */
#include <evgpu/batch.h>
#include <string.h>

#include "common.h"
#include "standin/standin.h"

#define BATCHER_OPTS(...) \
    (&(struct evgpu_batcher_opts){.size = sizeof(struct evgpu_batcher_opts), __VA_ARGS__})
#define ITEM(...) (&(struct evgpu_item_opts){.size = sizeof(struct evgpu_item_opts), __VA_ARGS__})

enum { MAX_BATCHES = 64, MAX_SEEN = 8 };

/* What build was given. Each item's arg is its outcome. */
static struct seen {
    struct evgpu_batch batch;
    struct outcome *items[MAX_SEEN];
} seen[MAX_BATCHES];
static size_t built;
static struct evgpu_batcher *batcher;
static struct gate *gate; /* each batch waits at it, if there is one */
static struct evgpu_chain *(*make)(const struct evgpu_batch *batch);

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *arg)
{
    struct seen *entry = &seen[built++ % MAX_BATCHES];

    cr_assert_eq(arg, &batcher);
    entry->batch = *batch;
    memcpy(entry->items, batch->items,
           (batch->count < MAX_SEEN ? batch->count : MAX_SEEN) * sizeof(void *));
    if (make)
        return make(batch);
    return gate ? step_host_gate(chain_new(), gate) : step_empty(chain_new());
}

static void start(const struct evgpu_batcher_opts *opts)
{
    module();
    gives(evgpu_batcher_new(gpu, opts, build, &batcher, &batcher), 0);
}

static struct outcome *add(const struct evgpu_item_opts *opts)
{
    struct outcome *outcome = outcome_once();

    return accepted(outcome, evgpu_batcher_add(batcher, opts, record, outcome));
}

static struct outcome *add_within(const struct evgpu_item_opts *opts, uint64_t microseconds)
{
    struct outcome *outcome = add(opts);

    gives(evgpu_set_timeout(gpu, outcome->id, microseconds), 0);
    return outcome;
}

static struct evgpu_batcher_stats batcher_stats(void)
{
    struct evgpu_batcher_stats stats = {.size = sizeof stats};

    gives(evgpu_batcher_stats(batcher, &stats), 0);
    return stats;
}

#define batch_was(number, ...)                                                                   \
    do {                                                                                         \
        struct outcome *wanted[] = {__VA_ARGS__};                                                \
        cr_assert_eq(seen[number].batch.count, COUNT(wanted), "batch %d has %zu", (int)(number), \
                     seen[number].batch.count);                                                  \
        cr_assert(!memcmp(seen[number].items, wanted, sizeof wanted), "other items");            \
    } while (0)

TEST(batcher, an_idle_one_answers_at_once_and_batches_grow_while_the_slots_are_busy)
{
    gate = gate_new();
    start(NULL);

    struct outcome *a = add(NULL);

    cr_assert_eq(built, 0, "build ran inside the call");
    reach(gate);

    struct outcome *b = add(NULL);

    RUN_UNTIL(built == 2);

    struct outcome *c = add(NULL), *d = add(NULL);

    still_waits(c);
    cr_assert(batcher_stats().items_queued == 2 && batcher_stats().slots_busy == 2);
    gate_open(gate);
    drain();
    batch_was(0, a);
    batch_was(1, b);
    batch_was(2, c, d);
    cr_assert(seen[0].batch.slot == 0 && seen[1].batch.slot == 1 && seen[2].batch.slot < 2);
    cr_assert(!a->status && !b->status && !c->status && !d->status);

    struct evgpu_batcher_stats after = batcher_stats();

    cr_assert(after.items_added == 4 && after.items_batched == 4 && after.batches == 3);
    cr_assert(after.queue_nanoseconds > 0 && !after.slots_busy && !after.items_queued);
}

TEST(batcher, takes_the_first_item_s_key_in_order_until_one_does_not_fit)
{
    start(BATCHER_OPTS(.slots = 1, .max_items = 3, .max_cost = 10));

    struct outcome *a = add(ITEM(.key = UINT64_MAX, .cost = 4)), *b = add(ITEM(.key = 0));
    struct outcome *c = add(ITEM(.key = UINT64_MAX, .cost = 7)), *d = add(ITEM(.key = UINT64_MAX));
    struct outcome *e = add(NULL), *f = add(NULL), *urgent = add(ITEM(.priority = 1));
    struct outcome *idle = add(ITEM(.key = 5, .priority = -1));

    drain();
    batch_was(0, urgent, b, e);
    batch_was(1, a);
    batch_was(2, c, d);
    batch_was(3, f);
    batch_was(4, idle);
    cr_assert(seen[2].batch.key == UINT64_MAX && seen[2].batch.cost == 8);
}

TEST(batcher, with_a_delay_a_key_is_due_at_a_limit_or_at_that_age)
{
    start(BATCHER_OPTS(.max_items = 2, .max_cost = 10, .delay_us = UINT64_MAX));

    struct outcome *alone = add(ITEM(.key = 1)), *a = add(ITEM(.key = 2)), *b = add(ITEM(.key = 2));

    succeeds(b);
    batch_was(0, a, b);
    succeeds(add(ITEM(.key = 3, .cost = 10)));
    still_waits(alone);
    evgpu_batcher_free(batcher);
    ends_with(alone, EVGPU_ECANCELED);

    start(BATCHER_OPTS(.delay_us = 5000));

    uint64_t began = now_us();

    succeeds(add(NULL));
    cr_assert_geq(now_us() - began, 5000);
    succeeds(add(NULL));
}

static void add_again(struct outcome *outcome)
{
    (void)outcome;
    if (built < 3)
        add(NULL)->then = add_again;
}

TEST_BARE(batcher, items_that_add_themselves_again_stay_together)
{
    fixture_open(OPTS(.dispatch_us = 1), NULL);
    start(NULL);
    for (int i = 0; i < 20; i++)
        add(NULL)->then = add_again;
    drain();
    cr_assert(built == 3 && seen[1].batch.count == 20 && seen[2].batch.count == 20);
}

/* The newcomer's callback comes between the end of their batch and theirs. */
TEST_BARE(batcher, a_newcomer_waits_for_the_callbacks_of_a_batch_that_has_ended)
{
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), NULL);
    gate = gate_new();
    start(NULL);
    for (int i = 0; i < 20; i++)
        add(NULL)->then = add_again;
    reach(gate);
    settle();
    gate_open(gate);
    WAIT_UNTIL(readable(evgpu_fd(gpu), 0));
    submit(chain_new())->then = add_again;
    drain();
    cr_assert_eq(seen[1].batch.count, 21);
}

static struct evgpu_buf *results;
static struct outcome *released;

static struct evgpu_chain *with_results(const struct evgpu_batch *batch)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);

    cr_assert(!released || released->calls, "the slot was given out before its release");
    results = evgpu_scratch(chain, EVGPU_BUF_HOST, SMALL);
    step_copy(step_set(chain, x, (uint32_t)batch->count, NULL), results, x);
    released = on_release(chain);
    return chain;
}

static void read_result(struct outcome *outcome)
{
    (void)outcome;
    cr_assert(stats().host_used == SMALL && !released->calls);
    holds(results, 3);
}

TEST(batcher, the_chain_s_scratch_lasts_until_the_last_item_s_done_and_the_slot_longer)
{
    make = with_results;
    start(BATCHER_OPTS(.slots = 1, .max_items = 3));
    for (int i = 0; i < 6; i++)
        add(NULL)->then = read_result;
    drain();
    cr_assert(built == 2 && stats().host_used == 0);
}

static struct evgpu_chain *cancelling_the_first(const struct evgpu_batch *batch)
{
    cancel(batch->items[0]);
    return step_set(step_host_gate(chain_new(), gate), results, 7, NULL);
}

TEST(batcher, an_item_leaves_at_once_from_anywhere_and_its_batch_runs_on)
{
    results = device_buf(SMALL);
    gate = gate_new();
    make = cancelling_the_first;
    start(BATCHER_OPTS(.slots = 1, .max_items = 3));

    struct outcome *in_build = add(NULL), *cancelled = add(NULL), *timed_out = add(NULL);
    struct outcome *waiting = add(NULL);

    ends_with(in_build, EVGPU_ECANCELED);
    reach(gate);
    cancel(cancelled);
    cancel(waiting);
    gives(evgpu_set_timeout(gpu, timed_out->id, 0), 0);
    ends_with(cancelled, EVGPU_ECANCELED);
    ends_with(waiting, EVGPU_ECANCELED);
    ends_with(timed_out, EVGPU_ETIMEDOUT);
    cr_assert_eq(batcher_stats().slots_busy, 1);
    gate_open(gate);
    drain();
    cr_assert_eq(built, 1);
    holds(results, 7);
}

static struct evgpu_chain *by_key(const struct evgpu_batch *batch)
{
    if (batch->key == 0)
        return NULL;
    if (batch->key == 1)
        return step_copy(chain_new(), NULL, NULL);
    return batch->key == 2 ? step_return(chain_new(), OWN_ERROR)
                           : step_host_gate(chain_new(), gate);
}

TEST_BARE(batcher, a_timeout_spares_an_item_whose_batch_ended_before_the_loop_looked)
{
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), NULL);
    gate = gate_new();
    start(NULL);

    struct outcome *item = add(NULL);

    reach(gate);
    settle();
    gate_open(gate);
    WAIT_UNTIL(readable(evgpu_fd(gpu), 0));
    gives(evgpu_set_timeout(gpu, item->id, 1), 0);
    readable(-1, 20); /* too short a time for the alarm could only hide a fault */
    succeeds(item);
}

static struct evgpu_chain *without_steps(const struct evgpu_batch *batch)
{
    (void)batch;
    return chain_new();
}

TEST(batcher, a_flood_of_items_that_leave_holds_up_no_batch_and_counts_as_queued)
{
    struct outcome *items[500];

    start(BATCHER_OPTS(.max_queued = COUNT(items)));
    make = without_steps;
    for (size_t i = 0; i < COUNT(items); i++)
        items[i] = add(NULL);
    for (size_t i = 0; i < COUNT(items); i++)
        cancel(items[i]);

    struct outcome *newcomer = add(NULL);

    for (int i = 1; i < 16; i++)
        add(NULL);
    fails(evgpu_batcher_add(batcher, NULL, record, outcome_never()), EVGPU_EAGAIN, "max_queued");
    drain();
    cr_assert(!newcomer->status && newcomer->turn < items[200]->turn);
}

TEST(batcher, an_item_needs_no_done)
{
    start(NULL);
    cr_assert_gt(evgpu_batcher_add(batcher, NULL, NULL, NULL), 0);
    drain();
    cr_assert(built == 1 && batcher_stats().items_batched == 1);
}

TEST(batcher, items_get_their_chain_s_failure_or_refusal_with_its_sentence)
{
    make = by_key;
    start(NULL);

    struct outcome *none = add(NULL), *bad = add(ITEM(.key = 1)), *bad_too = add(ITEM(.key = 1));
    struct outcome *failing = add(ITEM(.key = 2));

    ends_with(none, EVGPU_ENOMEM);
    ends_with(bad, EVGPU_EINVAL);
    ends_with(bad_too, EVGPU_EINVAL);
    ends_with(failing, OWN_ERROR);
    mentions(none->sentence, "no chain");
    mentions(bad_too->sentence, "NULL buffer");
    mentions(failing->sentence, "returned 42");
}

TEST_WITH(batcher, after_eagain_the_next_batch_waits_for_the_one_in_flight, .max_chains = 1)
{
    gate = gate_new();
    make = by_key;
    start(BATCHER_OPTS(.max_items = 1));

    struct outcome *first = add(ITEM(.key = 3)), *second = add(ITEM(.key = 3));
    struct outcome *third = add(ITEM(.key = 3));

    ends_with(second, EVGPU_EAGAIN);
    still_waits(third);
    gate_open(gate);
    succeeds(first);
    succeeds(third);
}

static void find_it_closed(struct outcome *outcome)
{
    (void)outcome;
    fails(evgpu_batcher_add(batcher, NULL, record, outcome_never()), EVGPU_ECLOSED, "freed");
}

TEST(batcher, freeing_cancels_those_that_wait_and_lets_batches_finish)
{
    gate = gate_new();
    start(BATCHER_OPTS(.slots = 1, .max_items = 1));

    struct outcome *running = add(NULL), *waiting = add(ITEM(.key = 9));

    running->then = waiting->then = find_it_closed;
    reach(gate);
    evgpu_batcher_free(batcher);
    ends_with(waiting, EVGPU_ECANCELED);
    gate_open(gate);
    succeeds(running);
    cr_assert_eq(built, 1);
}

TEST(batcher, freeing_the_handle_ends_every_item)
{
    start(BATCHER_OPTS(.slots = 1, .max_items = 1));

    struct outcome *running = add(NULL), *waiting = add(NULL), *last = add(NULL);

    RUN_UNTIL(built > 0);
    free_handle();
    cr_assert(running->calls == 1 && waiting->calls == 1 && last->calls == 1);
}

TEST(batcher, refuses_what_is_past_a_limit_and_names_it)
{
    struct evgpu_batcher *other;

    fails(evgpu_batcher_new(gpu, BATCHER_OPTS(.slots = 1025), build, NULL, &other), EVGPU_EINVAL,
          "1024");
    fails(evgpu_batcher_new(gpu, BATCHER_OPTS(.max_items = 65537), build, NULL, &other),
          EVGPU_EINVAL, "65536");
    fails(evgpu_batcher_new(gpu, NULL, NULL, NULL, &other), EVGPU_EINVAL, "build");
    cr_assert_null(other);
    evgpu_batcher_free(NULL);
    gives(evgpu_batcher_add(NULL, NULL, record, outcome_never()), EVGPU_EINVAL);
    start(BATCHER_OPTS(.max_queued = 1, .max_cost = 5));
    fails(evgpu_batcher_add(batcher, ITEM(.cost = 6), record, outcome_never()), EVGPU_EINVAL,
          "max_cost");
    fails(evgpu_batcher_add(batcher, ITEM(.priority = 101), record, outcome_never()), EVGPU_EINVAL,
          "priority");
    add(NULL);
    fails(evgpu_batcher_add(batcher, NULL, record, outcome_never()), EVGPU_EAGAIN, "max_queued");
    cr_assert_eq(batcher_stats().items_refused, 3);
}

/* ---- Overload. A slow batch is held at a gate for SLOW_US; nothing here has to be quick. ---- */

enum { SLOW_US = 150000 };

static void run_slow_round(uint64_t key, int batches)
{
    size_t before = built;

    gate = gate_new();
    for (int i = 0; i < batches; i++)
        add(ITEM(.key = key));
    RUN_UNTIL(built == before + (size_t)batches);

    uint64_t began = now_us();

    RUN_UNTIL(now_us() - began >= SLOW_US);
    gate_open(gate);
    drain();
    gate = NULL;
}

/* Adds a hurried item and then a patient one, and says whether the second was built first. */
static bool is_passed_over(uint64_t key)
{
    for (;;) {
        size_t before = built;
        uint64_t began = now_us();
        struct outcome *hurried = add_within(ITEM(.key = key), SLOW_US),
                       *patient = add(ITEM(.key = 99));

        RUN_UNTIL(built > before);

        bool had_time = now_us() - began < SLOW_US / 2;

        drain();
        cr_assert_eq(patient->status, 0);
        if (had_time)
            return seen[before % MAX_BATCHES].items[0] != hurried;
    }
}

TEST(overload, an_item_that_would_be_late_is_passed_over_by_its_key_s_own_times)
{
    start(BATCHER_OPTS(.slots = 1));
    run_slow_round(1, 1);
    run_slow_round(1, 1);
    cr_assert(!is_passed_over(2));
    cr_assert(is_passed_over(1));
}

TEST(overload, a_late_item_runs_once_no_other_waits_or_when_it_gets_more_time)
{
    start(BATCHER_OPTS(.slots = 1));
    run_slow_round(1, 1);
    run_slow_round(1, 1);
    gate = gate_new();

    struct outcome *late = add_within(ITEM(.key = 1), SLOW_US), *first = add(ITEM(.key = 2));
    struct outcome *second = add(ITEM(.key = 3));

    RUN_UNTIL(built == 3);
    batch_was(2, first);
    skip_unless(evgpu_set_timeout(gpu, late->id, UINT64_MAX) == 0, "the machine stalled");
    gate_open(gate);
    drain();
    batch_was(3, late);
    batch_was(4, second);

    struct outcome *alone = add_within(ITEM(.key = 1), SLOW_US);

    drain();
    cr_assert(built == 6 && seen[5].items[0] == alone);
}

TEST(overload, a_key_keeps_the_turn_of_an_item_that_it_passed_over)
{
    start(BATCHER_OPTS(.slots = 1));
    run_slow_round(1, 1);
    run_slow_round(1, 1);
    add_within(ITEM(.key = 1), SLOW_US);

    uint64_t began = now_us();
    struct outcome *other = add(ITEM(.key = 2)), *younger = add(ITEM(.key = 1));

    RUN_UNTIL(built > 2);
    skip_unless(now_us() - began < SLOW_US / 2, "the machine stalled");
    drain();
    cr_assert_lt(younger->turn, other->turn);
}

TEST(overload, a_batch_that_would_outlast_every_timeout_is_made_smaller)
{
    start(BATCHER_OPTS(.slots = 1, .max_items = 4));
    for (int round = 0; round < 2; round++) {
        gate = gate_new();
        for (int i = 0; i < 4; i++)
            add(NULL);
        reach(gate);

        uint64_t began = now_us();

        RUN_UNTIL(now_us() - began >= SLOW_US);
        gate_open(gate);
        drain();
    }

    uint64_t began = now_us();

    for (int i = 0; i < 4; i++)
        add_within(NULL, SLOW_US);
    RUN_UNTIL(built > 2 || !evgpu_pending(gpu));
    skip_unless(now_us() - began < SLOW_US / 2, "the machine stalled");
    cr_assert_lt(seen[2].batch.count, 4);
    drain();
}

TEST(overload, one_stall_of_every_slot_is_not_held_against_a_key)
{
    start(BATCHER_OPTS(.slots = 2, .max_items = 1));
    run_slow_round(1, 2);
    cr_assert(!is_passed_over(1));
}

static struct evgpu_device *devices[2];

static struct evgpu_chain *on_the_slot_s_device(const struct evgpu_batch *batch)
{
    dev = devices[batch->slot];
    return step_gate(chain_new(), gate);
}

TEST_BARE(batcher, slots_may_be_on_two_gpus)
{
    skip_unless(target_is_standin(), "needs the stand-in's two GPUs");
    standin()->set("gpus=2");
    fixture_open(NULL, NULL);
    devices[0] = dev;
    module();
    dev = devices[1] = open_device("cuda:1", NULL);
    gate = gate_new();
    make = on_the_slot_s_device;
    start(BATCHER_OPTS(.max_items = 1));

    struct outcome *a = add(NULL), *b = add(NULL);

    RUN_UNTIL(gate_entered(gate) == 2);
    gate_open(gate);
    succeeds(a);
    succeeds(b);
    for (size_t i = 0; i < COUNT(devices); i++) {
        dev = devices[i];
        cr_assert_eq(stats().launches, 1);
    }
}
