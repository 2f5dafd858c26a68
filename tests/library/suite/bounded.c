/* A dispatch does a bounded amount of work, whatever has become due. With a time limit that is
 * always over, each is a single turn, so the statistics show its size. */
#include "common.h"

#include <evgpu/batch.h>

enum { MANY = 5000, TURN_LIMIT = 1000 };

static struct tally tally;

static void open_hurried(void)
{
    fixture_open(OPTS(.dispatch_us = 1), NULL);
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

static void drain_in_small_turns(void)
{
    for (uint64_t began = now_us(); evgpu_pending(gpu) || readable(evgpu_fd(gpu), 0);) {
        struct evgpu_device_stats before = stats();
        size_t calls = tally.calls;

        hang_guard(began, "the handle is idle", __FILE__, __LINE__);
        turn();

        struct evgpu_device_stats after = stats();

        cr_assert_leq(distance(before.steps_waiting, after.steps_waiting), TURN_LIMIT);
        cr_assert_leq(distance(before.steps_running, after.steps_running), TURN_LIMIT);
        cr_assert_leq(distance(before.chains_held, after.chains_held), TURN_LIMIT);
        cr_assert_leq(distance(before.room_waiters, after.room_waiters), TURN_LIMIT);
        cr_assert_leq(distance(before.host_used, after.host_used) / 256, TURN_LIMIT);
        cr_assert_leq(tally.calls - calls, TURN_LIMIT);
    }
}

TEST_BARE(bounded, when_a_barrier_is_lifted)
{
    struct gate *gate = gate_new();

    open_hurried();

    struct evgpu_chain *barrier = step_host_gate(chain_new(), gate);

    evgpu_chain_set_flags(barrier, EVGPU_CHAIN_BEFORE_ALL);
    submit(barrier);
    for (int i = 0; i < MANY; i++)
        submit_counted(chain_new(), &tally);
    gate_open(gate);
    drain_in_small_turns();
    cr_assert(tally.calls == MANY && !tally.failures);
}

TEST_BARE(bounded, when_offloads_ended_while_the_loop_was_away_and_none_of_them_times_out)
{
    struct gate *passed = counter_new(), *last = gate_new();

    fixture_open(OPTS(.dispatch_us = 1, .worker_threads = 1), NULL);

    evgpu_id *ids = memory_new(MANY * sizeof *ids);

    for (int i = 0; i < MANY; i++)
        ids[i] = submit_counted(step_host_gate(chain_new(), passed), &tally);
    submit(step_host_gate(chain_new(), last));
    WAIT_UNTIL(gate_entered(last));
    for (int i = MANY; i--;)
        gives(evgpu_set_timeout(gpu, ids[i], 0), 0);
    gate_open(last);
    drain_in_small_turns();
    cr_assert(tally.calls == MANY && !tally.failures);
}

TEST_BARE(bounded, when_a_deep_stream_finished_while_the_loop_was_away)
{
    struct gate *passed = counter_new();

    skip_unless(target_is_cpu(), "a GPU's streams are not that deep");
    fixture_open(OPTS(.dispatch_us = 1), DEVICE_OPTS(.stream_depth = MANY));

    struct evgpu_chain *chain = chain_on(0);

    for (int i = 0; i < MANY; i++)
        step_gate(chain, passed);
    submit_counted(chain, &tally);
    WAIT_UNTIL(gate_left(passed) == MANY);
    drain_in_small_turns();
    cr_assert(tally.calls == 1 && !tally.failures);
}

TEST_BARE(bounded, when_one_long_chain_is_skipped_and_lets_go_of_its_scratch)
{
    struct gate *gate = gate_new();

    open_hurried();

    struct evgpu_chain *chain = chain_behind(gate);

    for (int i = 0; i < MANY; i++)
        evgpu_fill(chain, evgpu_scratch(chain, EVGPU_BUF_HOST, 256), 0, 256, 1);
    gives(evgpu_cancel(gpu, submit_counted(chain, &tally)), 0);
    gate_open(gate);
    drain_in_small_turns();
    cr_assert(tally.calls == 1 && stats().host_used <= 256);
}

TEST_BARE(bounded, when_the_device_is_lost)
{
    struct gate *gate = gate_new();

    needs_faults();
    fixture_open(OPTS(.dispatch_us = 1), DEVICE_OPTS(.max_chains = MANY + 1));

    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_hold(step_fault(chain_new(), gate), EVGPU_OUT(x), NULL));
    for (int i = 0; i < MANY; i++)
        submit_counted(step_hold(chain_new(), EVGPU_IN(x), NULL), &tally);
    for (int i = 0; i < MANY; i++)
        cr_assert_gt(evgpu_when_room(dev, 0, 0, count_call, &tally), 0);
    gate_open(gate);
    drain_in_small_turns();
    cr_assert(tally.failures == 2 * (size_t)MANY && tally.last_failure == EVGPU_ELOST);
}

static evgpu_id readers[MANY];

/* Gives the chain that they all wait for, which writes once the gate is open. */
static struct outcome *submit_readers(struct gate *gate)
{
    open_hurried();

    struct evgpu_buf *x = device_buf(SMALL);
    struct outcome *writer = submit(step_set(step_host_gate(chain_new(), gate), x, 1, NULL));

    for (int i = 0; i < MANY; i++)
        readers[i] = submit_counted(step_hold(chain_new(), EVGPU_IN(x), NULL), &tally);
    return writer;
}

TEST_BARE(bounded, when_a_write_that_many_wait_for_ends)
{
    submit_readers(counter_new());
    drain_in_small_turns();
    cr_assert(tally.calls == MANY && !tally.failures);
}

TEST_BARE(bounded, when_that_write_is_cancelled)
{
    struct gate *gate = gate_new();

    cancel(submit_readers(gate));
    gate_open(gate);
    drain_in_small_turns();
    cr_assert(tally.failures == MANY && tally.last_failure == EVGPU_EDEPEND);
}

/* A reader that has been failed can no longer be cancelled, which shows before its done does. */
static void readers_fail_in_small_turns(struct gate *gate)
{
    size_t dispatches = 0, failed = 0;

    for (; !tally.calls; dispatches++) {
        WAIT_UNTIL(readable(evgpu_fd(gpu), 0));
        evgpu_dispatch(gpu);
    }
    for (int i = 0; i < MANY; i++)
        failed += evgpu_cancel(gpu, readers[i]) == EVGPU_ENOENT;
    cr_assert_leq(failed, dispatches * TURN_LIMIT);
    gate_open(gate);
    drain_in_small_turns();
    cr_assert_eq(tally.failures, MANY);
}

TEST_BARE(bounded, when_many_time_out_or_are_cancelled)
{
    struct gate *gate = gate_new();

    submit_readers(gate);
    for (int i = 0; i < MANY; i++)
        gives(evgpu_set_timeout(gpu, readers[i], 0), 0);
    readers_fail_in_small_turns(gate);
}

TEST_BARE(bounded, when_a_loss_ends_many_that_wait_in_the_library)
{
    struct gate *gate = gate_new();

    needs_faults();
    submit_readers(gate);
    submit(step_fault(chain_new(), NULL));
    WAIT_UNTIL(evgpu_device_status(dev) == EVGPU_ELOST);
    readers_fail_in_small_turns(gate);
}

TEST_BARE(bounded, when_a_long_chain_gets_its_turn_on_a_full_stream)
{
    skip_unless(target_is_cpu(), "a GPU's streams are not that deep");
    fixture_open(OPTS(.dispatch_us = 1), DEVICE_OPTS(.stream_depth = MANY));

    struct gate *gate = gate_new();
    struct evgpu_chain *filler = step_gate(chain_on(0), gate), *chain = step_empty(chain_on(0));

    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, stream(1));
    for (int i = 1; i < MANY; i++) {
        step_empty(filler);
        step_empty(chain);
    }
    submit(filler);
    submit_counted(chain, &tally);
    gate_open(gate);
    drain_in_small_turns();
    cr_assert(tally.calls == 1 && !tally.failures);
}

TEST_BARE(bounded, when_one_long_chain_starts_and_reports)
{
    fixture_open(OPTS(.dispatch_us = 1), DEVICE_OPTS(.stream_depth = MANY));

    struct evgpu_chain *chain = chain_behind(counter_new());

    for (int i = 0; i < MANY; i++)
        evgpu_notify(step_empty(chain), count_call, &tally);
    submit(chain);
    drain_in_small_turns();
    cr_assert(tally.calls == MANY && !tally.failures);
}

TEST_BARE(bounded, when_room_comes_and_the_handle_falls_idle)
{
    fixture_open(OPTS(.dispatch_us = 1), DEVICE_OPTS(.device_limit = MIB));

    struct evgpu_buf *all = device_buf(MIB);

    for (int i = 0; i < MANY; i++)
        cr_assert(evgpu_when_room(dev, 1, 0, count_call, &tally) > 0 &&
                  evgpu_when_idle(gpu, count_call, &tally) > 0);
    drop(all);
    drain_in_small_turns();
    cr_assert(tally.calls == 2 * (size_t)MANY && !tally.failures);
}

static struct evgpu_completion *completions[MANY];

static void keep_completion(struct evgpu_completion *completion, void *const *args, void *started)
{
    (void)args;
    completions[(*(size_t *)started)++] = completion;
}

TEST_BARE(bounded, when_async_steps_complete_together)
{
    size_t started = 0;

    open_hurried();
    for (int i = 0; i < MANY; i++) {
        struct evgpu_chain *chain = chain_new();

        evgpu_call_async(chain, NULL, 0, keep_completion, NULL, &started);
        submit_counted(chain, &tally);
    }
    RUN_UNTIL(started == MANY);
    for (int i = 0; i < MANY; i++)
        evgpu_complete(completions[i], 0);
    drain_in_small_turns();
    cr_assert(tally.calls == MANY && !tally.failures);
}

static struct evgpu_chain *build_empty(const struct evgpu_batch *batch, void *arg)
{
    (void)batch, (void)arg;
    return chain_new();
}

TEST_BARE(bounded, when_a_big_batch_ends_and_a_full_batcher_is_freed)
{
    const struct evgpu_batcher_opts opts = {sizeof opts, .max_items = MANY, .max_queued = MANY};
    struct evgpu_batcher *batcher;

    open_hurried();
    gives(evgpu_batcher_new(gpu, &opts, build_empty, NULL, &batcher), 0);
    for (int freed = 0; freed < 2; freed++) {
        for (int i = 0; i < MANY; i++)
            cr_assert_gt(evgpu_batcher_add(batcher, NULL, count_call, &tally), 0);
        evgpu_batcher_free(freed ? batcher : NULL);
        drain_in_small_turns();
    }
    cr_assert(tally.calls == 2 * (size_t)MANY && tally.failures == MANY);
}

static void turn_heavy(int status, void *arg)
{
    count_call(status, arg);
    for (uint64_t began = now_us(); tally.calls > MANY && now_us() - began < 1000;)
        continue;
}

TEST(bounded, when_light_callbacks_turn_heavy)
{
    for (int i = 0; i < MANY + 40; i++)
        cr_assert_gt(evgpu_submit(chain_new(), turn_heavy, &tally), 0);
    while (evgpu_pending(gpu)) {
        size_t before = tally.calls > MANY ? tally.calls : MANY;

        turn();
        cr_assert_leq(tally.calls, before + 4);
    }
}

/* An item that has been cancelled cannot be cancelled again, which shows before its done does. */
TEST(bounded, when_a_batcher_with_a_long_line_is_freed)
{
    const struct evgpu_batcher_opts opts = {sizeof opts, .max_queued = MANY};
    evgpu_id *ids = memory_new(MANY * sizeof *ids);
    struct evgpu_batcher *batcher;
    size_t cancelled = 0;

    gives(evgpu_batcher_new(gpu, &opts, build_empty, NULL, &batcher), 0);
    for (uint64_t i = 0; i < MANY; i++)
        ids[i] = evgpu_batcher_add(
            batcher, &(struct evgpu_item_opts){sizeof(struct evgpu_item_opts), .key = i % 1000},
            count_call, &tally);
    evgpu_batcher_free(batcher);
    for (int i = 0; i < MANY; i++)
        cancelled += evgpu_set_timeout(gpu, ids[i], 0) == EVGPU_ENOENT;
    cr_assert_leq(cancelled, TURN_LIMIT);
    drain();
    cr_assert(tally.failures == MANY && tally.last_failure == EVGPU_ECANCELED);
}

/* Going through the rows would take hours, and meet the guard against hangs. */
TEST(bounded, when_millions_of_rows_are_copied_within_a_buffer_or_its_parts)
{
    const size_t rows = 16 * MIB;
    struct evgpu_buf *x = device_buf(2 * rows);
    uint64_t began = now_us();

    gives(evgpu_buf_partition(x, rows / 2), 0);
    for (int i = 0; i < MANY; i++) {
        struct evgpu_chain *chain = chain_new();

        evgpu_copy_2d(chain, x, 2, x, 2, &(struct evgpu_span){1, 0, 1}, rows);
        evgpu_copy(chain, x, NULL);
        refused(chain, EVGPU_EINVAL, "step 2");
        hang_guard(began, "the steps have been added", __FILE__, __LINE__);
    }
}

extern int mallctl(const char *name, void *old, size_t *old_size, void *value, size_t size)
    __attribute__((weak));

/* jemalloc's count of bytes for this thread, or 0. */
static uint64_t bytes_here(const char *name)
{
    uint64_t bytes = 0;

    if (mallctl)
        mallctl(name, &bytes, &(size_t){sizeof bytes}, NULL, 0);
    return bytes;
}

TEST(bounded, when_a_chain_that_has_megabytes_of_uses_ends)
{
    struct evgpu_buf *x = device_buf(MIB);
    struct evgpu_chain *chain = chain_new();

    module();
    gives(evgpu_buf_partition(x, 256), 0);

    uint64_t before = bytes_here("thread.allocated");

    for (int i = 0; i < 16; i++)
        step_hold(chain, EVGPU_OUT(x), NULL);

    uint64_t taken = bytes_here("thread.allocated") - before;
    uint64_t freed = bytes_here("thread.deallocated");

    run(chain);
    drain();
    skip_unless(taken > 2 * MIB, "malloc is not jemalloc's, which counts by thread");
    cr_assert_lt(bytes_here("thread.deallocated") - freed, taken / 4);
}
