/* Seeing inside: a device's statistics, labels, and a chain's time on the device. */
#include <stddef.h>
#include <string.h>

#include "common.h"

TEST(stats, start_at_zero)
{
    struct evgpu_device_stats now = stats(), zero = {.size = sizeof(zero)};

    now.device_pooled = now.device_limit = now.host_pooled = now.host_limit = 0;
    cr_assert_arr_eq(&now, &zero, sizeof(now));
}

TEST(stats, count_chains_by_outcome_when_their_done_is_called)
{
    struct gate *gate = gate_new();

    for (int i = 0; i < 5; i++)
        submit(step_empty(chain_on(0)));
    for (int i = 0; i < 4; i++)
        submit(step_return(chain_new(), OWN_ERROR));
    for (int i = 0; i < 3; i++)
        cancel(submit(step_gate(chain_on(1), gate)));
    for (int i = 0; i < 2; i++)
        gives(evgpu_set_timeout(gpu, submit(step_gate(chain_on(1), gate))->id, 0), 0);
    refused(step_copy(chain_new(), NULL, NULL), EVGPU_EINVAL, "NULL");
    evgpu_chain_free(chain_new());

    struct evgpu_device_stats now = stats();
    cr_assert(now.chains_submitted == 14 && now.chains_refused == 1);
    cr_assert_eq(now.chains_succeeded + now.chains_failed + now.chains_cancelled, 0);
    RUN_UNTIL(stats().chains_timed_out == 2);
    gate_open(gate);
    drain();
    now = stats();
    cr_assert(now.chains_succeeded == 5 && now.chains_failed == 4 && now.chains_cancelled == 3);
    cr_assert(now.chains_timed_out == 2 && now.chains_lost == 0 && now.chains_held == 0);
}

TEST(stats, count_launches_and_bytes_that_were_not_skipped)
{
    struct evgpu_buf *x = device_buf(SMALL), *y = device_buf(SMALL), *h = host_words(SMALL, 0);

    for (int result = 0; result < 2; result++) {
        struct evgpu_chain *chain = step_return(chain_new(), result);

        evgpu_copy_range(chain, x, 0, h, 0, 1000);
        evgpu_copy_range(chain, y, 0, x, 0, 200);
        evgpu_copy_range(chain, h, 0, y, 0, 30);
        evgpu_copy_range(chain, h, 500, h, 0, 4);
        evgpu_fill(chain, y, 0, SMALL, 0);
        ends_with(submit(step_empty(step_empty(chain))), result);
    }
    drain();

    struct evgpu_device_stats now = stats();
    cr_assert(now.bytes_uploaded == 1000 && now.bytes_downloaded == 30);
    cr_assert_eq(now.bytes_copied, 204);
    cr_assert(now.launches == 2 && now.bytes_staged == 0);
}

TEST(stats, tell_what_runs_and_what_waits_at_this_moment)
{
    struct gate *kernel_gate = occupy(chain_on(0)), *host_gate = gate_new();

    submit(step_empty(step_empty(step_host_gate(chain_on(1), host_gate))));
    reach(host_gate);
    cr_assert_eq(stats().chains_held, 2);
    cr_assert_eq(stats().steps_running, 2);
    cr_assert_eq(stats().steps_waiting, 2);
    gate_open(host_gate);
    gate_open(kernel_gate);
    drain();
    cr_assert_eq(stats().chains_held + stats().steps_running + stats().steps_waiting, 0);
}

TEST(stats, are_each_device_s_own)
{
    run(step_set(chain_new(), device_buf(SMALL), 1, NULL));
    dev = open_device("cpu", NULL);
    cr_assert_eq(stats().chains_submitted + stats().launches + stats().device_used, 0);
}

TEST(stats, fill_a_short_struct_no_further_and_zero_the_rest_of_a_long_one)
{
    struct {
        struct evgpu_device_stats known;
        uint64_t unknown;
    } space;

    run(chain_new());
    memset(&space, 0xff, sizeof(space));
    space.known.size = offsetof(struct evgpu_device_stats, chains_refused);
    space.known.reserved = 0;
    gives(evgpu_device_stats(dev, &space.known), 0);
    cr_assert_eq(space.known.size, offsetof(struct evgpu_device_stats, chains_refused));
    cr_assert(space.known.chains_submitted == 1 && space.known.chains_refused == UINT64_MAX);

    space.known.size = sizeof(space);
    gives(evgpu_device_stats(dev, &space.known), 0);
    cr_assert(space.known.chains_succeeded == 1 && space.unknown == 0);

    space.known.size = 0;
    gives(evgpu_device_stats(dev, &space.known), EVGPU_EINVAL);
    gives(evgpu_device_stats(dev, NULL), EVGPU_EINVAL);
    cr_assert_eq(evgpu_device_stats(NULL, &space.known), EVGPU_EINVAL);
}

static struct evgpu_chain *labelled(const char *label)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_chain_set_label(chain, label);
    return chain;
}

TEST(label, is_copied_and_names_the_chain_in_its_sentences)
{
    char label[] = "resize %s%n 7";
    struct evgpu_chain *failing = labelled(label), *wrong = labelled(label);
    struct outcome *cancelled = submit(labelled(label));

    explicit_bzero(label, sizeof(label));
    cancel(cancelled);
    refused(step_copy(wrong, NULL, NULL), EVGPU_EINVAL, "resize %s%n 7");
    struct outcome *failed = submit(step_return(failing, OWN_ERROR));
    drain();
    mentions(failed->sentence, "resize %s%n 7");
    mentions(cancelled->sentence, "resize %s%n 7");
}

TEST(label, may_have_63_bytes_and_be_replaced)
{
    char label[65] = {0};

    memset(label, 'x', 63);
    struct evgpu_chain *chain = labelled("first");
    evgpu_chain_set_label(chain, label);
    struct outcome *done = submit(step_return(chain, OWN_ERROR));
    ends_with(done, OWN_ERROR);
    mentions(done->sentence, label);
    cr_assert_null(strstr(done->sentence, "first"));

    label[63] = 'x';
    refused(labelled(label), EVGPU_EINVAL, "63");
    run(labelled(""));
    run(labelled(NULL));
}

TEST(label, is_not_inherited_by_the_next_chain)
{
    run(labelled("stale"));
    drain();
    struct outcome *done = submit(step_return(chain_new(), OWN_ERROR));
    ends_with(done, OWN_ERROR);
    cr_assert_null(strstr(done->sentence, "stale"));
}

static struct evgpu_chain *measured(struct evgpu_chain *chain, uint64_t *nanoseconds)
{
    *nanoseconds = UINT64_MAX;
    evgpu_chain_measure(chain, nanoseconds);
    return chain;
}

static void check_measured(struct outcome *outcome)
{
    cr_assert_neq(*(const uint64_t *)outcome->arg, UINT64_MAX);
}

TEST(measure, adds_up_the_steps_on_all_streams_just_before_done)
{
    needs_kernels_that_sleep();

    uint64_t nanoseconds, began = now_us();
    struct evgpu_chain *chain = chain_on(0);

    test_launch_sleep(chain, module(), 4000);
    measured(chain, &nanoseconds);
    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, stream(1));
    test_launch_sleep(chain, module(), 6000);
    struct outcome *done = submit(step_copy(chain, device_buf(SMALL), host_words(SMALL, 0)));
    done->then = check_measured;
    done->arg = &nanoseconds;
    succeeds(done);
    cr_assert_geq(nanoseconds, 9900000);
    cr_assert_leq(nanoseconds / 1000, now_us() - began);
}

TEST(measure, leaves_out_waiting_and_host_steps)
{
    struct gate *other_stream = gate_new(), *own_stream = occupy(chain_on(1)), *host = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_chain *chain = step_host_gate(step_add(chain_on(1), x, x, 1, NULL), host);
    uint64_t nanoseconds;

    submit(step_set(chain_on(0), x, 1, other_stream));
    uint64_t began = now_us();
    struct outcome *done = submit(measured(step_empty(chain), &nanoseconds));
    readable(-1, 20);
    gate_open(own_stream);
    readable(-1, 20);
    gate_open(other_stream);
    reach(host);
    readable(-1, 20);
    gate_open(host);
    succeeds(done);
    /* However slow the machine, the steps cannot have run during those three waits. */
    cr_assert_leq(nanoseconds / 1000, now_us() - began - 60000);
}

TEST(measure, gives_0_for_a_chain_that_uses_no_stream_and_nothing_for_one_that_fails)
{
    uint64_t host_only, failed, cancelled;

    run(measured(step_return(chain_new(), 0), &host_only));
    submit(measured(step_return(step_empty(chain_new()), OWN_ERROR), &failed));
    cancel(submit(measured(step_empty(chain_new()), &cancelled)));
    drain();
    cr_assert(host_only == 0 && failed == UINT64_MAX && cancelled == UINT64_MAX);
}

TEST(measure, of_many_chains_in_flight_gives_each_its_own_time)
{
    uint64_t nanoseconds[100];

    needs_kernels_that_sleep();
    for (size_t i = 0; i < COUNT(nanoseconds); i++) {
        struct evgpu_chain *chain = chain_new();

        test_launch_sleep(chain, module(), i % 10 == 0 ? 2000 : 0);
        submit(measured(chain, &nanoseconds[i]));
    }
    drain();
    for (size_t i = 0; i < COUNT(nanoseconds); i++)
        cr_assert(nanoseconds[i] != UINT64_MAX && (i % 10 != 0 || nanoseconds[i] >= 1980000));
}
