/* A faulted GPU, in the ways that only the driver can show it. */
#include <evgpu/cuda_interop.h>

#include "raw.h"

enum { PENDING = 100 };

static void all_end_after_one_notice(const char *fault)
{
    struct outcome *lost = on_lost(), *chains[PENDING];
    struct evgpu_buf *host = host_buf(KIB);

    driver_set("pause=kernel");
    for (size_t i = 0; i < PENDING; i++) {
        struct evgpu_chain *chain = chain_new();
        struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, KIB);

        chains[i] = submit(step_copy(step_set(chain, x, 1, NULL), host, x));
    }
    RUN_UNTIL(driver_count("sleepers") > 0);
    settle();
    driver_set(fault);
    for (size_t i = 0; i < PENDING; i++) {
        ends_with(chains[i], EVGPU_ELOST);
        cr_assert(lost->calls == 1 && lost->turn < chains[i]->turn);
    }
    mentions(lost->sentence, "LAUNCH_FAILED|719");
    refused(chain_new(), EVGPU_ELOST, "lost|fault");
    drain();
}

STANDIN_TEST(loss, ends_every_chain_when_the_driver_wakes_its_waiters)
{
    all_end_after_one_notice("fault=0");
}

static void wake_and_close(void)
{
    driver_set("wake=1");
    WAIT_UNTIL(driver_count("sleepers") == 0);
}

STANDIN_TEST(loss, and_when_it_never_does)
{
    all_end_after_one_notice("wake=0,fault=0");
    cr_assert_gt(driver_count("sleepers"), 0);
    wake_and_close();
}

/* Only a device with a loss callback is probed while it seems idle. */
STANDIN_TEST(loss, nor_does_that_need_a_loss_callback)
{
    driver_set("pause=kernel");

    struct outcome *done = submit(step_empty(chain_new()));

    RUN_UNTIL(driver_count("sleepers") > 0);
    settle();
    driver_set("wake=0,fault=0");
    ends_with(done, EVGPU_ELOST);
    wake_and_close();
}

/* In a child, because what a sleeping thread holds can never be given back. */
static void free_over_a_sleeping_waiter(void)
{
    struct evgpu_chain *chain;

    driver_set("wake=0,pause=fill");
    fixture_open(NULL, NULL);
    evgpu_fill(chain = chain_new(), device_buf(KIB), 0, KIB, 1);
    submit(chain);
    RUN_UNTIL(driver_count("sleepers") > 0);
    driver_set("fault=0");
    fixture_close();
    fprintf(stderr, "freed with %d asleep", driver_count("sleepers") > 0);
    wake_and_close();
    WAIT_UNTIL(count_threads("evgpu") == 0);
}

TEST_BARE(loss, freeing_the_handle_does_not_wait_for_a_waiter_that_never_wakes)
{
    char said[512];

    driver_set("");
    cr_assert_eq(in_child(free_over_a_sleeping_waiter, said), 0, "%s", said);
    mentions(said, "freed with 1 asleep");
}

STANDIN_TEST(loss, a_staged_copy_ends_although_its_waiter_never_wakes)
{
    struct evgpu_buf *source = wrap(EVGPU_BUF_HOST, memory_new(KIB), KIB, NULL);
    struct outcome *done;

    driver_set("pause=upload");
    done = submit(step_copy(chain_new(), device_buf(KIB), source));
    RUN_UNTIL(driver_count("queued") > 0);
    settle();
    driver_set("wake=0,fault=0");
    ends_with(done, EVGPU_ELOST);
    wake_and_close();
}

STANDIN_TEST(loss, so_does_a_wait_for_a_foreign_stream)
{
    struct evgpu_chain *chain = chain_new();
    struct outcome *done;

    driver_set("pause=kernel");
    raw_open(0);
    cu(raw_gate(NULL, NULL));
    evgpu_cuda_wait_stream(chain, NULL);
    still_waits(done = submit(chain));
    driver_set("wake=0,fault=0");
    ends_with(done, EVGPU_ELOST);
    wake_and_close();
    free_handle();
    raw_close();
}

STANDIN_TEST(loss, a_fault_while_idle_is_found_by_the_next_chain)
{
    struct outcome *lost = on_lost();

    run(step_empty(chain_new()));
    driver_set("fault=0");
    ends_with(submit(step_empty(chain_new())), EVGPU_ELOST);
    ends_with(lost, EVGPU_ELOST);
}

STANDIN_TEST(loss, or_by_a_pool_that_grows)
{
    struct outcome *lost = on_lost();
    struct evgpu_chain *chain = chain_new();
    struct outcome *done;

    driver_set("hold=cuMemAlloc,fault=0");
    evgpu_fill(chain, device_buf(64 * MIB), 0, KIB, 1);
    done = submit(chain);
    driver_set("hold=none");
    ends_with(done, EVGPU_ELOST);
    ends_with(lost, EVGPU_ELOST);
}

STANDIN_TEST(loss, or_by_a_module_load)
{
    struct outcome *lost = on_lost();
    struct evgpu_module *loaded;

    driver_set("fault=0");
    gives(evgpu_module_load(dev, test_module_desc(), &loaded), EVGPU_ELOST);
    ends_with(lost, EVGPU_ELOST);
}

STANDIN_TEST(loss, any_error_from_a_wait_counts)
{
    module();
    driver_set("pause=kernel,fail_on=cuEventSynchronize+cuEventQuery,fail_at=1,fail_with=999");
    ends_with(submit(step_empty(chain_new())), EVGPU_ELOST);
}

STANDIN_TEST(loss, wrapped_memory_is_told_that_the_device_faulted_while_using_it)
{
    struct outcome *released = outcome_once();
    void *pinned;
    struct evgpu_buf *host;

    driver_set("pause=upload");
    raw_open(0);
    pinned = raw_pinned(KIB);
    host = wrap(EVGPU_BUF_HOST | EVGPU_BUF_PINNED, pinned, KIB, released);
    submit(step_copy(chain_new(), device_buf(KIB), host));
    drop(host);
    RUN_UNTIL(driver_count("cuMemcpyHtoDAsync") == 1);
    driver_set("fault=0");
    ends_with(released, EVGPU_ELOST);
    raw_close();
}

STANDIN_TEST(loss, opening_a_faulted_gpu_fails)
{
    struct evgpu_device *again;

    driver_set("fault=0");
    cr_assert_lt(evgpu_device_open(gpu, "cuda", NULL, &again), 0);
    mentions(evgpu_last_error(gpu), "LAUNCH_FAILED|719");
}

TEST_BARE(loss, is_found_after_the_watchdog_has_looked_in_vain)
{
    driver_set("pause=kernel");
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), NULL);
    struct outcome *done = submit(step_empty(chain_new()));

    RUN_UNTIL(driver_count("sleepers") > 0);
    uint64_t queries = driver_count("cuEventQuery");
    RUN_UNTIL(driver_count("cuEventQuery") >= queries + 2);
    driver_set("wake=0,fault=0");
    ends_with(done, EVGPU_ELOST);
    driver_set("wake=1");
    WAIT_UNTIL(driver_count("sleepers") == 0);
}

TEST_BARE(loss, that_is_no_fault_holds_memory_until_the_kernels_have_ended)
{
    driver_set("");
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), NULL);

    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(KIB);
    struct outcome *lost = on_lost(), *done = submit(step_set(chain_on(0), x, 1, gate));

    reach(gate);
    RUN_UNTIL(driver_count("sleepers") == 1);
    /* A new stream's waiter cannot get at the context. The watchdog may take that failure first. */
    for (unsigned n = 1; !lost->calls; n++) {
        cr_assert_lt(n, 8);

        struct evgpu_chain *chain = step_empty(chain_on(n));

        driver_set("fail_on=cuCtxPushCurrent,fail_with=2,fail_at=1");

        struct outcome *other = submit(chain);

        RUN_UNTIL(other->calls);
    }
    ends_with(done, EVGPU_ELOST);
    settle();
    gives(evgpu_buf_status(x), EVGPU_EBUSY);
    gate_open(gate);
    drain();
    cr_assert_eq(gate_left(gate), 1);
}

STANDIN_TEST(loss, of_an_idle_gpu_is_found_by_asking_and_a_refused_question_loses_nothing)
{
    struct outcome *lost = on_lost();

    driver_set("fail_on=cuMemGetInfo,fail_at=1,fail_with=2");
    RUN_UNTIL(driver_count("failures") > 0);
    still_waits(lost);
    driver_set("fault_with=999,fault=0");
    ends_with(lost, EVGPU_ELOST);
    mentions(lost->sentence, "CUDA_ERROR_UNKNOWN");
}
