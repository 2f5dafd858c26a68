/* How ends are heard of: in bursts, behind slow kernels, and with the submitter stuck. */
#include "raw.h"

enum { BURST = 40 }; /* as many markers as a stream takes */

/* Whatever is submitted until release_submitter() reaches the submitter as one burst. */
static void hold_submitter(void)
{
    stream(0);
    driver_set("hold=cuLaunchKernel");
    submit(step_empty(chain_on(0)));
    RUN_UNTIL(driver_count("held") == 1);
}

static void release_submitter(void)
{
    driver_set("hold=none");
}

static struct outcome *submit_burst(void)
{
    struct outcome *last = NULL;

    for (int i = 0; i < BURST; i++)
        last = submit(step_empty(chain_on(0)));
    return last;
}

STANDIN_TEST(waiters, do_not_sleep_for_chains_that_have_ended)
{
    driver_set("order=eager");
    hold_submitter();
    struct outcome *last = submit_burst();
    release_submitter();
    succeeds(last);
    cr_assert_lt(driver_count("cuEventSynchronize"), BURST / 4);
}

STANDIN_TEST(waiters, sleep_on_a_kernel_that_outlasts_a_burst)
{
    struct gate *gate = gate_new();

    hold_submitter();
    struct outcome *quick = submit_burst(), *slow = submit(step_gate(chain_on(0), gate));
    release_submitter();
    succeeds(quick);
    reach(gate);
    RUN_UNTIL(driver_count("sleepers") == 1);
    still_waits(slow);
    gate_open(gate);
    succeeds(slow);
}

STANDIN_TEST(waiters, report_no_chain_before_its_kernel_has_ended)
{
    struct gate *gate = gate_new();

    hold_submitter();
    for (int i = 0; i < 12; i++)
        submit(step_empty(chain_on(0)));
    struct outcome *slow = submit(step_gate(chain_on(0), gate)), *last = submit_burst();
    release_submitter();
    reach(gate);
    RUN_UNTIL(stats().chains_succeeded >= 13 && driver_count("sleepers") == 1);
    still_waits(slow);
    gate_open(gate);
    succeeds(last);
}

STANDIN_TEST(waiters, chains_end_while_the_submitter_is_stuck_in_the_driver)
{
    struct evgpu_buf *x = device_buf(KIB), *host = host_buf(KIB);

    module();
    driver_set("pause=kernel,hold=cuMemcpyHtoDAsync");
    struct outcome *last = submit_burst();
    RUN_UNTIL(driver_count("cuEventRecord") == BURST);
    struct outcome *upload = submit(step_copy(chain_new(), x, host));
    RUN_UNTIL(driver_count("held") == 1);
    driver_set("pause=none");
    succeeds(last);
    still_waits(upload);
    release_submitter();
    succeeds(upload);
}

STANDIN_TEST(waiters, a_measured_chain_in_a_burst_gets_its_time)
{
    uint64_t nanoseconds = 0;

    hold_submitter();
    for (int i = 0; i < 12; i++)
        submit(step_empty(chain_on(0)));

    struct evgpu_chain *chain = chain_on(0);

    evgpu_chain_measure(chain, &nanoseconds);
    test_launch_sleep(chain, module(), 2000);
    submit(chain);
    struct outcome *last = submit_burst();
    release_submitter();
    succeeds(last);
    cr_assert_geq(nanoseconds, 1900000);
}

STANDIN_TEST(waiters, a_fault_in_a_burst_ends_every_chain)
{
    struct outcome *lost = on_lost();

    driver_set("fault_after=30");
    hold_submitter();
    struct outcome *last = submit_burst();
    release_submitter();
    ends_with(lost, EVGPU_ELOST);
    ends_with(last, EVGPU_ELOST);
    drain();
}

STANDIN_TEST(waiters, a_step_is_heard_of_while_a_slow_kernel_follows_it)
{
    struct evgpu_buf *x = device_buf(KIB), *host = host_words(KIB, 1);
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_hold(step_copy(chain_new(), x, host), EVGPU_IN(x), gate));

    RUN_UNTIL(evgpu_buf_status(host) == 0);
    holds(x, 1);
    cr_assert_eq(done->calls, 0);
}

STANDIN_TEST(waiters, sleep_on_each_piece_of_a_big_copy)
{
    struct evgpu_buf *x = device_buf(24 * MIB),
                     *host = wrap(EVGPU_BUF_HOST, memory_new(24 * MIB), 24 * MIB, NULL);

    RUN_UNTIL(stats().device_pooled >= 24 * MIB);
    driver_set("pause=upload");

    struct outcome *done = submit(step_copy(chain_new(), x, host));

    RUN_UNTIL(driver_count("sleepers") == 1);
    driver_set("pause=none");
    succeeds(done);
}
