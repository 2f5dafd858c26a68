/* evgpu_event_attach(), and the promise that a libevent loop's timers go on whatever the device
 * is doing. */
#include <event2/event.h>
#include <evgpu/libevent.h>
#include <string.h>

#include "common.h"

static struct event_base *attach(void)
{
    struct event_base *base = event_base_new();

    gives(evgpu_event_attach(gpu, base), 0);
    return base;
}

static void detach(struct event_base *base)
{
    gates_open_all();
    free_handle();
    cr_assert_eq(event_base_get_num_events(base, EVENT_BASE_COUNT_ADDED), 0);
    event_base_free(base);
}

struct ticker {
    struct event_base *base;
    unsigned ticks_left;
};

static void tick(evutil_socket_t fd, short what, void *arg)
{
    struct ticker *ticker = arg;

    (void)fd, (void)what;
    if (--ticker->ticks_left == 0)
        event_base_loopbreak(ticker->base);
}

/* Runs the loop until a timer of 1 ms has fired a few times, which it cannot if a call blocks. */
static void the_tick_holds(struct event_base *base)
{
    struct ticker ticker = {base, 10};
    struct event *timer = event_new(base, -1, EV_PERSIST, tick, &ticker);

    event_add(timer, &(struct timeval){0, 1000});
    cr_assert_eq(event_base_dispatch(base), 0);
    cr_assert_eq(ticker.ticks_left, 0);
    event_free(timer);
}

TEST(libevent, the_loop_lives_exactly_while_work_is_pending)
{
    struct event_base *base = attach();

    cr_assert_eq(event_base_dispatch(base), 1, "an idle handle keeps no loop alive");
    for (uint32_t round = 0; round < 3; round++) {
        struct evgpu_buf *x = device_buf(SMALL), *out = host_buf(SMALL);
        struct outcome *done = submit(step_copy(step_set(chain_new(), x, round, NULL), out, x));

        cr_assert_eq(event_base_dispatch(base), 1);
        cr_assert(done->calls == 1 && done->status == 0);
        holds(out, round);
    }
    detach(base);
}

TEST(libevent, work_from_before_the_attachment_is_dispatched)
{
    struct outcome *done = submit(step_empty(chain_new()));
    struct event_base *base = attach();

    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert_eq(done->calls, 1);
    detach(base);
}

static void open_gate(evutil_socket_t fd, short what, void *gate)
{
    (void)fd, (void)what;
    gate_open(gate);
}

TEST(libevent, the_loop_outlives_a_cancelled_chain_until_the_device_lets_go)
{
    struct event_base *base = attach();
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = step_gate(chain_new(), gate);
    struct outcome *released = on_release(chain), *done = submit(chain);

    reach(gate);
    cancel(done);
    event_base_once(base, -1, EV_TIMEOUT, open_gate, gate, &(struct timeval){0, 5000});
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert_eq(released->calls, 1);
    detach(base);
}

TEST(libevent, a_handle_has_one_base)
{
    struct event_base *base = attach(), *other = event_base_new();

    fails(evgpu_event_attach(gpu, other), EVGPU_EBUSY, "already|hook");
    fails(evgpu_event_attach(gpu, NULL), EVGPU_EINVAL, "base");
    cr_assert_eq(evgpu_event_attach(NULL, base), EVGPU_EINVAL);
    event_base_free(other);
    struct outcome *done = submit(chain_new());
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert_eq(done->calls, 1);
    detach(base);
}

static void free_inside(struct outcome *outcome)
{
    (void)outcome;
    evgpu_free(gpu);
}

TEST(libevent, the_loop_ends_when_a_callback_frees_the_handle)
{
    struct event_base *base = attach();

    submit(step_empty(chain_new()))->then = free_inside;
    submit(step_empty(chain_new()));
    cr_assert_eq(event_base_dispatch(base), 1);
    gpu = NULL;
    detach(base);
}

TEST(libevent, one_base_serves_two_handles)
{
    struct event_base *base = attach();
    struct outcome *first = submit(step_empty(chain_new())), *second = outcome_once();
    struct evgpu *other;

    gives(evgpu_new(NULL, &other), 0);
    gives(evgpu_event_attach(other, base), 0);
    accepted(second, evgpu_when_idle(other, record, second));
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert(first->calls && second->calls);
    evgpu_free(other);
    detach(base);
}

TEST_BARE(tick, holds_behind_a_gate_in_each_wait_mode)
{
    for (uint32_t wait = EVGPU_WAIT_ADAPTIVE; wait <= EVGPU_WAIT_SPIN; wait++) {
        fixture_open(OPTS(.wait = wait), NULL);
        struct event_base *base = attach();
        struct gate *gate = occupy(chain_new());

        the_tick_holds(base);
        cr_assert_eq(gate_left(gate), 0);
        detach(base);
        fixture_close();
    }
}

static void submit_again(int status, void *tally)
{
    count_call(status, tally);
    if (status == 0)
        evgpu_submit(step_empty(chain_new()), submit_again, tally);
}

TEST(tick, holds_during_a_storm_of_completions)
{
    struct event_base *base = attach();
    struct tally tally = {0};

    for (int i = 0; i < 64; i++)
        cr_assert_gt(evgpu_submit(step_empty(chain_new()), submit_again, &tally), 0);
    RUN_UNTIL(tally.calls > 64);
    the_tick_holds(base);
    cr_assert_eq(tally.failures, 0);
    detach(base);
}

TEST(tick, holds_while_a_download_into_ordinary_memory_waits_for_a_kernel)
{
    struct event_base *base = attach();
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(MIB), *other = device_words(SMALL, 5);
    struct evgpu_buf *pageable = wrap(EVGPU_BUF_HOST, memory_new(MIB), MIB, NULL);
    struct evgpu_buf *also_pageable = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, NULL);
    struct outcome *done = submit(step_copy(step_set(chain_on(0), x, 7, gate), pageable, x));

    reach(gate);
    the_tick_holds(base);
    run(step_copy(step_add(chain_on(1), other, other, 1, NULL), also_pageable, other));
    holds(also_pageable, 6);
    cr_assert_eq(done->calls, 0);
    gate_open(gate);
    succeeds(done);
    holds(pageable, 7);
    detach(base);
}

TEST(tick, holds_while_a_module_loads_and_first_launches_behind_a_gate)
{
    struct event_base *base = attach();
    struct gate *gate = occupy(chain_on(0));
    struct evgpu_module *loaded = NULL;
    struct outcome *load = outcome_once();

    accepted(load, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, load));
    the_tick_holds(base);
    /* The driver's load may wait for the running kernel. */
    if (target_is_cuda())
        gate_open(gate);
    succeeds(load);

    struct evgpu_chain *chain = chain_on(0);
    struct evgpu_buf *x = device_buf(SMALL);
    test_launch_set(chain, loaded, x, 3, NULL);
    submit(chain);
    the_tick_holds(base);
    gate_open(gate);
    holds(x, 3);
    detach(base);
}
