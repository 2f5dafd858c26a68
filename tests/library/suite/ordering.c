/* Each step sees its buffers as if all chains had run in submission order, and waits for nothing
 * else. The first of two steps is held at a gate, so that a missing wait always shows. */
#include "common.h"

/* Opens the gate and sees the second step run, without a dispatch. */
static void goes_on_without_the_loop(struct gate *first, struct gate *second)
{
    struct gate *probe = counter_new();

    /* On a busy machine, a later step's turn says more than any wait that the second had one. */
    submit(step_gate(chain_on(7), probe));
    WAIT_UNTIL(gate_entered(first) && gate_left(probe));
    readable(-1, 10);
    cr_assert_eq(gate_entered(second), 0, "the second step did not wait");
    gate_open(first);
    WAIT_UNTIL(gate_left(second));
}

TEST(order, a_read_waits_on_the_device_for_a_write_on_another_stream)
{
    struct gate *writer = gate_new(), *reader = counter_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    submit(step_set(chain_on(0), x, 2, writer));
    submit(step_add(chain_on(1), y, x, 10, reader));
    goes_on_without_the_loop(writer, reader);
    holds(y, 12);
}

TEST(order, a_write_waits_on_the_device_for_a_read_on_another_stream)
{
    struct gate *reader = gate_new(), *writer = counter_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    submit(step_add(chain_on(0), y, x, 10, reader));
    submit(step_set(chain_on(1), x, 2, writer));
    goes_on_without_the_loop(reader, writer);
    holds(y, 11);
    holds(x, 2);
}

TEST(order, a_write_waits_on_the_device_for_a_write_on_another_stream)
{
    struct gate *first = gate_new(), *second = counter_new();
    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_set(chain_on(0), x, 1, first));
    submit(step_set(chain_on(1), x, 2, second));
    goes_on_without_the_loop(first, second);
    holds(x, 2);
}

TEST(order, a_chain_s_steps_wait_for_each_other_though_they_share_no_buffer)
{
    struct gate *first = gate_new(), *second = counter_new();
    struct evgpu_chain *chain = step_gate(chain_on(0), first);

    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, stream(1));
    submit(step_gate(chain, second));
    goes_on_without_the_loop(first, second);
}

TEST(order, a_whole_chain_is_queued_ahead_of_the_loop)
{
    struct gate *first = gate_new(), *last = counter_new();
    struct evgpu_buf *x = device_buf(MIB), *y = device_buf(MIB), *h = host_words(MIB, 1);
    struct evgpu_chain *chain = step_add(step_copy(chain_new(), x, h), x, x, 1, first);

    step_copy(step_copy(chain, h, x), y, h);
    submit(step_add(chain, y, y, 1, last));
    goes_on_without_the_loop(first, last);
    holds(y, 3);
}

TEST(order, readers_do_not_wait_for_each_other_and_a_write_waits_for_each)
{
    struct evgpu_buf *x = device_words(SMALL, 1);

    for (unsigned slowest = 0; slowest < 4; slowest++) {
        struct gate *readers[4], *writer = counter_new();

        for (unsigned i = 0; i < COUNT(readers); i++) {
            readers[i] = gate_new();
            submit(step_hold(chain_on(i), EVGPU_IN(x), readers[i]));
            reach(readers[i]);
        }
        struct outcome *done = submit(step_set(chain_on(4), x, 2, writer));
        for (unsigned i = 0; i < COUNT(readers); i++) {
            if (i != slowest)
                gate_open(readers[i]);
        }
        still_waits(done);
        cr_assert_eq(gate_entered(writer), 0);
        gate_open(readers[slowest]);
        succeeds(done);
    }
}

TEST(order, a_write_waits_for_readers_on_very_many_streams)
{
    struct evgpu_stream *streams[20];
    struct evgpu_buf *x = device_words(SMALL, 1), *token = device_buf(0);

    for (size_t i = 0; i < COUNT(streams); i++)
        gives(evgpu_stream_new(dev, 0, &streams[i]), 0);
    for (size_t slowest = 0; slowest < COUNT(streams); slowest += COUNT(streams) - 1) {
        struct gate *start = gate_new(), *slow = gate_new();

        submit(step_hold(chain_on(0), EVGPU_OUT(token), start));
        for (size_t i = 0; i < COUNT(streams); i++) {
            struct evgpu_arg held[] = {EVGPU_IN(x), EVGPU_IN(token)};
            struct evgpu_chain *chain = chain_new();

            evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, streams[i]);
            test_launch_gate(chain, module(), i == slowest ? slow : NULL, held, COUNT(held));
            submit(chain);
        }
        struct outcome *writer = submit(step_set(chain_on(1), x, 2, NULL));
        gate_open(start);
        reach(slow);
        still_waits(writer);
        gate_open(slow);
        succeeds(writer);
    }
}

TEST(order, a_write_waits_for_the_first_of_a_thousand_readers)
{
    struct gate *slow = gate_new(), *writer = counter_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct tally tally = {0};

    submit(step_add(chain_on(0), y, x, 0, slow));
    for (unsigned i = 0; i < 1000; i++)
        submit_counted(step_hold(chain_on(1 + i % 2), EVGPU_IN(x), NULL), &tally);
    RUN_UNTIL(tally.calls == 1000);
    still_waits(submit(step_set(chain_on(1), x, 2, writer)));
    gate_open(slow);
    drain();
    holds(y, 1);
}

TEST(order, a_step_waits_for_its_predecessor_and_not_for_what_follows_that)
{
    struct gate *producer = gate_new(), *unrelated = gate_new();
    struct evgpu_buf *x = device_buf(SMALL), *y = device_buf(SMALL);

    submit(step_gate(step_set(chain_on(0), x, 1, producer), unrelated));
    struct outcome *consumer = submit(step_add(chain_on(1), y, x, 1, NULL));
    gate_open(producer);
    succeeds(consumer);
    holds(y, 2);
    cr_assert_eq(gate_left(unrelated), 0);
}

TEST(order, is_that_of_submission_and_not_of_building)
{
    struct evgpu_buf *x = device_words(SMALL, 1);
    struct evgpu_chain *built_first = step_set(chain_on(0), x, 2, NULL);

    submit(step_set(chain_on(1), x, 3, NULL));
    submit(built_first);
    holds(x, 2);
}

TEST(order, is_kept_per_buffer_and_not_per_range)
{
    struct gate *first = gate_new(), *second = counter_new();
    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_hold(chain_on(0), EVGPU_RANGE(EVGPU_ARG_WRITE, x, 0, 256), first));
    submit(step_hold(chain_on(1), EVGPU_RANGE(EVGPU_ARG_READ, x, 0, 512), second));
    goes_on_without_the_loop(first, second);
}

TEST(order, a_buffer_of_no_bytes_still_orders_the_steps_that_declare_it)
{
    struct gate *first = gate_new(), *second = counter_new();
    struct evgpu_buf *token = device_buf(0);

    submit(step_hold(chain_on(0), EVGPU_OUT(token), first));
    submit(step_hold(chain_on(1), EVGPU_IN(token), second));
    goes_on_without_the_loop(first, second);
}

TEST(order, passes_through_copies_fills_and_launches_that_do_nothing)
{
    const struct evgpu_grid no_blocks = {.threads = {1}};
    struct gate *first = gate_new(), *last = counter_new();
    struct evgpu_buf *a = device_buf(0), *b = host_buf(0), *c = device_buf(0), *d = device_buf(0);
    struct evgpu_chain *fill = chain_on(2), *launch = chain_on(3);

    submit(step_hold(chain_on(0), EVGPU_OUT(a), first));
    struct outcome *download = submit(step_copy(chain_on(1), b, a));
    submit(step_copy(chain_on(1), c, b));
    evgpu_fill(fill, c, 0, 0, 1);
    submit(fill);
    evgpu_launch(launch, kernel("test_shape"), &no_blocks, &EVGPU_IN(c), 1);
    submit(step_hold(launch, EVGPU_OUT(d), NULL));
    struct outcome *done = submit(step_hold(chain_on(4), EVGPU_IN(d), last));
    reach(first);
    still_waits(download);
    cr_assert_eq(gate_entered(last), 0);
    gate_open(first);
    succeeds(done);
}

TEST(order, an_upload_waits_for_the_kernel_that_reads_its_target)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    submit(step_add(chain_on(0), y, x, 0, gate));
    still_waits(submit(step_copy(chain_on(1), x, host_words(SMALL, 2))));
    gate_open(gate);
    holds(y, 1);
    holds(x, 2);
}

TEST(order, a_step_that_waits_in_the_library_is_not_overtaken)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL), *z = device_buf(SMALL);

    submit(step_add(chain_behind(gate), y, x, 10, NULL));
    struct outcome *overwrites = submit(step_set(chain_new(), x, 2, NULL));
    struct outcome *reads = submit(step_add(chain_new(), z, y, 100, NULL));
    still_waits(overwrites);
    still_waits(reads);
    gate_open(gate);
    holds(z, 111);
    holds(x, 2);
}

TEST_32_QUEUES(order, a_kernel_waits_for_a_delayed_upload_after_thousands_of_other_steps)
{
    struct gate *delay = gate_new(), *consumer = counter_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *other = device_buf(SMALL);
    struct evgpu_buf *source = host_words(SMALL, 2);
    struct tally tally = {0};

    submit(step_copy(step_gate(chain_all_on(0), delay), x, source));
    for (unsigned i = 0; i < 1000; i++)
        submit_counted(step_empty(step_copy(chain_on(1), other, source)), &tally);
    RUN_UNTIL(tally.calls == 1000);
    still_waits(submit(step_add(chain_on(1), x, x, 1, consumer)));
    cr_assert_eq(gate_entered(consumer), 0);
    gate_open(delay);
    holds(x, 3);
}

TEST_WITH(order, random_chains_over_few_buffers_match_a_serial_run, .stream_depth = 4)
{
    enum { BUFFERS = 5 };
    struct evgpu_buf *buffers[BUFFERS], *bounce = host_buf(16);
    uint32_t expected[BUFFERS];
    uint64_t seed = 1;
    struct tally tally = {0};

    for (uint32_t i = 0; i < BUFFERS; i++)
        buffers[i] = device_words(16, expected[i] = i);
    for (uint32_t i = 0; i < rounds(500, 100000); i++) {
        struct evgpu_chain *chain = i % 4 == 3 ? chain_new() : chain_on(random_next(&seed) % 3);
        size_t out = random_next(&seed) % BUFFERS, in = random_next(&seed) % BUFFERS;

        step_mix(chain, buffers[out], buffers[in], i, NULL);
        expected[out] = test_mixed(expected[out], expected[in], i);
        if (i % 5 == 0)
            step_copy(step_copy(chain, bounce, buffers[in]), buffers[in], bounce);
        submit_counted(chain, &tally);
        if (i % 64 == 0)
            turn();
    }
    drain();
    cr_assert_eq(tally.failures, 0);
    for (size_t i = 0; i < BUFFERS; i++)
        holds(buffers[i], expected[i]);
}

TEST(waits, a_stream_waits_once_for_a_point)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_set(chain_on(0), x, 1, gate));
    for (int i = 0; i < 10; i++)
        submit(step_hold(chain_on(1), EVGPU_IN(x), NULL));
    settle();
    gate_open(gate);
    drain();
    cr_assert_eq(stats().waits_issued, 1);
    cr_assert_eq(stats().waits_skipped, 9);
}

TEST(waits, a_stream_never_waits_for_itself_or_for_a_point_that_has_passed)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_set(chain_on(0), x, 1, gate));
    submit(step_add(chain_on(0), x, x, 1, NULL));
    gate_open(gate);
    drain();
    run(step_add(chain_on(1), x, x, 1, NULL));
    cr_assert_eq(stats().waits_issued, 0);
    holds(x, 3);
}

TEST_BARE(waits, none_is_issued_for_a_point_that_passed_before_the_loop_heard)
{
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), NULL);
    struct evgpu_buf *x = device_buf(SMALL);

    ends_unseen(step_set(chain_on(0), x, 1, NULL));
    run(step_add(chain_on(1), x, x, 1, NULL));
    cr_assert_eq(stats().waits_issued, 0);
    holds(x, 2);
}

TEST(waits, those_for_a_freed_stream_do_not_count_for_the_next_new_one)
{
    struct evgpu_buf *x = device_buf(SMALL), *y = device_buf(SMALL);

    stream(0);
    for (uint32_t round = 1; round <= 2; round++) {
        struct gate *gate = gate_new();
        struct evgpu_chain *chain = chain_new();
        struct evgpu_stream *own;

        gives(evgpu_stream_new(dev, 0, &own), 0);
        evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, own);
        submit(step_set(chain, x, round, gate));
        evgpu_stream_free(own);
        still_waits(submit(step_add(chain_on(0), y, x, 0, NULL)));
        cr_assert_eq(stats().waits_issued, round);
        gate_open(gate);
        drain();
    }
    holds(y, 2);
}
