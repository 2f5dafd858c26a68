/* evgpu_cancel() and evgpu_set_timeout(), on every kind of id. */
#include <pthread.h>

#include "common.h"

static void time_out(const struct outcome *outcome)
{
    gives(evgpu_set_timeout(gpu, outcome->id, 1000), 0);
}

/* Most promises hold for both ways of stopping work. */
static const struct way {
    void (*stop)(const struct outcome *outcome);
    int status;
} both_ways[] = {{cancel, EVGPU_ECANCELED}, {time_out, EVGPU_ETIMEDOUT}};

#define FOR_BOTH_WAYS(way) \
    for (const struct way *way = both_ways; way < both_ways + COUNT(both_ways); way++)

static void stop(const struct way *way, struct outcome *outcome)
{
    way->stop(outcome);
    ends_with(outcome, way->status);
}

TEST(stop, done_does_not_wait_for_the_device_and_the_running_step_still_counts)
{
    FOR_BOTH_WAYS(way)
    {
        struct gate *gate = gate_new();
        struct evgpu_buf *x = device_buf(SMALL);
        struct outcome *done = submit(step_set(chain_new(), x, 5, gate));

        reach(gate);
        stop(way, done);
        cr_assert_str_not_empty(done->sentence);
        cr_assert_eq(gate_left(gate), 0);
        gives(evgpu_buf_status(x), EVGPU_EBUSY);
        gate_open(gate);
        holds(x, 5);
    }
}

TEST(stop, steps_that_wait_in_the_library_are_skipped)
{
    FOR_BOTH_WAYS(way)
    {
        struct gate *gate = gate_new(), *ran = counter_new();
        struct evgpu_buf *h = host_words(SMALL, 1), *x = device_words(SMALL, 2);
        struct evgpu_chain *chain = step_host_gate(step_gate(chain_behind(gate), ran), ran);

        evgpu_call(step_copy(chain, h, x), NULL, 0, gate_step, ran);
        stop(way, submit(chain));
        gate_open(gate);
        drain();
        cr_assert_eq(gate_entered(ran), 0);
        holds(h, 1);
    }
}

TEST_WITH(stop, steps_that_a_shallow_stream_did_not_have_never_run, .stream_depth = 2)
{
    struct gate *gate = occupy(chain_on(0)), *ran = counter_new();
    struct outcome *requests[50];

    for (size_t i = 0; i < COUNT(requests); i++)
        requests[i] = submit(step_gate(chain_on(0), ran));
    settle();
    for (size_t i = 0; i < COUNT(requests); i++)
        cancel(requests[i]);
    for (size_t i = 0; i < COUNT(requests); i++)
        ends_with(requests[i], EVGPU_ECANCELED);
    gate_open(gate);
    drain();
    cr_assert_leq(gate_entered(ran), target_is_cpu() ? 0 : 1);
}

TEST_WITH(stop, a_chain_behind_a_full_stream_is_let_go_while_the_device_hangs, .stream_depth = 1)
{
    occupy(chain_on(0));
    FOR_BOTH_WAYS(way)
    {
        struct evgpu_chain *chain = chain_on(0);

        step_set(chain, evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL), 1, NULL);
        struct outcome *released = on_release(step_empty(chain));
        stop(way, submit(chain));
        ends_with(released, way->status);
        RUN_UNTIL(stats().device_used == 0 && stats().chains_held == 1);
    }
}

TEST_WITH(stop, leaves_the_chains_around_it_alone, .stream_depth = 3)
{
    struct gate *gate = occupy(chain_on(0));
    struct evgpu_buf *buffers[30];
    struct outcome *outcomes[30];

    for (uint32_t i = 0; i < COUNT(buffers); i++) {
        buffers[i] = device_buf(SMALL);
        outcomes[i] = submit(step_set(chain_on(0), buffers[i], i, NULL));
    }
    for (size_t i = 1; i < COUNT(buffers); i += 2)
        cancel(outcomes[i]);
    gate_open(gate);
    for (uint32_t i = 0; i < COUNT(buffers); i += 2) {
        succeeds(outcomes[i]);
        holds(buffers[i], i);
    }
}

TEST(stop, done_waits_for_the_chain_s_running_offload)
{
    FOR_BOTH_WAYS(way)
    {
        struct gate *gate = gate_new(), *after = counter_new();
        struct outcome *done = submit(step_gate(step_host_gate(chain_new(), gate), after));

        reach(gate);
        way->stop(done);
        /* A timeout can be replaced until it has struck. */
        RUN_UNTIL(evgpu_set_timeout(gpu, done->id, 0) == EVGPU_ENOENT);
        still_waits(done);
        gate_open(gate);
        ends_with(done, way->status);
        drain();
        cr_assert_eq(gate_entered(after), 0);
    }
}

TEST_BARE(stop, done_does_not_wait_for_an_offload_that_has_not_started)
{
    struct gate *busy = gate_new(), *ran = counter_new();

    fixture_open(OPTS(.worker_threads = 1), NULL);
    submit(step_host_gate(chain_new(), busy));
    reach(busy);
    FOR_BOTH_WAYS(way)
    {
        stop(way, submit(step_host_gate(chain_new(), ran)));
    }
    gate_open(busy);
    drain();
    cr_assert_eq(gate_entered(ran), 0);
}

TEST(stop, takes_a_wait_for_idleness)
{
    occupy(chain_new());
    FOR_BOTH_WAYS(way)
    {
        stop(way, when_idle());
    }
}

TEST_WITH(stop, takes_a_wait_for_room_and_lets_the_next_waiter_through, .device_limit = 2 * SMALL)
{
    device_buf(SMALL);
    FOR_BOTH_WAYS(way)
    {
        struct outcome *big = when_room(2 * SMALL, 0), *small = when_room(SMALL, 0);

        still_waits(small);
        stop(way, big);
        succeeds(small);
        cr_assert_eq(stats().room_waiters, 0);
    }
}

TEST(stop, takes_a_module_load_which_then_gives_no_module)
{
    for (int waited = 0; waited < 2; waited++) {
        struct evgpu_module *loaded = NULL;
        struct outcome *load = outcome_once();

        accepted(load, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, load));
        WAIT_UNTIL(!waited || readable(evgpu_fd(gpu), 0));
        cancel(load);
        ends_with(load, EVGPU_ECANCELED);
        cr_assert_null(loaded);
    }
}

TEST(timeout, races_a_module_load_and_the_module_comes_only_with_0)
{
    struct evgpu_module *loaded = NULL;
    struct outcome *load = outcome_once();

    accepted(load, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, load));
    gives(evgpu_set_timeout(gpu, load->id, 0), 0);
    RUN_UNTIL(load->calls);
    cr_assert(load->status == (loaded ? 0 : EVGPU_ETIMEDOUT), "status %d", load->status);
}

TEST(stop, takes_only_once)
{
    struct gate *gate = gate_new();

    FOR_BOTH_WAYS(way)
    {
        struct outcome *done = submit(step_gate(chain_new(), gate));

        stop(way, done);
        fails(evgpu_cancel(gpu, done->id), EVGPU_ENOENT, "id");
        fails(evgpu_set_timeout(gpu, done->id, 1), EVGPU_ENOENT, "id");
    }

    struct outcome *done = submit(step_gate(chain_new(), gate));
    gives(evgpu_set_timeout(gpu, done->id, 0), 0);
    cancel(done);
    gives(evgpu_cancel(gpu, done->id), EVGPU_ENOENT);
    gives(evgpu_set_timeout(gpu, done->id, 0), EVGPU_ENOENT);
    ends_with(done, EVGPU_ECANCELED);
}

TEST(stop, knows_no_id_that_was_never_given)
{
    struct outcome *live = submit(step_empty(chain_new()));
    const evgpu_id ids[] = {0, -1, EVGPU_EINVAL, INT64_MAX, INT64_MIN, live->id + 1, live->id - 1};

    for (size_t i = 0; i < COUNT(ids); i++) {
        gives(evgpu_cancel(gpu, ids[i]), EVGPU_ENOENT);
        gives(evgpu_set_timeout(gpu, ids[i], 0), EVGPU_ENOENT);
    }
    succeeds(live);
}

TEST(cancel, takes_work_that_has_ended_until_its_done_is_called)
{
    struct gate *ran = counter_new();
    struct outcome *done = submit(step_gate(chain_new(), ran)), *empty = submit(chain_new());
    struct outcome *room = when_room(1, 1), *idle = when_idle();

    WAIT_UNTIL(gate_left(ran));
    cancel(done), cancel(empty), cancel(room), cancel(idle);
    ends_with(done, EVGPU_ECANCELED);
    ends_with(empty, EVGPU_ECANCELED);
    ends_with(room, EVGPU_ECANCELED);
    ends_with(idle, EVGPU_ECANCELED);
}

static void cancel_self_and_peer(struct outcome *outcome)
{
    struct outcome *peer = outcome->arg;

    gives(evgpu_cancel(gpu, outcome->id), EVGPU_ENOENT);
    gives(evgpu_cancel(gpu, peer->id), peer->calls ? EVGPU_ENOENT : 0);
}

TEST(cancel, from_a_callback_takes_a_chain_that_is_due_in_the_same_dispatch)
{
    struct outcome *a = submit(chain_new()), *b = submit(chain_new());

    a->then = b->then = cancel_self_and_peer;
    a->arg = b;
    b->arg = a;
    drain();
    cr_assert_eq((a->turn < b->turn ? a : b)->status, 0);
    cr_assert_eq((a->turn < b->turn ? b : a)->status, EVGPU_ECANCELED);
}

static int cancel_own_chain(void *const *args, void *done)
{
    cancel(*(struct outcome **)done);
    return *(const int *)args[0];
}

TEST(cancel, from_the_chain_s_own_call_wins_over_its_result)
{
    for (int result = 0; result < 2; result++) {
        struct gate *after = counter_new();
        struct evgpu_chain *chain = chain_new();
        struct outcome *done;

        evgpu_call(chain, &EVGPU_VALUE(result), 1, cancel_own_chain, &done);
        done = submit(step_gate(chain, after));
        ends_with(done, EVGPU_ECANCELED);
        drain();
        cr_assert_eq(gate_entered(after), 0);
    }
}

TEST(cancel, works_on_a_chain_without_done)
{
    struct gate *gate = gate_new(), *ran = counter_new();
    evgpu_id id = evgpu_submit(step_gate(chain_behind(gate), ran), NULL, NULL);

    gives(evgpu_cancel(gpu, id), 0);
    gate_open(gate);
    drain();
    cr_assert_eq(gate_entered(ran), 0);
}

TEST(cancel, at_any_moment_reports_exactly_what_happened)
{
    struct evgpu_buf *x = device_buf(16);
    uint64_t seed = 3;

    for (uint32_t i = 0; i < rounds(200, 4000); i++) {
        struct gate *ran = counter_new();
        struct evgpu_chain *chain = step_set(step_empty(chain_new()), x, i, ran);
        struct outcome *released = on_release(chain), *done = submit(chain);

        for (uint64_t end = now_us() + random_next(&seed) % 60; now_us() < end;)
            evgpu_dispatch(gpu);
        ends_with(done, evgpu_cancel(gpu, done->id) == 0 ? EVGPU_ECANCELED : 0);
        drain();
        cr_assert_eq(released->status == 0, gate_entered(ran) == 1, "round %u", i);
        gives(evgpu_buf_status(x), released->status == 0 ? 0 : EVGPU_EDEPEND);
    }
}

TEST_WITH(cancel, takes_each_of_very_many_chains_in_any_order, .stream_depth = 1)
{
    const size_t count = rounds(1 << 14, 1 << 19);
    evgpu_id *ids = memory_new(count * sizeof(*ids));
    struct tally tally = {0};

    occupy(chain_on(0));
    for (size_t i = 0; i < count; i++) {
        ids[i] = submit_counted(step_empty(chain_on(0)), &tally);
        gives(evgpu_set_timeout(gpu, ids[i], 3600000000 + i * 7919 % count), 0);
    }
    for (size_t i = 0; i < count; i++)
        gives(evgpu_cancel(gpu, ids[i * 104729 % count]), 0);
    RUN_UNTIL(tally.calls == count);
    cr_assert(tally.failures == count && tally.last_failure == EVGPU_ECANCELED);
}

TEST(timeout, wakes_the_descriptor_no_sooner_than_asked_and_leaves_buffers_held)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);
    struct outcome *done = submit(step_set(chain_new(), x, 1, gate));

    drop(x);
    reach(gate);
    uint64_t began = now_us();
    gives(evgpu_set_timeout(gpu, done->id, 50000), 0);
    ends_with(done, EVGPU_ETIMEDOUT);
    cr_assert_geq(now_us() - began, 50000);
    cr_assert_eq(gate_left(gate), 0);
    cr_assert_eq(stats().device_used, SMALL);
}

TEST(timeout, a_later_one_replaces_an_earlier_one_in_either_direction)
{
    struct gate *gate = gate_new();
    struct outcome *put_off = submit(step_gate(chain_new(), gate));
    struct outcome *brought_forward = submit(step_gate(chain_new(), gate));

    gives(evgpu_set_timeout(gpu, put_off->id, 1), 0);
    gives(evgpu_set_timeout(gpu, put_off->id, UINT64_MAX), 0);
    gives(evgpu_set_timeout(gpu, brought_forward->id, 3600000000), 0);
    settle();
    gives(evgpu_set_timeout(gpu, brought_forward->id, 2000), 0);
    ends_with(brought_forward, EVGPU_ETIMEDOUT);
    gate_open(gate);
    succeeds(put_off);
}

TEST(timeout, of_work_that_has_ended_keeps_nothing_pending)
{
    struct outcome *done = submit(step_empty(chain_new()));

    gives(evgpu_set_timeout(gpu, done->id, 3600000000), 0);
    succeeds(done);
    drain();
    gives(evgpu_set_timeout(gpu, done->id, 1), EVGPU_ENOENT);
}

static void check_not_early(struct outcome *outcome)
{
    cr_assert_geq(now_us(), *(const uint64_t *)outcome->arg);
}

TEST(timeout, many_each_strike_once_and_none_early)
{
    struct outcome *outcomes[200];
    uint64_t due[200], seed = 2;

    occupy(chain_new());
    for (size_t i = 0; i < COUNT(outcomes); i++) {
        uint64_t span = random_next(&seed) % 20000;

        outcomes[i] = when_idle();
        outcomes[i]->then = check_not_early;
        outcomes[i]->arg = &due[i];
        due[i] = now_us() + span;
        gives(evgpu_set_timeout(gpu, outcomes[i]->id, i % 3 ? span : 3600000000), 0);
    }
    for (size_t i = 0; i < COUNT(outcomes); i++) {
        if (i % 3)
            ends_with(outcomes[i], EVGPU_ETIMEDOUT);
    }
    for (size_t i = 0; i < COUNT(outcomes); i += 3) {
        cr_assert_eq(outcomes[i]->calls, 0);
        outcomes[i]->then = NULL;
    }
}

TEST_BARE(timeout, spares_a_chain_that_ended_before_the_loop_looked)
{
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), NULL);
    struct outcome *done = ends_unseen(step_empty(chain_new()));

    gives(evgpu_set_timeout(gpu, done->id, 1), 0);
    readable(-1, 20); /* too short a time for the alarm could only hide a fault */
    succeeds(done);
}

struct cancel_request {
    struct evgpu *gpu;
    evgpu_id id;
    int status;
};

static void *request_cancel(void *arg)
{
    struct cancel_request *request = arg;

    request->status = evgpu_request_cancel(request->gpu, request->id);
    return NULL;
}

TEST(stop, another_thread_s_request_wakes_the_loop_and_cancels)
{
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_gate(chain_new(), gate));
    struct cancel_request request = {gpu, done->id, -1};
    pthread_t thread;

    reach(gate);
    still_waits(done);
    cr_assert_eq(pthread_create(&thread, NULL, request_cancel, &request), 0);
    pthread_join(thread, NULL);
    cr_assert_eq(request.status, 0);
    ends_with(done, EVGPU_ECANCELED);
}

TEST(stop, a_request_for_an_id_that_is_not_pending_does_nothing)
{
    struct outcome *ended = submit(step_empty(chain_new()));

    succeeds(ended);

    struct outcome *next = submit(step_empty(chain_new()));

    gives(evgpu_request_cancel(gpu, ended->id), 0);
    gives(evgpu_request_cancel(gpu, EVGPU_EAGAIN), 0);
    gives(evgpu_request_cancel(NULL, next->id), EVGPU_EINVAL);
    succeeds(next);
    gives(evgpu_request_cancel(gpu, next->id), 0); /* left for evgpu_free() */
}
