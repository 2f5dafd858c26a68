/* Memory is never reused or released while the device can touch it: references, wrapped memory,
 * scratch, and fresh memory after evgpu_discard(). */
#include <string.h>

#include "common.h"

TEST(references, may_all_be_dropped_straight_after_adding_a_step)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *in = host_words(SMALL, 4), *x = device_buf(SMALL), *out = host_buf(SMALL);
    struct evgpu_chain *chain = step_copy(step_gate(chain_new(), gate), x, in);

    drop(in);
    step_copy(step_add(chain, x, x, 1, NULL), out, x);
    drop(x);
    host_words(SMALL, 9);
    device_words(SMALL, 9);
    struct outcome *done = submit(chain);
    gate_open(gate);
    succeeds(done);
    holds(out, 5);
    drain();
    cr_assert_eq(stats().device_used, SMALL);
    cr_assert_eq(stats().host_used, 2 * SMALL);
}

TEST(references, keep_a_buffer_until_the_last_is_dropped)
{
    struct evgpu_buf *x = device_buf(SMALL);

    cr_assert_eq(keep(evgpu_buf_ref(x)), x);
    drop(x);
    cr_assert_eq(stats().device_used, SMALL);
    drop(x);
    cr_assert_eq(stats().device_used, 0);
}

TEST(references, a_block_is_not_recycled_under_a_reader)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    submit(step_add(chain_on(0), y, x, 0, gate));
    drop(x);
    reach(gate);
    for (int i = 0; i < 8; i++)
        run(step_set(chain_on(1), device_buf(SMALL), 2, NULL));
    gate_open(gate);
    holds(y, 1);
}

TEST(references, a_cancelled_writer_does_not_write_into_the_next_buffer)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);
    struct outcome *done = submit(step_set(chain_new(), x, 0xbad, gate));

    reach(gate);
    cancel(done);
    drop(x);
    ends_with(done, EVGPU_ECANCELED);
    cr_assert_eq(stats().device_used, SMALL);
    struct evgpu_buf *next = device_words(SMALL, 1);
    gate_open(gate);
    drain();
    holds(next, 1);
    cr_assert_eq(stats().device_used, SMALL);
}

TEST(references, a_buffer_is_busy_until_its_steps_have_ended)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    gives(evgpu_buf_status(x), 0);
    struct outcome *done = submit(step_add(chain_new(), y, x, 1, gate));
    gives(evgpu_buf_status(x), EVGPU_EBUSY);
    gives(evgpu_buf_status(y), EVGPU_EBUSY);
    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    gives(evgpu_buf_status(x), EVGPU_EBUSY);
    gate_open(gate);
    drain();
    gives(evgpu_buf_status(x), 0);
    gives(evgpu_buf_status(y), 0);
}

TEST(wrapped, memory_is_released_in_a_dispatch_after_the_last_reference)
{
    struct outcome *released = outcome_once();
    void *memory = memory_new(SMALL);
    struct evgpu_buf *buf = wrap(EVGPU_BUF_HOST, memory, SMALL, released);

    cr_assert_eq(evgpu_buf_data(buf), memory);
    cr_assert_eq(evgpu_buf_size(buf), SMALL);
    cr_assert_eq(stats().host_used, 0, "wrapped memory counts against no limit");
    keep(evgpu_buf_ref(buf));
    drop(buf);
    still_waits(released);
    drop(buf);
    cr_assert_eq(released->calls, 0);
    succeeds(released);
}

TEST(wrapped, a_constant_used_by_many_chains_is_released_once_after_the_slowest)
{
    static const uint32_t constant[4] = {7, 7, 7, 7};
    struct gate *gate = gate_new();
    struct outcome *released = outcome_once();
    struct evgpu_buf *buf =
        wrap(EVGPU_BUF_HOST | EVGPU_BUF_READONLY, (void *)constant, sizeof(constant), released);
    struct evgpu_buf *slow = device_buf(sizeof(constant)), *fast = device_buf(sizeof(constant));

    submit(step_copy(step_gate(chain_new(), gate), slow, buf));
    for (int i = 0; i < 20; i++)
        submit(step_copy(chain_new(), fast, buf));
    drop(buf);
    holds(fast, 7);
    still_waits(released);
    gate_open(gate);
    succeeds(released);
    holds(slow, 7);
}

TEST(wrapped, device_memory_stays_borrowed_under_a_cancelled_kernel)
{
    needs_addresses();
    struct gate *gate = gate_new();
    struct outcome *released = outcome_once();
    void *memory = target_device_new(SMALL);
    struct evgpu_buf *x = wrap(EVGPU_BUF_DEVICE, memory, SMALL, released);
    struct outcome *done = submit(step_set(chain_new(), x, 3, gate));

    cr_assert_null(evgpu_buf_data(x));
    drop(x);
    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    still_waits(released);
    gate_open(gate);
    succeeds(released);
    holds(wrap(EVGPU_BUF_DEVICE, memory, SMALL, NULL), 3);
    drain();
    target_device_free(memory);
}

TEST(wrapped, memory_of_a_refused_chain_is_released_too)
{
    struct outcome *released = outcome_once();
    struct evgpu_buf *buf = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, released);
    struct evgpu_chain *chain = step_copy(chain_new(), device_buf(SMALL), buf);

    drop(buf);
    still_waits(released);
    refused(step_copy(chain, NULL, NULL), EVGPU_EINVAL, "NULL");
    cr_assert_eq(released->calls, 0);
    succeeds(released);
}

static void check_scratch(struct outcome *outcome)
{
    host_words(SMALL, 0xbad);
    holds(outcome->arg, 6);
}

TEST(scratch, is_valid_until_done_returns_and_then_goes_back)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
    struct evgpu_buf *out = evgpu_scratch(chain, EVGPU_BUF_HOST, SMALL);

    cr_assert_eq(evgpu_buf_size(x), SMALL);
    evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL); /* one that no step uses */
    struct outcome *done = submit(step_empty(step_copy(step_set(chain, x, 6, NULL), out, x)));
    done->then = check_scratch;
    done->arg = out;
    succeeds(done);
    drain();
    cr_assert_eq(stats().device_used, 0);
    cr_assert_eq(stats().host_used, SMALL);
}

static void keep_scratch(struct outcome *outcome)
{
    keep(evgpu_buf_ref(outcome->arg));
}

TEST(scratch, lives_on_with_a_reference_taken_in_done)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
    struct outcome *done = submit(step_set(chain, x, 6, NULL));

    done->then = keep_scratch;
    done->arg = x;
    drain();
    device_words(SMALL, 0xbad);
    holds(x, 6);
}

TEST(scratch, no_two_live_steps_share_bytes)
{
    struct evgpu_buf *sums[] = {device_words(SMALL, 0), device_words(SMALL, 0)};
    uint32_t expected[2] = {0};
    struct tally tally = {0};

    for (uint32_t i = 0; i < rounds(400, 40000); i++) {
        struct evgpu_chain *chain = chain_on(i % 2);
        struct evgpu_buf *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);

        step_set(chain, scratch, i, NULL);
        test_launch_sleep(chain, module(), i % 7 == 0 ? 100 : 0);
        submit_counted(step_mix(chain, sums[i % 2], scratch, 0, NULL), &tally);
        expected[i % 2] = test_mixed(expected[i % 2], i, 0);
        RUN_UNTIL(tally.calls + 4 > i);
    }
    drain();
    holds(sums[0], expected[0]);
    holds(sums[1], expected[1]);
}

TEST(scratch, of_a_cancelled_chain_is_held_until_its_kernel_ends)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_new();
    struct outcome *done =
        submit(step_set(chain, evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL), 0xbad, gate));

    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    struct evgpu_buf *next = device_words(SMALL, 1);
    gate_open(gate);
    drain();
    holds(next, 1);
}

static void note_device_used(struct outcome *outcome)
{
    *(uint64_t *)outcome->arg = stats().device_used;
}

TEST(scratch, on_the_device_is_still_held_during_done)
{
    uint64_t used = 0;
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
    struct outcome *done = submit(step_set(chain, x, 1, NULL));

    done->then = note_device_used;
    done->arg = &used;
    succeeds(done);
    cr_assert_eq(used, SMALL);
}

TEST(fresh, an_upload_into_a_new_buffer_waits_for_nothing)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *old = device_buf(SMALL);

    submit(step_set(chain_new(), old, 1, gate));
    drop(old);
    reach(gate);
    holds(device_words(SMALL, 2), 2);
    cr_assert_eq(stats().waits_issued, 0);
}

static struct evgpu_chain *discarding(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = chain_on(1);

    evgpu_discard(chain, buf);
    return chain;
}

TEST(discard, lets_an_upload_pass_a_reader_who_still_sees_the_old_bytes)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    submit(step_add(chain_new(), y, x, 0, gate));
    reach(gate);
    run(step_copy(discarding(x), x, host_words(SMALL, 2)));
    holds(x, 2);
    cr_assert_eq(stats().device_used, 3 * SMALL, "both blocks count");
    gate_open(gate);
    drain();
    holds(y, 1);
    holds(x, 2);
    cr_assert_eq(stats().device_used, 2 * SMALL);
}

TEST(discard, keeps_the_old_bytes_for_a_reader_who_waits_in_the_library)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    submit(step_add(chain_behind(gate), y, x, 0, NULL));
    run(step_set(discarding(x), x, 2, NULL));
    gate_open(gate);
    holds(y, 1);
    holds(x, 2);
}

TEST(discard, takes_effect_at_its_place_in_the_chain_and_at_submission)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL), *z = device_buf(SMALL);
    struct evgpu_chain *chain = step_add(chain_on(1), y, x, 0, NULL);
    struct evgpu_chain *built_earlier = step_add(chain_new(), z, x, 0, NULL);

    evgpu_discard(chain, x);
    step_set(chain, x, 2, NULL);
    evgpu_chain_free(discarding(x));
    submit(step_hold(chain_on(0), EVGPU_IN(x), gate));
    run(chain);
    run(built_earlier);
    holds(y, 1);
    holds(z, 2);
}

TEST_WITH(discard, without_room_waits_for_the_readers, .device_limit = 2 * SMALL)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);

    submit(step_add(chain_on(0), y, x, 0, gate));
    still_waits(submit(step_set(discarding(x), x, 2, NULL)));
    cr_assert_eq(stats().device_used, 2 * SMALL);
    gate_open(gate);
    holds(y, 1);
    holds(x, 2);
}

static void discard_under_a_reader(struct evgpu_buf *h)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *y = device_buf(SMALL);
    void *address = evgpu_buf_data(h);

    run(step_host_write(chain_new(), h, 1, NULL));
    submit(step_copy(step_gate(chain_on(0), gate), y, h));
    still_waits(submit(step_host_write(discarding(h), h, 2, NULL)));
    gate_open(gate);
    drain();
    holds(y, 1);
    holds(h, 2);
    cr_assert_eq(evgpu_buf_data(h), address);
}

TEST(discard, leaves_a_host_buffer_where_it_is_and_in_order)
{
    discard_under_a_reader(host_buf(SMALL));
    discard_under_a_reader(pool_buf(EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, SMALL));
}

TEST(discard, again_and_again_gives_each_reader_its_own_bytes)
{
    struct gate *gate = occupy(chain_on(0));
    struct evgpu_buf *x = device_buf(SMALL), *copies[10];

    for (uint32_t i = 0; i < COUNT(copies); i++) {
        run(step_set(discarding(x), x, i, NULL));
        copies[i] = device_buf(SMALL);
        submit(step_add(chain_on(0), copies[i], x, 0, NULL));
    }
    gate_open(gate);
    for (uint32_t i = 0; i < COUNT(copies); i++)
        holds(copies[i], i);
    drain();
    cr_assert_eq(stats().device_used, (COUNT(copies) + 1) * SMALL);
}

TEST(discard, keeps_the_old_block_until_its_last_reader_has_ended)
{
    struct gate *first = gate_new(), *last = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct outcome *early = submit(step_hold(chain_on(0), EVGPU_IN(x), first));

    submit(step_add(chain_on(2), y, x, 0, last));
    run(step_set(discarding(x), x, 2, NULL));
    gate_open(first);
    succeeds(early);
    cr_assert_eq(stats().device_used, 3 * SMALL);
    device_words(SMALL, 3);
    gate_open(last);
    holds(y, 1);
}

TEST(discard, leaves_wrapped_device_memory_where_it_is)
{
    needs_addresses();
    struct gate *gate = gate_new();
    void *memory = target_device_new(SMALL);
    struct evgpu_buf *x = wrap(EVGPU_BUF_DEVICE, memory, SMALL, NULL);

    run(step_set(chain_new(), x, 1, NULL));
    submit(step_hold(chain_on(0), EVGPU_IN(x), gate));
    struct outcome *done = submit(step_set(discarding(x), x, 2, NULL));
    gate_open(gate);
    succeeds(done);
    holds(wrap(EVGPU_BUF_DEVICE, memory, SMALL, NULL), 2);
    drain();
    target_device_free(memory);
}
