/* The handle: statuses, ids, dispatch, what counts as pending, evgpu_when_idle() and the hook
 * that tells a loop of the state. */
#include <fcntl.h>
#include <string.h>

#include "common.h"

TEST_BARE(handle, the_version_has_three_numbers)
{
    char *rest = (char *)evgpu_version();

    for (int part = 0; part < 3; part++) {
        const char *start = rest;

        (void)strtoul(start, &rest, 10);
        cr_assert_neq(rest, start);
        cr_assert_eq(*rest++, part < 2 ? '.' : '\0');
    }
}

TEST_BARE(handle, each_status_has_a_text_of_its_own)
{
    for (int status = EVGPU_EINVAL; status >= EVGPU_ECLOSED; status--) {
        cr_assert_str_not_empty(evgpu_strerror(status));
        cr_assert_str_neq(evgpu_strerror(status), evgpu_strerror(0));
        cr_assert_str_neq(evgpu_strerror(status), evgpu_strerror(OWN_ERROR));
        for (int other = EVGPU_EINVAL; other > status; other--)
            cr_assert_str_neq(evgpu_strerror(status), evgpu_strerror(other));
    }
    cr_assert_str_not_empty(evgpu_strerror(EVGPU_ECLOSED - 1));
    cr_assert_str_not_empty(evgpu_strerror(INT32_MIN));
    cr_assert_str_not_empty(evgpu_strerror(INT32_MAX));
}

TEST_BARE(handle, a_new_one_is_idle_and_quiet)
{
    gives(evgpu_new(NULL, &gpu), 0);
    cr_assert_eq(evgpu_pending(gpu), 0);
    cr_assert_not(readable(evgpu_fd(gpu), 0));
    gives(evgpu_dispatch(gpu), 0);
    cr_assert_not(readable(evgpu_fd(gpu), 0));
    cr_assert_not_null(evgpu_last_error(gpu));
}

TEST_BARE(handle, its_one_descriptor_closes_on_exec_and_with_the_handle)
{
    int before = count_descriptors();

    gives(evgpu_new(NULL, &gpu), 0);
    open_device("cpu", NULL);
    int fd = evgpu_fd(gpu);
    cr_assert_eq(count_descriptors(), before + 1);
    cr_assert(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    free_handle();
    cr_assert_eq(fcntl(fd, F_GETFD), -1);
}

TEST_BARE(handle, every_free_and_unref_accepts_null)
{
    gives(evgpu_new(NULL, &gpu), 0);
    evgpu_free(NULL);
    evgpu_stream_free(NULL);
    evgpu_buf_unref(NULL);
    evgpu_module_free(NULL);
    evgpu_chain_free(NULL);
    succeeds(when_idle());
}

TEST(handle, callbacks_wait_for_dispatch)
{
    struct gate *ran = counter_new();
    struct outcome *done = submit(step_gate(chain_new(), ran));

    WAIT_UNTIL(gate_left(ran) && readable(evgpu_fd(gpu), 0));
    submit(chain_new());
    drop(device_buf(SMALL));
    stats();
    cr_assert_gt(evgpu_pending(gpu), 0);
    cr_assert_eq(done->calls, 0);
    succeeds(done);
}

TEST(handle, dispatch_returns_how_many_callbacks_it_ran)
{
    struct tally tally = {0};
    size_t reported = 0;

    for (int i = 0; i < 50; i++) {
        struct evgpu_chain *chain = step_empty(chain_new());

        evgpu_notify(chain, count_call, &tally);
        evgpu_on_release(chain, count_call, &tally);
        submit_counted(chain, &tally);
    }
    WAIT_UNTIL((reported += evgpu_dispatch(gpu), evgpu_pending(gpu) == 0));
    cr_assert_eq(tally.calls, 150);
    cr_assert_eq(reported, 150);
}

static void dispatch_inside(struct outcome *outcome)
{
    (void)outcome;
    fails(evgpu_dispatch(gpu), EVGPU_EBUSY, "callback");
}

TEST(handle, dispatch_inside_a_callback_is_refused)
{
    struct outcome *done = submit(chain_new());

    done->then = dispatch_inside;
    succeeds(done);
}

static void take_a_while(int status, void *tally)
{
    for (uint64_t began = now_us(); now_us() - began < 200;)
        continue;
    count_call(status, tally);
}

TEST_BARE(handle, a_long_dispatch_stops_and_makes_the_descriptor_readable_anew)
{
    struct tally tally = {0};

    fixture_open(OPTS(.dispatch_us = 100, .wait = EVGPU_WAIT_SLEEP), NULL);
    for (int i = 0; i < 300; i++)
        cr_assert_gt(evgpu_submit(chain_new(), take_a_while, &tally), 0);
    while (tally.calls < 300) {
        cr_assert(readable(evgpu_fd(gpu), 0), "quiet with %zu of 300 called", tally.calls);
        cr_assert_leq(evgpu_dispatch(gpu), 100);
    }
}

static void submit_again(int status, void *arg)
{
    struct tally *tally = arg;

    count_call(status, tally);
    if (status == 0 && tally->calls < 10000000)
        evgpu_submit(chain_new(), submit_again, tally);
}

TEST(handle, callbacks_that_keep_submitting_do_not_keep_the_loop)
{
    struct tally tally = {0};

    cr_assert_gt(evgpu_submit(chain_new(), submit_again, &tally), 0);
    RUN_UNTIL(tally.calls > 100);
    cr_assert_gt(evgpu_pending(gpu), 0);
    free_handle();
}

TEST(handle, ids_are_never_reused_and_a_stale_one_is_harmless)
{
    enum { IDS = 500 };
    evgpu_id ids[IDS];
    struct tally tally = {0};

    for (size_t i = 0; i < IDS; i++) {
        ids[i] = submit_counted(chain_new(), &tally);
        drain();
        for (size_t j = 0; j < i; j++)
            cr_assert_neq(ids[i], ids[j]);
    }

    struct gate *gate = gate_new();
    struct outcome *live = submit(step_gate(chain_new(), gate));
    for (size_t i = 0; i < IDS; i++) {
        gives(evgpu_cancel(gpu, ids[i]), EVGPU_ENOENT);
        gives(evgpu_set_timeout(gpu, ids[i], 0), EVGPU_ENOENT);
    }
    gate_open(gate);
    succeeds(live);
}

TEST(pending, counts_a_chain_until_the_device_lets_go)
{
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_gate(chain_new(), gate));

    cr_assert_gt(evgpu_pending(gpu), 0);
    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    settle();
    cr_assert_gt(evgpu_pending(gpu), 0);
    gate_open(gate);
    drain();
    cr_assert_eq(gate_left(gate), 1);
}

TEST(pending, counts_a_chain_without_done)
{
    struct gate *ran = counter_new();

    cr_assert_gt(evgpu_submit(step_gate(chain_new(), ran), NULL, NULL), 0);
    cr_assert_gt(evgpu_pending(gpu), 0);
    drain();
    cr_assert_eq(gate_left(ran), 1);
}

TEST(pending, leaves_out_the_lost_callback_referenced_wraps_and_unsubmitted_chains)
{
    struct outcome *released = outcome_once();
    struct evgpu_buf *buf = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, released);
    struct evgpu_chain *chain = step_empty(chain_new());

    evgpu_device_on_lost(dev, record, outcome_never());
    cr_assert_eq(evgpu_pending(gpu), 0);
    evgpu_chain_free(chain);
    drop(buf);
    cr_assert_gt(evgpu_pending(gpu), 0, "the release is due now");
    succeeds(released);
    cr_assert_eq(evgpu_pending(gpu), 0);
}

TEST_BARE(idle, an_idle_handle_answers_at_the_next_dispatch)
{
    gives(evgpu_new(NULL, &gpu), 0);
    struct outcome *first = when_idle(), *second = when_idle();

    cr_assert_gt(evgpu_pending(gpu), 0);
    succeeds(first);
    succeeds(second);
    cr_assert_eq(evgpu_pending(gpu), 0);
}

TEST(idle, waits_for_a_cancelled_chain_that_the_device_holds_and_for_its_release)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = step_gate(chain_new(), gate);
    struct outcome *released = on_release(chain), *done = submit(chain), *idle = when_idle();

    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    still_waits(idle);
    gate_open(gate);
    succeeds(idle);
    cr_assert_eq(released->calls, 1);
    cr_assert_lt(released->turn, idle->turn);
}

static void submit_gate(struct outcome *outcome)
{
    submit(step_gate(chain_new(), outcome->arg));
}

TEST(idle, waits_for_work_that_a_callback_adds)
{
    struct gate *gate = gate_new();
    struct outcome *first = submit(step_empty(chain_new())), *idle = when_idle();

    first->then = submit_gate;
    first->arg = gate;
    reach(gate);
    still_waits(idle);
    gate_open(gate);
    succeeds(idle);
}

TEST(idle, a_later_waiter_waits_for_work_that_an_earlier_one_adds)
{
    struct gate *gate = gate_new();
    struct outcome *first = when_idle(), *second = when_idle();

    first->then = second->then = submit_gate;
    first->arg = second->arg = gate;
    reach(gate);
    settle();
    cr_assert_eq(first->calls + second->calls, 1);
    gate_open(gate);
    drain();
}

/* Spells the states that it is told: i, b and c. */
static void spell_state(int state, void *arg)
{
    char *story = arg;

    cr_assert(state >= EVGPU_STATE_IDLE && state <= EVGPU_STATE_CLOSED);
    cr_assert_neq(fcntl(evgpu_fd(gpu), F_GETFD), -1, "the descriptor is closed already");
    cr_assert_lt(strlen(story), 31);
    story[strlen(story)] = "ibc"[state];
}

TEST(state, the_hook_hears_of_each_change_inside_the_call_that_made_it)
{
    struct gate *gate = gate_new();
    char *story = memory_new(32);

    gives(evgpu_on_state(gpu, spell_state, story), 0);
    cr_assert_str_eq(story, "i");
    submit(step_gate(chain_new(), gate));
    cr_assert_str_eq(story, "ib");
    succeeds(submit(chain_new()));
    cr_assert_str_eq(story, "ib");
    gate_open(gate);
    drain();
    cr_assert_str_eq(story, "ibi");
    free_handle();
    cr_assert_str_eq(story, "ibic");
}

TEST(state, each_kind_of_pending_work_makes_it_busy)
{
    char *story = memory_new(32);
    struct evgpu_module *loaded;

    gives(evgpu_on_state(gpu, spell_state, story), 0);
    when_idle();
    cr_assert_str_eq(story, "ib");
    drain();
    when_room(1, 1);
    cr_assert_str_eq(story, "ibib");
    drain();
    drop(wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, outcome_once()));
    cr_assert_str_eq(story, "ibibib");
    drain();
    struct outcome *load = outcome_once();
    accepted(load, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, load));
    cr_assert_str_eq(story, "ibibibib");
    drain();
    cr_assert_str_eq(story, "ibibibibi");
}

TEST(state, a_hook_set_on_a_busy_handle_hears_busy_first_and_closed_last)
{
    char *story = memory_new(32);

    submit(step_empty(chain_new()));
    gives(evgpu_on_state(gpu, spell_state, story), 0);
    cr_assert_str_eq(story, "b");
    free_handle();
    cr_assert(!strcmp(story, "bc") || !strcmp(story, "bic"), "%s", story);
}

TEST_BARE(state, there_is_one_hook_and_null_removes_it)
{
    char *first = memory_new(32), *second = memory_new(32);

    gives(evgpu_new(NULL, &gpu), 0);
    gives(evgpu_on_state(gpu, spell_state, first), 0);
    fails(evgpu_on_state(gpu, spell_state, second), EVGPU_EBUSY, "hook|already");
    gives(evgpu_on_state(gpu, NULL, NULL), 0);
    succeeds(when_idle());
    gives(evgpu_on_state(gpu, spell_state, second), 0);
    free_handle();
    cr_assert_str_eq(first, "i");
    cr_assert_str_eq(second, "ic");
}
