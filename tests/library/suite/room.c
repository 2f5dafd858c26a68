/* Backpressure: the limit on chains, EVGPU_EAGAIN and evgpu_when_room(). */
#include "common.h"

TEST_WITH(max_chains, refuses_one_more_until_the_device_lets_go, .max_chains = 3)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1);
    struct outcome *running = submit(step_gate(chain_on(0), gate));

    reach(gate);
    occupy(chain_on(1));
    occupy(chain_on(2));
    refused(step_set(chain_new(), x, 2, NULL), EVGPU_EAGAIN, "3");
    cancel(running);
    ends_with(running, EVGPU_ECANCELED);
    refused(chain_new(), EVGPU_EAGAIN, "chains");

    struct outcome *room = when_room(0, 0);
    still_waits(room);
    gate_open(gate);
    succeeds(room);
    holds(x, 1);
}

static void submit_next(int status, void *arg)
{
    struct tally *tally = arg;

    count_call(status, tally);
    if (tally->calls < 50)
        cr_assert_gt(evgpu_submit(step_empty(chain_new()), submit_next, tally), 0, "%s",
                     evgpu_last_error(gpu));
}

TEST_WITH(max_chains, a_finished_chain_s_done_has_its_place_for_the_next, .max_chains = 1)
{
    struct tally tally = {0};

    submit_next(0, &tally);
    drain();
    cr_assert(tally.calls == 50 && tally.failures == 0);
}

TEST(room, that_is_there_is_reported_at_the_next_dispatch)
{
    succeeds(when_room(MIB, MIB));
    succeeds(when_room(0, 0));
    succeeds(when_room(stats().device_limit / 256 * 256, stats().host_limit / 256 * 256));
    cr_assert_eq(stats().device_used + stats().host_used, 0);
}

TEST_WITH(room, that_could_never_be_is_refused, .device_limit = SMALL, .host_limit = 2 * SMALL)
{
    struct outcome *never = outcome_never();

    fails(evgpu_when_room(dev, SMALL + 1, 0, record, never), EVGPU_ENOMEM, "1024");
    fails(evgpu_when_room(dev, 0, 2 * SMALL + 1, record, never), EVGPU_ENOMEM, "2048");
    gives(evgpu_when_room(dev, UINT64_MAX, 0, record, never), EVGPU_ENOMEM);
    gives(evgpu_when_room(dev, 0, UINT64_MAX, record, never), EVGPU_ENOMEM);
    cr_assert_eq(evgpu_pending(gpu), 0);
}

TEST_WITH(room, needs_both_pools_with_sizes_rounded_up, .device_limit = SMALL, .host_limit = SMALL)
{
    for (int host_last = 0; host_last < 2; host_last++) {
        struct evgpu_buf *small[] = {device_buf(1), host_buf(1)};
        struct outcome *room = when_room(SMALL - 255, SMALL - 255);

        cr_assert_eq(stats().room_waiters, 1);
        drop(small[!host_last]);
        still_waits(room);
        drop(small[host_last]);
        cr_assert_eq(room->calls, 0);
        succeeds(room);
    }
}

TEST_WITH(room, comes_when_the_device_lets_go_of_scratch, .device_limit = SMALL)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_new();

    submit(step_set(chain, evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL), 1, gate));
    struct outcome *room = when_room(1, 0);
    still_waits(room);
    gate_open(gate);
    succeeds(room);
}

static void take_the_room(struct outcome *outcome)
{
    if (outcome->status == 0)
        outcome->arg = device_buf(SMALL);
}

TEST_WITH(room, goes_to_waiters_in_order_and_each_finds_it_there, .device_limit = SMALL)
{
    struct evgpu_buf *held = device_buf(SMALL);
    struct outcome *waiters[5];

    for (size_t i = 0; i < COUNT(waiters); i++)
        (waiters[i] = when_room(SMALL, 0))->then = take_the_room;
    for (size_t i = 0; i < COUNT(waiters); i++) {
        still_waits(waiters[i]);
        drop(held);
        succeeds(waiters[i]);
        held = waiters[i]->arg;
    }
}

TEST_WITH(room, that_one_waiter_leaves_goes_to_the_next, .device_limit = SMALL)
{
    struct evgpu_buf *held = device_buf(SMALL);
    struct outcome *first = when_room(SMALL, 0), *second = when_room(SMALL, 0);

    drop(held);
    succeeds(second);
    cr_assert(first->calls && first->turn < second->turn);
}

TEST_WITH(room, a_direct_allocation_may_overtake_a_waiter, .device_limit = SMALL)
{
    struct evgpu_buf *held = device_buf(SMALL);
    struct outcome *room = when_room(SMALL, 0);

    room->then = take_the_room;
    drop(held);
    held = device_buf(1);
    still_waits(room);
    drop(held);
    succeeds(room);
}

TEST_WITH(room, submitting_timing_out_and_retrying_on_a_hung_device_is_bounded, .max_chains = 32,
          .compute_streams = 1, .stream_depth = 4, .device_limit = MIB)
{
    struct gate *hung = gate_new();
    struct evgpu_buf *shared = device_buf(SMALL);
    struct tally tally = {0};
    size_t accepted_chains = 0;

    submit(step_set(chain_new(), shared, 1, hung));
    reach(hung);
    for (size_t i = 0; i < rounds(2000, 500000); i++) {
        struct evgpu_chain *chain = chain_new();
        struct evgpu_buf *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
        evgpu_id id = evgpu_submit(step_add(chain, scratch, shared, 1, NULL), count_call, &tally);

        if (id > 0) {
            gives(evgpu_set_timeout(gpu, id, 0), 0);
            accepted_chains++;
        } else {
            gives(id, EVGPU_EAGAIN);
        }
        RUN_UNTIL(tally.calls == accepted_chains);
        cr_assert(stats().chains_held <= 32 && evgpu_pending(gpu) <= 64);
    }
    cr_assert_leq(stats().device_peak, 33 * SMALL);
    cr_assert(tally.failures == accepted_chains && tally.last_failure == EVGPU_ETIMEDOUT);
    gate_open(hung);
    drain();
    cr_assert_eq(stats().device_used, SMALL);
    holds(shared, 1);
}
