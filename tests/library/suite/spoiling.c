/* Failure travels with the data: a chain that ends with 0 saw the right bytes, whatever failed or
 * was cancelled around it. */
#include "common.h"

static void reading_fails(struct evgpu_buf *buf)
{
    struct outcome *done = submit(step_copy(chain_new(), host_buf(evgpu_buf_size(buf)), buf));

    ends_with(done, EVGPU_EDEPEND);
    mentions(done->sentence, "spoiled|did not succeed");
}

static int write_half_and_fail(void *const *args, void *arg)
{
    (void)arg;
    *(uint32_t *)args[0] = 0xbad;
    return OWN_ERROR;
}

TEST(spoiled, is_what_a_failed_step_and_the_later_ones_were_to_write_and_no_more)
{
    struct evgpu_buf *earlier = device_buf(SMALL), *read = host_words(SMALL, 2);
    struct evgpu_buf *own = host_buf(SMALL), *later = device_words(SMALL, 3);
    struct evgpu_buf *discarded = device_words(SMALL, 4), *hidden = device_words(SMALL, 5);
    struct evgpu_arg args[] = {EVGPU_RANGE(EVGPU_ARG_WRITE, own, 0, 4), EVGPU_IN(read)};
    struct evgpu_chain *chain = step_set(chain_new(), earlier, 1, NULL);

    evgpu_offload(chain, args, COUNT(args), write_half_and_fail, NULL);
    evgpu_copy_range(chain, later, 0, earlier, 0, 4);
    evgpu_discard(chain, discarded);
    ends_with(submit(step_hold(chain, EVGPU_OUT(hidden), NULL)), OWN_ERROR);
    drain();

    struct evgpu_buf *spoiled[] = {own, later, discarded, hidden};
    for (size_t i = 0; i < COUNT(spoiled); i++) {
        gives(evgpu_buf_status(spoiled[i]), EVGPU_EDEPEND);
        reading_fails(spoiled[i]);
    }
    gives(evgpu_buf_status(read), 0);
    holds(earlier, 1);
}

TEST(spoiled, fails_every_kind_of_step_that_reads_it_without_running_it)
{
    struct gate *ran = counter_new();
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL), *sound = host_words(SMALL, 1);
    struct evgpu_buf *pageable = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, NULL);
    struct evgpu_chain *call = chain_new(), *offload = chain_new();

    spoil(x), spoil(h), spoil(pageable);
    evgpu_call(call, &EVGPU_IN(h), 1, gate_step, ran);
    evgpu_offload(offload, &EVGPU_INOUT(h), 1, gate_step, ran);
    struct evgpu_chain *readers[] = {
        call,
        offload,
        step_add(chain_new(), device_buf(SMALL), x, 0, ran),
        step_hold(chain_new(), EVGPU_RANGE(EVGPU_ARG_READ, x, 0, 0), ran),
        step_copy(chain_new(), device_buf(SMALL), h),
        step_copy(chain_new(), device_buf(SMALL), pageable),
        step_copy(chain_new(), sound, h),
        step_copy(chain_new(), sound, x),
    };
    for (size_t i = 0; i < COUNT(readers); i++)
        ends_with(submit(step_gate(readers[i], ran)), EVGPU_EDEPEND);
    drain();
    cr_assert_eq(gate_entered(ran), 0);
    holds(sound, 1);
}

TEST(spoiled, spreads_down_a_line_of_chains_that_were_already_submitted)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *last = device_words(SMALL, 1);
    struct outcome *first = submit(step_set(chain_behind(gate), last, 2, NULL)), *line[20];

    for (unsigned i = 0; i < COUNT(line); i++) {
        struct evgpu_buf *next = device_buf(SMALL);

        line[i] = submit(step_add(chain_on(i % 2), next, last, 1, NULL));
        last = next;
    }
    cancel(first);
    gate_open(gate);
    for (size_t i = 0; i < COUNT(line); i++)
        ends_with(line[i], EVGPU_EDEPEND);
    reading_fails(last);
}

TEST(spoiled, reaches_dependants_that_a_stream_had_before_the_cancel)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct gate *gate = occupy(chain_on(0)), *writer = counter_new();
    struct outcome *cancelled = submit(step_set(chain_on(0), x, 2, writer));
    struct outcome *reader = submit(step_add(chain_on(1), y, x, 0, NULL));

    cancel(cancelled);
    gate_open(gate);
    drain();
    /* A driver may have had the write already. */
    cr_assert(gate_entered(writer) == 0 || !target_is_cpu());
    ends_with(reader, gate_entered(writer) ? 0 : EVGPU_EDEPEND);
    if (gate_entered(writer))
        holds(y, 2);
}

TEST(spoiled, does_not_reach_a_reader_that_was_submitted_earlier)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct outcome *reader = submit(step_add(chain_behind(gate), y, x, 0, NULL));
    struct outcome *writer = submit(step_set(chain_new(), x, 2, NULL));

    cancel(writer);
    ends_with(writer, EVGPU_ECANCELED);
    gate_open(gate);
    succeeds(reader);
    holds(y, 1);
    reading_fails(x);
}

TEST(spoiled, any_write_to_the_whole_buffer_mends_it)
{
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL);
    struct evgpu_chain *fill = chain_new();

    spoil(x);
    run(step_set(chain_new(), x, 1, NULL));
    holds(x, 1);
    spoil(x);
    evgpu_fill(fill, x, 0, SMALL, 2);
    run(fill);
    holds(x, 0x02020202);
    spoil(x), spoil(h);
    run(step_copy(step_host_write(chain_new(), h, 3, NULL), x, h));
    holds(x, 3);
    gives(evgpu_buf_status(x), 0);
    gives(evgpu_buf_status(h), 0);
}

TEST(spoiled, a_partial_write_runs_but_does_not_mend_it)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();

    spoil(x);
    evgpu_fill(chain, x, 0, SMALL - 1, 0);
    evgpu_fill(chain, x, 1, SMALL - 1, 0);
    run(step_hold(chain, EVGPU_RANGE(EVGPU_ARG_WRITE, x, 256, EVGPU_TO_END), NULL));
    reading_fails(x);
    ends_with(submit(step_hold(chain_new(), EVGPU_INOUT(x), NULL)), EVGPU_EDEPEND);
    ends_with(submit(step_add(chain_new(), x, x, 1, NULL)), EVGPU_EDEPEND);
}

TEST(spoiled, discard_mends_it)
{
    struct evgpu_buf *buffers[] = {device_buf(SMALL), host_buf(SMALL), device_buf(0),
                                   wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, NULL)};

    for (size_t i = 0; i < COUNT(buffers); i++) {
        struct evgpu_chain *chain = chain_new();

        spoil(buffers[i]);
        reading_fails(buffers[i]);
        evgpu_discard(chain, buffers[i]);
        run(chain);
        gives(evgpu_buf_status(buffers[i]), 0);
        fetch(buffers[i]);
    }
}

TEST(spoiled, a_write_that_is_skipped_after_a_discard_does_not_spoil_the_new_contents)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();

    submit(step_set(step_return(chain_behind(gate), OWN_ERROR), x, 1, NULL));
    evgpu_discard(chain, x);
    run(step_set(chain, x, 2, NULL));
    gate_open(gate);
    drain();
    holds(x, 2);
}

TEST(spoiled, a_skipped_discard_spoils_a_buffer_that_had_been_given_other_memory)
{
    struct gate *reader = gate_new(), *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct evgpu_chain *chain = chain_behind(gate);

    submit(step_add(chain_on(0), y, x, 0, reader));
    evgpu_discard(chain, x);
    cancel(submit(chain));
    gates_open_all();
    reading_fails(x);
    holds(y, 1);
}

TEST(spoiled, mark_valid_mends_it_once_it_is_idle)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *h = host_words(SMALL, 8), *x = device_buf(SMALL);
    struct outcome *done = submit(step_host_write(chain_behind(gate), h, 1, NULL));

    fails(evgpu_buf_mark_valid(h), EVGPU_EBUSY, "use");
    cancel(done);
    gate_open(gate);
    drain();
    gives(evgpu_buf_status(h), EVGPU_EDEPEND);
    gives(evgpu_buf_mark_valid(h), 0);
    gives(evgpu_buf_status(h), 0);
    run(step_copy(chain_new(), x, h));
    holds(x, 8);
}

static struct outcome *launch_no_blocks(struct evgpu_chain *chain, struct evgpu_arg arg)
{
    evgpu_launch(chain, kernel("test_shape"), &(struct evgpu_grid){.threads = {1}}, &arg, 1);
    return submit(chain);
}

TEST(spoiled, a_launch_with_no_blocks_checks_its_reads_and_neither_mends_nor_spoils)
{
    struct evgpu_buf *spoiled = device_buf(SMALL), *sound = device_words(SMALL, 1);

    spoil(spoiled);
    succeeds(launch_no_blocks(chain_new(), EVGPU_OUT(spoiled)));
    ends_with(launch_no_blocks(chain_new(), EVGPU_IN(spoiled)), EVGPU_EDEPEND);
    ends_with(launch_no_blocks(step_return(chain_new(), OWN_ERROR), EVGPU_OUT(sound)), OWN_ERROR);
    holds(sound, 1);
}

TEST_WITH(skipped, a_write_keeps_its_place_between_a_reader_and_the_next_write, .stream_depth = 1)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct gate *reader = gate_new(), *skipped = counter_new();

    occupy(chain_on(1));
    submit(step_add(chain_on(0), y, x, 0, reader));
    struct outcome *cancelled = submit(step_set(chain_on(1), x, 2, skipped));
    struct outcome *next = submit(step_set(chain_on(2), x, 3, NULL));
    cancel(cancelled);
    ends_with(cancelled, EVGPU_ECANCELED);
    still_waits(next);
    gate_open(reader);
    succeeds(next);
    holds(y, 1);
    holds(x, 3);
    cr_assert_eq(gate_entered(skipped), 0);
}

TEST(skipped, a_write_that_a_stream_has_keeps_its_place_too)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct evgpu_buf *spoiled = device_buf(SMALL);
    struct gate *reader = gate_new();

    spoil(spoiled);
    submit(step_add(chain_on(0), y, x, 0, reader));
    submit(step_add(chain_on(1), x, spoiled, 0, NULL));
    cancel(submit(step_set(chain_on(2), x, 2, NULL)));
    still_waits(submit(step_set(chain_on(3), x, 3, NULL)));
    gate_open(reader);
    holds(y, 1);
    holds(x, 3);
}

TEST(skipped, a_reader_does_not_hide_the_writer_before_it_from_the_writer_after)
{
    struct gate *first = gate_new(), *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_set(chain_on(0), x, 1, first));
    cancel(submit(step_hold(chain_behind(gate), EVGPU_IN(x), NULL)));
    gate_open(gate);
    still_waits(submit(step_set(chain_on(1), x, 2, NULL)));
    gate_open(first);
    holds(x, 2);
}

TEST(skipped, a_long_line_of_dependants_fails_without_running_out_of_stack)
{
    const size_t count = rounds(20000, 500000);
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(4);
    struct tally tally = {0};

    submit(step_set(step_return(chain_behind(gate), OWN_ERROR), x, 0, NULL));
    for (size_t i = 0; i < count; i++)
        submit_counted(step_add(chain_new(), x, x, 1, NULL), &tally);
    gate_open(gate);
    drain();
    cr_assert(tally.failures == count && tally.last_failure == EVGPU_EDEPEND);
}

/* Runs the chain's steps to their end, with no dispatch. */
static void run_unheard(struct evgpu_chain *chain)
{
    struct gate *last = counter_new();

    submit(step_gate(chain, last));
    WAIT_UNTIL(gate_left(last));
    readable(-1, 20); /* for its stream to say so */
}

/* The second write needs no wait, and its stream is the first that the loop looks at. */
TEST_32_QUEUES(spoiled, is_a_wrap_whose_twin_s_last_write_failed_whichever_the_loop_hears_of_first)
{
    needs_addresses();

    struct evgpu_buf *memory = device_words(SMALL, 0), *bad = device_buf(SMALL);
    void *address;

    gives(evgpu_buf_address(memory, &address), 0);
    spoil(bad);

    struct evgpu_buf *one = wrap(EVGPU_BUF_DEVICE, address, SMALL, NULL);
    struct evgpu_buf *twin = wrap(EVGPU_BUF_DEVICE, address, SMALL, NULL);

    run_unheard(chain_on(1));
    run_unheard(step_set(chain_on(0), one, 1, NULL));
    submit(step_add(chain_on(1), one, bad, 1, NULL));
    run_unheard(chain_on(1));
    drain();
    gives(evgpu_buf_status(one), EVGPU_EDEPEND);
    reading_fails(twin);
}
