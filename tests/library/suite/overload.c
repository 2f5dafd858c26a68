/* More work than can end in time. A test teaches the library that a step is slow by holding it at a
 * gate. Nothing here has to be quick. The batcher's basic rules are in batcher.c. */
#include <evgpu/batch.h>

#include "common.h"
#include "standin/standin.h"

#define ITEM(...) (&(struct evgpu_item_opts){.size = sizeof(struct evgpu_item_opts), __VA_ARGS__})

/* SLOW_STEPS slow steps take twice as long as TIMEOUT_US. */
enum { SLOW_US = 20000, SLOW_STEPS = 1000, TIMEOUT_US = 10000000, FORGOTTEN_US = 1000000 };

typedef struct evgpu_chain *step_fn(struct evgpu_chain *chain, struct gate *gate);

static uint64_t taught_at;

static void end_slowly(struct gate *gate)
{
    reach(gate);
    taught_at = now_us();
    RUN_UNTIL(now_us() - taught_at >= SLOW_US);
    gate_open(gate);
    drain();
}

static void teach(step_fn *step)
{
    for (int round = 0; round < 3; round++) {
        struct gate *gate = gate_new();

        submit(step(chain_new(), gate));
        end_slowly(gate);
    }
}

static void needs_what_was_taught(void)
{
    skip_unless(now_us() - taught_at < FORGOTTEN_US, "the machine stalled");
}

static struct outcome *submit_within(struct evgpu_chain *chain, uint64_t microseconds)
{
    struct outcome *outcome = submit(chain);

    gives(evgpu_set_timeout(gpu, outcome->id, microseconds), 0);
    return outcome;
}

/* Adds more slow steps than there is time for, and submits the chain. */
static struct outcome *submit_hopeless(struct evgpu_chain *chain, step_fn *step, struct gate *gate)
{
    for (int i = 0; i < SLOW_STEPS; i++)
        step(chain, gate);
    return submit_within(chain, TIMEOUT_US);
}

/* ---- Chains in line for one stream, or for one worker ---- */

/* Gives the gate that frees the stream or the worker. */
static struct gate *open_busy(step_fn *step, uint32_t depth)
{
    struct gate *busy = gate_new();

    fixture_open(OPTS(.worker_threads = 1),
                 DEVICE_OPTS(.compute_streams = 1, .stream_depth = depth));
    teach(step);
    submit(step(chain_new(), busy));
    reach(busy);
    return busy;
}

enum twist { NONE, MORE_TIME, NEEDED };

/* Whether a hopeless chain lets a younger one go first. */
static bool is_passed_over(step_fn *step, enum twist twist)
{
    struct gate *busy = open_busy(step, 1), *hopeless = gate_new(), *younger = gate_new();
    struct evgpu_buf *x = host_buf(SMALL);
    struct evgpu_chain *chain = step(chain_new(), hopeless);

    evgpu_fill(chain, x, 0, 0, 0);

    struct outcome *old = submit_hopeless(chain, step, hopeless);

    submit(step(chain_new(), younger));
    if (twist == MORE_TIME)
        gives(evgpu_set_timeout(gpu, old->id, 100 * (uint64_t)TIMEOUT_US), 0);
    if (twist == NEEDED)
        submit(step_copy(chain_new(), host_buf(SMALL), x));
    gate_open(busy);
    RUN_UNTIL(gate_entered(hopeless) || gate_entered(younger));
    needs_what_was_taught();

    bool passed_over = !gate_entered(hopeless);

    /* With nobody else in line it gets its chance. */
    gate_open(younger);
    reach(hopeless);
    cancel(old);
    fixture_close();
    return passed_over;
}

TEST_BARE(overload, a_chain_that_would_be_late_gets_a_stream_only_when_no_other_wants_it)
{
    cr_assert(is_passed_over(step_gate, NONE));
}

TEST_BARE(overload, and_a_worker_likewise)
{
    cr_assert(is_passed_over(step_host_gate, NONE));
}

TEST_BARE(overload, a_chain_keeps_its_turn_if_it_gets_more_time_or_another_waits_for_it)
{
    for (enum twist twist = MORE_TIME; twist <= NEEDED; twist++) {
        cr_assert(!is_passed_over(step_gate, twist));
        cr_assert(!is_passed_over(step_host_gate, twist));
    }
}

TEST_BARE(overload, of_chains_that_would_all_be_late_the_youngest_goes_first)
{
    for (int i = 0; i < 2; i++) {
        step_fn *step = i ? step_gate : step_host_gate;
        struct gate *busy = open_busy(step, 2), *older = gate_new(), *younger = gate_new();

        /* After a timeout, a busy stream takes no chain before its own timeout is known. */
        ends_with(submit_within(step_host_gate(chain_behind(busy), busy), 0), EVGPU_ETIMEDOUT);

        struct outcome *chains[] = {submit_hopeless(chain_new(), step, older),
                                    submit_hopeless(chain_new(), step, younger)};

        settle();
        gate_open(busy);
        RUN_UNTIL(gate_entered(older) || gate_entered(younger));
        needs_what_was_taught();
        cr_assert_eq(gate_entered(older), 0);
        cancel(chains[0]);
        cancel(chains[1]);
        fixture_close();
    }
}

/* A stream that has room would take it inside evgpu_submit(), before its timeout is set. */
TEST_WITH(overload, once_one_has_timed_out_a_busy_stream_takes_none_that_would_be_late_behind_it,
          .compute_streams = 1, .stream_depth = 256)
{
    struct gate *busy = gate_new();
    struct evgpu_chain *backlog = chain_new();

    teach(step_gate);
    for (int i = 0; i < 100; i++)
        step_gate(backlog, busy);

    struct outcome *first = submit(backlog);

    reach(busy);
    gives(evgpu_set_timeout(gpu, first->id, 0), 0);
    ends_with(first, EVGPU_ETIMEDOUT);

    uint64_t running = stats().steps_running;
    struct outcome *late = submit_within(step_empty(chain_new()), 100 * SLOW_US);

    submit_within(step_empty(step_empty(chain_new())), TIMEOUT_US * 10);
    RUN_UNTIL(stats().steps_running >= running + 2);
    settle();
    needs_what_was_taught();
    cr_assert(stats().steps_running == running + 2 && stats().steps_waiting == 1);
    cancel(late);
}

/* It starts in a dispatch, so after its timeout has been set. */
static struct evgpu_chain *upload(size_t size)
{
    return step_copy(step_return(chain_new(), 0), device_buf(size),
                     wrap(EVGPU_BUF_HOST, memory_new(size), size, NULL));
}

TEST(overload, a_copy_whose_chain_would_be_late_lets_a_younger_one_have_the_staging_memory)
{
    struct gate *gate = gate_new();

    skip_unless(target_is_standin(), "needs the stand-in's pause");
    teach(step_gate);
    standin()->set("pause=upload");
    submit(upload(8 * MIB));
    RUN_UNTIL(standin()->count("cuMemcpyHtoDAsync") >= 2);
    settle();

    struct evgpu_chain *chain = upload(16 * MIB);
    struct outcome *uploaded = notify(chain), *hopeless = submit_hopeless(chain, step_gate, gate);
    struct outcome *younger = submit(upload(2 * MIB));

    RUN_UNTIL(stats().steps_running == 3 && stats().steps_waiting == SLOW_STEPS);
    settle();
    needs_what_was_taught();
    standin()->set("pause=none");
    succeeds(uploaded);
    succeeds(younger);
    cr_assert_lt(younger->turn, uploaded->turn);
    cancel(hopeless);
}

/* ---- The batcher ---- */

static struct evgpu_batcher *batcher;
static struct gate *batch_gate;
static struct outcome *first_item; /* of the first batch since this was NULL */
static size_t first_count;

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *arg)
{
    (void)arg;
    if (!first_item) {
        first_item = batch->items[0];
        first_count = batch->count;
    }
    return step_host_gate(chain_new(), batch_gate);
}

static struct outcome *add(uint64_t key, uint64_t microseconds)
{
    struct outcome *item = outcome_once();

    accepted(item, evgpu_batcher_add(batcher, ITEM(.key = key), record, item));
    if (microseconds)
        gives(evgpu_set_timeout(gpu, item->id, microseconds), 0);
    return item;
}

/* Each round's items have a key of their own, if keys is true. */
static void teach_batches(uint32_t items, bool keys)
{
    struct evgpu_batcher_opts opts = {sizeof opts, .slots = 1, .max_items = items};

    gives(evgpu_batcher_new(gpu, &opts, build, NULL, &batcher), 0);
    for (uint64_t round = 0; round < 3; round++) {
        batch_gate = gate_new();
        for (uint32_t i = 0; i < items; i++)
            add(keys ? round : 0, 0);
        end_slowly(batch_gate);
    }
    first_item = NULL;
}

TEST(overload, a_key_that_has_never_run_is_taken_to_be_as_slow_as_the_others)
{
    teach_batches(1, true);
    add(500, SLOW_US);

    struct outcome *patient = add(500, TIMEOUT_US);

    RUN_UNTIL(first_item);
    needs_what_was_taught();
    cr_assert_eq(first_item, patient);
    drain();
}

TEST(overload, one_item_s_timeout_does_not_shrink_the_batches_of_those_that_have_none)
{
    teach_batches(4, false);
    for (int leaves = 0; leaves < 2; leaves++) {
        struct outcome *hurried = add(0, SLOW_US);

        for (int i = 0; i < 4; i++)
            add(0, 0);
        if (leaves)
            cancel(hurried);
        drain();
        cr_assert_eq(first_count, 4);
        first_item = NULL;
    }
}

/* ---- Batches that all their items have left ---- */

static struct evgpu_completion *completion;
static struct outcome *told;
static struct evgpu_buf *result;

static void wait_for_a_peer(struct evgpu_completion *started, void *const *args, void *arg)
{
    (void)args, (void)arg;
    completion = started;
}

static void give_up(int status, void *arg)
{
    record(status, arg);
    evgpu_complete(completion, status);
}

/* Only a batch of key 1 needs the peer. */
static struct evgpu_chain *build_fetch(const struct evgpu_batch *batch, void *arg)
{
    struct evgpu_chain *chain = step_host_gate(chain_new(), batch_gate);

    (void)arg;
    if (batch->key == 1)
        evgpu_call_async(chain, NULL, 0, wait_for_a_peer, give_up, told);
    return step_set(chain, result, 7, NULL);
}

static void start_fetching(struct gate *gate, struct outcome *cancel_heard)
{
    struct evgpu_batcher_opts opts = {sizeof opts, .slots = 1};

    batch_gate = gate;
    told = cancel_heard;
    result = device_buf(SMALL);
    module();
    gives(evgpu_batcher_new(gpu, &opts, build_fetch, NULL, &batcher), 0);
}

TEST(deserted, a_batch_is_cancelled_in_an_async_step_when_its_last_item_leaves)
{
    start_fetching(counter_new(), outcome_once());

    struct outcome *first = add(1, 0), *last = add(1, 0);

    RUN_UNTIL(completion);

    struct outcome *later = add(2, 0);

    cancel(first);
    still_waits(told);
    gives(evgpu_set_timeout(gpu, last->id, 0), 0);
    ends_with(told, EVGPU_ECANCELED);
    succeeds(later);
}

TEST(deserted, a_batch_runs_on_as_far_as_an_async_step_and_does_not_start_that)
{
    start_fetching(gate_new(), outcome_never());

    struct outcome *item = add(1, 0);

    reach(batch_gate);
    cancel(item);
    gate_open(batch_gate);
    drain();
    cr_assert_null(completion);
    gives(evgpu_buf_status(result), EVGPU_EDEPEND);
    succeeds(add(2, 0));
}
