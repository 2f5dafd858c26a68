/* Streams: what overlaps a running kernel, where a chain's steps go, and how deep a stream is. */
#include "common.h"

TEST_WITH(streams, transfers_overlap_a_running_kernel, .compute_streams = 1)
{
    const size_t sizes[] = {SMALL, MIB};
    struct evgpu_buf *old[] = {device_words(sizes[0], 1), device_words(sizes[1], 1)};
    struct gate *gate = occupy(chain_new());

    for (size_t i = 0; i < COUNT(sizes); i++) {
        holds(old[i], 1);
        holds(device_words(sizes[i], 2), 2);
    }
    cr_assert_eq(gate_left(gate), 0);
}

TEST_WITH(streams, the_next_chain_s_upload_overlaps_this_chain_s_kernel, .compute_streams = 1)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(MIB), *y = device_buf(MIB), *in = host_words(MIB, 1);
    struct evgpu_buf *out = host_buf(MIB);

    submit(step_copy(step_add(step_copy(chain_new(), x, in), x, x, 1, gate), out, x));
    struct evgpu_chain *next = step_copy(chain_new(), y, in);
    struct outcome *uploaded = notify(next), *done = submit(step_add(next, y, y, 2, NULL));
    succeeds(uploaded);
    still_waits(done);
    gate_open(gate);
    holds(y, 3);
}

TEST_32_QUEUES(streams, a_slow_kernel_blocks_neither_the_download_nor_the_upload_of_another_stream)
{
    const size_t sizes[] = {SMALL, MIB};

    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct gate *gate = gate_new();
        struct evgpu_buf *slow = device_buf(sizes[i]), *fast = device_buf(sizes[i]);
        struct evgpu_buf *slow_out = host_buf(sizes[i]), *h = host_words(sizes[i], 1);
        struct evgpu_chain *chain = step_copy(step_set(chain_on(0), slow, 7, gate), slow_out, slow);

        submit(step_copy(chain, slow, slow_out));
        reach(gate);
        run(step_copy(step_add(step_copy(chain_on(1), fast, h), fast, fast, 1, NULL), h, fast));
        holds(h, 2);
        gate_open(gate);
        drain();
        holds(slow_out, 7);
    }
}

TEST(streams, a_copy_that_waits_for_another_chain_s_kernel_blocks_no_other_copy)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *slow = device_buf(MIB), *out = host_buf(MIB), *in = host_words(MIB, 3);

    submit(step_set(chain_new(), slow, 7, gate));
    submit(step_copy(chain_new(), out, slow));
    submit(step_copy(chain_new(), slow, in));
    reach(gate);
    holds(device_words(MIB, 1), 1);
    gate_open(gate);
    drain();
    holds(out, 7);
}

TEST_WITH(streams, steps_that_wait_for_two_kernels_block_no_other_work, .compute_streams = 2)
{
    struct gate *slow = gate_new(), *brief = gate_new();
    struct evgpu_buf *x = device_buf(MIB), *y = device_buf(MIB), *sum = device_buf(MIB);
    struct evgpu_buf *out = host_buf(MIB), *other = device_buf(MIB);

    submit(step_set(chain_new(), x, 1, slow));
    reach(slow);
    submit(step_set(chain_new(), y, 2, brief));
    reach(brief);
    submit(step_copy(step_hold(chain_new(), EVGPU_IN(y), NULL), out, x));
    submit(step_mix(step_add(chain_new(), sum, y, 0, NULL), sum, x, 0, NULL));
    gate_open(brief);
    holds(y, 2);
    RUN_UNTIL(stats().steps_running == 1);
    run(step_add(step_copy(chain_new(), other, host_words(MIB, 3)), other, other, 1, NULL));
    holds(other, 4);
    gate_open(slow);
    drain();
    holds(out, 1);
    holds(sum, test_mixed(2, 1, 0));
}

TEST_WITH(streams, a_device_lends_its_least_loaded_compute_stream, .compute_streams = 3)
{
    struct gate *first = occupy(chain_new()), *second = occupy(chain_new());

    for (int i = 0; i < 10; i++)
        run(step_empty(chain_new()));
    struct gate *third = occupy(chain_new());
    struct outcome *no_stream_left = submit(step_empty(chain_new()));
    still_waits(no_stream_left);
    gate_open(first);
    gate_open(second);
    gate_open(third);
    succeeds(no_stream_left);
}

static struct evgpu_chain *step_of_kind(struct evgpu_chain *chain, unsigned kind)
{
    if (kind == EVGPU_STEP_UPLOAD)
        return step_copy(chain, device_buf(SMALL), host_words(SMALL, 1));
    if (kind == EVGPU_STEP_DOWNLOAD)
        return step_copy(chain, host_buf(SMALL), device_buf(SMALL));
    return step_empty(chain);
}

TEST_32_QUEUES(streams, set_stream_moves_the_kinds_that_it_names_and_no_others)
{
    const unsigned kinds[] = {EVGPU_STEP_UPLOAD, EVGPU_STEP_COMPUTE, EVGPU_STEP_DOWNLOAD};

    occupy(chain_on(0));
    for (size_t moved = 0; moved < COUNT(kinds); moved++) {
        for (size_t step = 0; step < COUNT(kinds); step++) {
            struct evgpu_chain *chain = chain_on(1);

            evgpu_chain_set_stream(chain, kinds[moved], stream(0));
            struct outcome *done = submit(step_of_kind(chain, kinds[step]));
            if (step == moved)
                still_waits(done);
            else
                succeeds(done);
        }
    }
}

TEST_32_QUEUES(streams, set_stream_moves_later_steps_only_and_null_moves_them_back)
{
    struct gate *gate = occupy(chain_on(0));
    struct evgpu_chain *back = chain_all_on(0), *late = step_empty(chain_new());

    evgpu_chain_set_stream(back, EVGPU_STEP_UPLOAD | EVGPU_STEP_COMPUTE, NULL);
    run(step_empty(step_of_kind(back, EVGPU_STEP_UPLOAD)));

    struct outcome *early = notify(late);
    evgpu_chain_set_stream(late, EVGPU_STEP_COMPUTE, stream(0));
    struct outcome *done = submit(step_empty(late));
    succeeds(early);
    still_waits(done);
    gate_open(gate);
    succeeds(done);
}

TEST(streams, fills_and_copies_within_the_device_are_compute_steps)
{
    struct evgpu_buf *source = device_words(SMALL, 1);
    struct evgpu_chain *fill = chain_on(0);

    occupy(chain_on(0));
    evgpu_fill(fill, device_buf(SMALL), 0, SMALL, 1);
    still_waits(submit(fill));
    still_waits(submit(step_copy(chain_on(0), device_buf(SMALL), source)));
}

TEST(streams, a_chain_all_on_one_stream_needs_no_waits)
{
    struct evgpu_buf *x = device_buf(MIB), *h = host_words(MIB, 1);

    run(step_copy(step_add(step_copy(chain_all_on(0), x, h), x, x, 1, NULL), h, x));
    holds(h, 2);
    cr_assert_eq(stats().waits_issued, 0);
}

TEST(streams, of_any_priority_run_side_by_side)
{
    const int priorities[] = {INT32_MIN, -1, 1, INT32_MAX};

    for (size_t i = 0; i < COUNT(priorities); i++) {
        struct evgpu_chain *chain = chain_new();
        struct evgpu_stream *own;

        gives(evgpu_stream_new(dev, priorities[i], &own), 0);
        evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, own);
        occupy(chain);
    }
    cr_assert_eq(stats().steps_running, COUNT(priorities));
}

TEST(streams, a_freed_one_finishes_its_work_first)
{
    struct gate *running = gate_new(), *waiting = gate_new();
    struct evgpu_buf *x = device_buf(MIB), *y = device_buf(MIB), *out = host_buf(MIB);
    struct evgpu_chain *first = chain_on(0), *second = chain_behind(waiting), *third = chain_on(0);

    submit(step_set(first, x, 1, running));
    evgpu_chain_set_stream(second, EVGPU_STEP_COMPUTE, stream(0));
    submit(step_copy(step_add(second, x, x, 1, NULL), out, x));
    step_add(third, y, x, 1, NULL);
    evgpu_stream_free(stream(0));
    submit(third);
    reach(running);
    gate_open(running);
    settle();
    gate_open(waiting);
    drain();
    holds(out, 2);
    run(step_add(chain_on(1), y, y, 1, NULL));
    holds(y, 4);
}

TEST(streams, freed_ones_make_room_for_new_ones_which_keep_the_order)
{
    struct evgpu_buf *x = device_words(SMALL, 0), *out = host_buf(SMALL);

    for (int i = 0; i < 100; i++) {
        struct evgpu_chain *chain = chain_new();
        struct evgpu_stream *own;

        gives(evgpu_stream_new(dev, i % 2, &own), 0);
        evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, own);
        submit(step_copy(step_add(chain, x, x, 1, NULL), out, x));
        evgpu_stream_free(own);
        if (i % 4 == 3)
            drain();
    }
    holds(out, 100);
}

TEST_WITH(streams, one_is_handed_no_more_than_its_depth, .stream_depth = 4)
{
    struct gate *gate = occupy(chain_on(0)), *ran = counter_new();

    for (int i = 0; i < 19; i++)
        submit(step_gate(chain_on(0), ran));
    settle();
    cr_assert_eq(stats().steps_running, 4);
    cr_assert_eq(stats().steps_waiting, 16);
    gate_open(gate);
    drain();
    cr_assert_eq(gate_left(ran), 19);
}

TEST_32_QUEUES(streams, ten_thousand_launches_behind_a_gate_block_no_call_and_no_other_stream)
{
    struct gate *gate = occupy(chain_on(0));
    struct tally tally = {0};

    for (int i = 0; i < 10000; i++)
        submit_counted(step_empty(chain_on(0)), &tally);
    holds(device_words(SMALL, 1), 1);
    run(step_empty(chain_on(1)));
    cr_assert_eq(tally.calls, 0);
    gate_open(gate);
    drain();
    cr_assert(tally.calls == 10000 && tally.failures == 0);
}

struct pipeline {
    struct evgpu_buf *state;
    bool stopped;
};

static void feed(int status, void *arg)
{
    struct pipeline *pipeline = arg;

    if (status == 0 && !pipeline->stopped)
        evgpu_submit(step_add(chain_new(), pipeline->state, pipeline->state, 1, NULL), feed, arg);
}

TEST_WITH(streams, pipelines_that_keep_them_all_full_starve_no_other_chain, .compute_streams = 2,
          .stream_depth = 2)
{
    struct pipeline pipelines[] = {{device_words(4, 0), false}, {device_words(4, 0), false}};

    for (int i = 0; i < 32; i++)
        feed(0, &pipelines[i % 2]);
    for (int i = 0; i < 5; i++)
        run(step_empty(chain_new()));
    pipelines[0].stopped = pipelines[1].stopped = true;
    drain();
}

TEST_WITH(streams, readers_of_one_slow_kernel_do_not_take_them_all, .compute_streams = 2)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_set(chain_on(0), x, 1, gate));
    for (int i = 0; i < 4; i++)
        submit(step_hold(chain_new(), EVGPU_IN(x), NULL));
    reach(gate);
    run(step_empty(chain_new()));
}

TEST(streams, a_download_does_not_queue_behind_one_that_waits_for_a_later_kernel)
{
    struct gate *first = gate_new(), *second = gate_new();
    struct evgpu_buf *x = device_buf(MIB), *y = device_buf(MIB), *out = host_buf(MIB);

    submit(step_set(chain_on(0), x, 1, first));
    submit(step_copy(step_set(chain_on(0), y, 2, second), host_buf(MIB), y));
    struct outcome *download = submit(step_copy(chain_new(), out, x));
    gate_open(first);
    succeeds(download);
    holds(out, 1);
    cr_assert_eq(gate_left(second), 0);
}

TEST_WITH(streams, readers_of_a_slow_kernel_leave_a_lent_stream_free, .compute_streams = 2)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL), *y = device_buf(SMALL);

    /* One lent stream waits for each of two kernels, unless the second reader is held back. */
    submit(step_set(chain_on(0), x, 1, gate));
    submit(step_set(chain_on(1), y, 2, gate));
    submit(step_hold(chain_new(), EVGPU_IN(x), NULL));
    submit(step_hold(chain_new(), EVGPU_IN(y), NULL));
    run(step_empty(chain_new()));
    cr_assert_eq(gate_left(gate), 0);
}

/* Teaches the estimates that test_gate is over at once. */
static void make_gates_seem_quick(void)
{
    struct gate *open = counter_new();
    struct tally tally = {0};

    for (int i = 0; i < 4000; i++) {
        submit_counted(step_gate(chain_new(), open), &tally);
        RUN_UNTIL(evgpu_pending(gpu) < 200);
    }
    drain();
}

TEST_WITH(streams, a_kernel_that_was_quick_and_blocks_strands_no_chain_behind_it,
          .compute_streams = 2)
{
    skip_unless(target_is_cpu(), "only the CPU device can give steps back");

    enum { CHAINS = 100 };
    struct evgpu_buf *x = device_words(SMALL, 0), *out = host_buf(SMALL);
    struct gate *gate = gate_new(), *ran = counter_new();
    struct tally tally = {0};

    make_gates_seem_quick();

    /* A kernel whose time is unknown would make the others avoid this stream, so it comes last. */
    struct outcome *blocked = submit(step_hold(chain_new(), EVGPU_INOUT(x), gate));

    for (int i = 0; i < CHAINS; i++)
        submit_counted(step_gate(step_gate(chain_new(), ran), ran), &tally);

    struct outcome *dependant = submit(step_copy(step_add(chain_new(), x, x, 1, NULL), out, x));

    RUN_UNTIL(tally.calls == CHAINS);
    cr_assert(!tally.failures && gate_left(ran) == 2 * CHAINS && !dependant->calls);
    gate_open(gate);
    succeeds(blocked);
    succeeds(dependant);
    holds(out, 1);
}

TEST_WITH(streams, kernels_that_were_quick_and_all_block_get_a_stream_each, .compute_streams = 3)
{
    skip_unless(target_is_cpu(), "only the CPU device can give steps back");

    struct gate *gate = gate_new();

    make_gates_seem_quick();
    for (int i = 0; i < 5; i++)
        submit(step_gate(chain_new(), gate));
    RUN_UNTIL(gate_entered(gate) == 3);
}

/* The reader is on one stream and waits for the writer, which is behind a gate on another. */
TEST_WITH(streams, one_that_gives_steps_back_keeps_what_its_other_steps_wait_for,
          .compute_streams = 3)
{
    skip_unless(target_is_cpu(), "only the CPU device can give steps back");

    struct evgpu_buf *x = device_words(SMALL, 0), *y = device_words(SMALL, 0);
    struct gate *first = gate_new(), *second = gate_new();
    struct evgpu_chain *chain = chain_new();

    make_gates_seem_quick();

    struct outcome *slow = submit(step_set(chain_new(), x, 1, first));

    submit(step_gate(chain_new(), second));
    submit(step_hold(chain_new(), EVGPU_INOUT(y), NULL));
    test_launch_gate(chain, module(), NULL, (struct evgpu_arg[]){EVGPU_IN(x), EVGPU_IN(y)}, 2);

    struct outcome *reader = submit(chain);

    gate_open(first);
    succeeds(slow);
    run(step_gate(chain_new(), counter_new())); /* it goes behind the reader, and is given back */
    gate_open(second);
    succeeds(reader);
}
