/* evgpu_notify(), evgpu_on_release() and done: when each is called, with what, in what order. */
#include "common.h"

static void in_this_order(struct outcome *first, struct outcome *second)
{
    RUN_UNTIL(first->calls && second->calls);
    cr_assert_lt(first->turn, second->turn);
}

TEST(chain, without_steps_succeeds_and_reports)
{
    struct evgpu_chain *chain = chain_new();
    struct outcome *notified = notify(chain), *released = on_release(chain), *done = submit(chain);

    succeeds(notified);
    succeeds(done);
    succeeds(released);
    in_this_order(notified, done);
    in_this_order(done, released);
}

static struct evgpu_chain *chain_that_must_stay_silent(struct gate *gate)
{
    struct evgpu_chain *chain = step_host_gate(step_gate(chain_new(), gate), gate);

    evgpu_call(chain, NULL, 0, gate_step, gate);
    evgpu_notify(chain, record, outcome_never());
    evgpu_on_release(chain, record, outcome_never());
    evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
    return chain;
}

TEST(chain, nothing_is_called_of_one_that_is_freed_or_refused)
{
    struct gate *ran = counter_new();
    struct evgpu_buf *x = device_words(SMALL, 1);
    struct evgpu_chain *chain = step_set(chain_that_must_stay_silent(ran), x, 2, NULL);

    evgpu_chain_free(step_set(chain_that_must_stay_silent(ran), x, 2, NULL));
    evgpu_fill(chain, x, 0, SMALL + 1, 0);
    refused(chain, EVGPU_EINVAL, "fill");
    cr_assert_eq(evgpu_pending(gpu), 0);
    settle();
    cr_assert_eq(gate_entered(ran), 0);
    cr_assert_eq(stats().device_used, SMALL);
    gives(evgpu_buf_status(x), 0);
    holds(x, 1);
}

TEST(notify, reports_on_the_steps_so_far_while_later_ones_run)
{
    struct gate *first = gate_new(), *second = gate_new();
    struct evgpu_chain *chain = step_gate(chain_new(), first);
    struct outcome *notified = notify(chain), *done = submit(step_gate(chain, second));

    reach(first);
    still_waits(notified);
    gate_open(first);
    succeeds(notified);
    still_waits(done);
    gate_open(second);
    succeeds(done);
}

TEST(notify, does_not_hold_up_the_rest_until_the_loop_has_heard)
{
    struct gate *later = counter_new();
    struct evgpu_chain *chain = step_empty(chain_new());
    struct outcome *notified = notify(chain), *released = on_release(chain);

    submit(step_gate(chain, later));
    WAIT_UNTIL(gate_left(later));
    cr_assert_eq(notified->calls + released->calls, 0);
    succeeds(notified);
    succeeds(released);
}

TEST(notify, gets_0_before_a_failure_and_the_failure_after_it)
{
    struct evgpu_chain *chain = step_empty(chain_new());
    struct outcome *before = notify(chain);
    struct outcome *after = notify(step_return(chain, OWN_ERROR));
    struct outcome *last = notify(step_empty(chain)), *done = submit(chain);

    ends_with(done, OWN_ERROR);
    succeeds(before);
    ends_with(after, OWN_ERROR);
    ends_with(last, OWN_ERROR);
    in_this_order(before, after);
    in_this_order(last, done);
}

TEST(notify, comes_before_done_when_the_chain_is_cancelled_under_a_running_step)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = step_gate(chain_new(), gate);
    struct outcome *middle = notify(chain), *last = notify(step_empty(chain));
    struct outcome *done = submit(chain);

    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    in_this_order(middle, done);
    in_this_order(last, done);
    ends_with(middle, EVGPU_ECANCELED);
    ends_with(last, EVGPU_ECANCELED);
}

static void cancel_arg(struct outcome *outcome)
{
    cancel(outcome->arg);
}

TEST(notify, may_cancel_its_own_chain)
{
    struct evgpu_chain *chain = step_empty(chain_new());
    struct outcome *first = notify(chain), *second = notify(chain), *released = on_release(chain);

    first->then = cancel_arg;
    first->arg = submit(chain);
    ends_with(first->arg, EVGPU_ECANCELED);
    in_this_order(second, first->arg);
    succeeds(released);
}

TEST(on_release, precedes_done_in_the_middle_and_follows_it_at_the_end)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = step_empty(chain_new());
    struct outcome *middle = on_release(chain), *end = on_release(step_gate(chain, gate));
    struct outcome *notified = notify(chain), *also_end = on_release(chain), *done = submit(chain);

    succeeds(middle);
    still_waits(end);
    gate_open(gate);
    in_this_order(notified, done);
    in_this_order(done, end);
    in_this_order(done, also_end);
    succeeds(end);
    succeeds(also_end);
}

TEST(on_release, precedes_done_in_the_middle_of_a_chain_that_fails)
{
    struct evgpu_chain *chain = step_empty(chain_new());
    struct outcome *before = on_release(chain);
    struct outcome *after = on_release(step_empty(step_return(chain, OWN_ERROR)));
    struct outcome *end = on_release(step_empty(chain)), *done = submit(chain);

    in_this_order(before, done);
    in_this_order(after, done);
    in_this_order(done, end);
    succeeds(before);
    ends_with(after, OWN_ERROR);
    ends_with(end, OWN_ERROR);
}

TEST(on_release, waits_for_the_device_after_a_cancel_and_tells_what_ran)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = step_gate(chain_new(), gate);
    struct outcome *ran = on_release(chain), *skipped = on_release(step_return(chain, 0));
    struct outcome *done = submit(chain);

    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    still_waits(ran);
    still_waits(skipped);
    gate_open(gate);
    succeeds(ran);
    ends_with(skipped, EVGPU_ECANCELED);
}

TEST(on_release, is_called_for_a_chain_without_done)
{
    struct evgpu_chain *chain = step_empty(chain_new());
    struct outcome *notified = notify(chain), *released = on_release(chain);

    cr_assert_gt(evgpu_submit(chain, NULL, NULL), 0);
    succeeds(notified);
    succeeds(released);
}

TEST(on_release, after_an_upload_hands_back_its_source_while_the_kernel_runs)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *in = host_words(SMALL, 4), *x = device_buf(SMALL);
    struct evgpu_chain *chain = step_copy(chain_new(), x, in);
    struct outcome *released = on_release(chain);

    submit(step_add(chain, x, x, 1, gate));
    succeeds(released);
    pattern_write(evgpu_buf_data(in), SMALL, 1);
    gate_open(gate);
    holds(x, 5);
}

/* Gives a later chain's write the time to go wrong. */
static void read_result_slowly(struct outcome *outcome)
{
    readable(-1, 10);
    holds(outcome->arg, 1);
}

TEST(done, may_read_the_host_buffer_that_it_wrote_though_a_later_chain_writes_it)
{
    struct evgpu_buf *first = device_words(SMALL, 1), *second = device_words(SMALL, 2);
    struct evgpu_buf *outs[] = {host_buf(SMALL),
                                wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, NULL)};

    for (size_t i = 0; i < 2 * COUNT(outs); i++) {
        struct evgpu_buf *out = outs[i % 2];
        struct evgpu_chain *chain = step_copy(chain_new(), out, first);
        struct outcome *done = submit(step_empty(chain));

        done->then = read_result_slowly;
        done->arg = out;
        run(i < 2 ? step_copy(chain_new(), out, second)
                  : step_host_write(chain_new(), out, 2, NULL));
        succeeds(done);
        holds(out, 2);
    }
}

TEST(done, that_is_far_off_holds_up_later_writers_of_its_result_but_not_readers)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL), *out = host_buf(SMALL);
    struct evgpu_buf *other = device_words(SMALL, 2);
    struct outcome *done = submit(step_gate(step_copy(chain_new(), out, x), gate));

    done->then = read_result_slowly;
    done->arg = out;
    reach(gate);
    run(step_copy(chain_new(), y, out));
    struct outcome *writer = submit(step_copy(chain_new(), out, other));
    still_waits(writer);
    gate_open(gate);
    succeeds(writer);
    holds(out, 2);
    holds(y, 1);
}

static void overwrite_result(struct outcome *outcome)
{
    submit(step_host_write(chain_new(), outcome->arg, 2, NULL));
    read_result_slowly(outcome);
}

TEST(done, may_read_its_result_after_submitting_a_chain_that_writes_it)
{
    struct evgpu_buf *out = host_buf(SMALL), *x = device_words(SMALL, 1);
    struct outcome *done = submit(step_copy(chain_new(), out, x));

    done->then = overwrite_result;
    done->arg = out;
    drain();
    holds(out, 2);
}

TEST(done, has_nothing_to_read_in_a_buffer_of_no_bytes_so_holds_up_no_writer_of_it)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *token = host_buf(0);

    submit(step_gate(step_host_write(chain_new(), token, 1, NULL), gate));
    run(step_host_write(chain_new(), token, 2, NULL));
    cr_assert_eq(gate_left(gate), 0);
}
