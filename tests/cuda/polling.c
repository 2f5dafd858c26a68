/* Bursts of chains, in which the submitter looks for completions in the waiters' stead. */
#include "raw.h"

enum { BURST = 48 };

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

STANDIN_TEST(polling_mode, wakes_no_waiter_for_most_of_its_chains)
{
    driver_set("order=eager");
    hold_submitter();
    struct outcome *last = submit_burst();
    release_submitter();
    succeeds(last);
    cr_assert_lt(driver_count("cuEventSynchronize"), BURST / 4);
}

STANDIN_TEST(polling_mode, leaves_a_kernel_that_outlasts_it_to_a_sleeping_waiter)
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

STANDIN_TEST(polling_mode, reports_no_chain_before_its_kernel_has_ended)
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

STANDIN_TEST(polling_mode, chains_end_while_the_submitter_is_stuck_in_the_driver)
{
    struct evgpu_buf *x = device_buf(KIB), *host = host_buf(KIB);

    driver_set("pause=kernel");
    hold_submitter();
    struct outcome *last = submit_burst(), *upload = submit(step_copy(chain_new(), x, host));
    driver_set("hold=cuMemcpyHtoDAsync");
    RUN_UNTIL(driver_count("cuLaunchKernel") == BURST + 1 && driver_count("held") == 1);
    driver_set("pause=none");
    succeeds(last);
    still_waits(upload);
    release_submitter();
    succeeds(upload);
}

STANDIN_TEST(polling_mode, a_measured_chain_in_its_midst_gets_its_time)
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

STANDIN_TEST(polling_mode, a_fault_in_its_midst_ends_every_chain)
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
