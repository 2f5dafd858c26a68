/* What the library asks of the driver: each wait that order needs and no other, nothing for
 * nothing, and few calls for a chain. */
#include "raw.h"

#include <poll.h>

static uint64_t waits(void)
{
    return driver_count("cuStreamWaitEvent");
}

static void launches_reach(uint64_t count)
{
    RUN_UNTIL(driver_count("cuLaunchKernel") >= count);
}

STANDIN_TEST(waits, many_readers_on_one_stream_wait_once_for_their_writer)
{
    struct evgpu_buf *x = device_buf(KIB), *y = device_buf(KIB);
    struct gate *gate = gate_new();

    submit(step_set(chain_on(0), x, 1, gate));
    for (int i = 0; i < 20; i++)
        submit(step_add(chain_on(1), y, x, 1, NULL));
    launches_reach(21);
    cr_assert_eq(waits(), 1);
    cr_assert_eq(stats().waits_issued, 1);
}

STANDIN_TEST(waits, a_writer_waits_once_for_each_stream_that_reads)
{
    struct evgpu_buf *x = device_words(KIB, 1), *outs[] = {device_buf(KIB), device_buf(KIB)};
    struct gate *gate = gate_new();
    uint64_t before = waits();

    for (unsigned i = 0; i < 10; i++)
        submit(step_add(chain_on(i % 2), outs[i % 2], x, 1, gate));
    submit(step_set(chain_on(2), x, 5, NULL));
    launches_reach(11);
    cr_assert_eq(waits() - before, 2);
    gate_open(gate);
    holds(outs[0], 2);
    holds(outs[1], 2);
}

STANDIN_TEST(waits, a_stream_never_waits_for_itself)
{
    struct evgpu_buf *x = device_buf(KIB), *host = host_words(KIB, 0);

    driver_set("pause=all");
    for (int i = 0; i < 5; i++)
        submit(step_copy(step_add(step_copy(chain_all_on(0), x, host), x, x, 1, NULL), host, x));
    launches_reach(1);
    driver_set("pause=none");
    drain();
    holds(host, 5);
    cr_assert_eq(waits(), 0);
}

STANDIN_TEST(waits, nothing_waits_for_a_point_that_has_passed)
{
    struct evgpu_buf *x = device_buf(KIB);

    for (unsigned i = 0; i < 6; i++)
        run(step_set(chain_on(i % 3), x, i, NULL));
    holds(x, 5);
    cr_assert_eq(waits(), 0);
}

STANDIN_TEST(waits, an_upload_into_a_new_or_discarded_buffer_waits_for_nothing)
{
    struct evgpu_buf *busy = device_buf(KIB), *host = host_words(KIB, 1);
    struct gate *gate = gate_new();
    struct evgpu_chain *chain;

    submit(step_set(chain_on(0), busy, 2, gate));
    reach(gate);
    run(step_copy(chain_new(), device_buf(KIB), host));
    evgpu_discard(chain = chain_new(), busy);
    run(step_copy(chain, busy, host));
    cr_assert_eq(waits(), 0);
}

static struct evgpu_chain *request(struct evgpu_buf *host, struct gate *gate)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, evgpu_buf_size(host));

    return step_copy(step_add(step_copy(chain, x, host), x, x, 1, gate), host, x);
}

static uint64_t waits_of_a_chain_queued_ahead(size_t size)
{
    struct evgpu_buf *host = host_words(size, 1);
    struct outcome *done;

    module();
    driver_set("pause=all");
    done = submit(request(host, NULL));
    WAIT_UNTIL(driver_count("cuMemcpyDtoHAsync") == 1);

    uint64_t count = waits();

    driver_set("pause=none");
    succeeds(done);
    holds(host, 2);
    return count;
}

STANDIN_TEST(waits, a_whole_chain_is_queued_ahead_with_one_wait_at_each_change_of_stream)
{
    cr_assert_eq(waits_of_a_chain_queued_ahead(MIB), 2);
}

STANDIN_TEST(waits, a_small_request_needs_none)
{
    cr_assert_eq(waits_of_a_chain_queued_ahead(4 * KIB), 0);
}

STANDIN_TEST(waits, a_small_upload_goes_where_its_kernel_has_to)
{
    struct evgpu_buf *state = device_words(KIB, 0), *in = host_words(KIB, 1), *x = device_buf(KIB);
    struct gate *first = gate_new(), *second = gate_new();

    submit(step_gate(chain_new(), first));
    submit(step_add(chain_new(), state, state, 1, second));
    reach(second);
    gate_open(first);
    RUN_UNTIL(stats().steps_running == 1);
    /* The other stream is idle now, but the kernel follows the one that is running. */
    submit(step_mix(step_copy(chain_new(), x, in), state, x, 0, NULL));
    cr_assert_eq(stats().steps_waiting, 0);
    cr_assert_eq(stats().waits_issued, 0);
    gate_open(second);
    holds(state, test_mixed(1, 1, 0));
}

STANDIN_TEST(waits, a_small_upload_leaves_the_kernels_stream_while_a_big_one_has_the_engine)
{
    struct evgpu_buf *host = host_words(KIB, 1);

    module();
    driver_set("pause=upload");
    submit(step_copy(chain_new(), device_buf(MIB), host_words(MIB, 1)));

    struct outcome *done = submit(request(host, NULL));

    cr_assert_eq(stats().waits_issued, 1);
    driver_set("pause=none");
    succeeds(done);
}

STANDIN_TEST(waits, a_random_program_has_every_wait_that_it_needs_and_none_twice)
{
    enum { BUFFERS = 5 };
    struct evgpu_buf *bufs[BUFFERS], *host = host_words(256, 0);
    uint32_t expected[BUFFERS] = {0}, on_host = 0;
    uint64_t seed = 1;

    for (size_t i = 0; i < BUFFERS; i++)
        bufs[i] = device_words(256, 0);
    driver_set("order=late,races=kernels");
    for (uint32_t i = 0; i < rounds(1000, 100000); i++) {
        uint64_t bits = random_next(&seed);
        size_t to = bits % BUFFERS, from = (bits >> 8) % BUFFERS;
        struct evgpu_chain *chain = chain_on((bits >> 16) % 4);

        if ((bits >> 24) % 8 == 0) {
            step_copy(chain, bufs[to], host);
            expected[to] = on_host;
        }
        step_mix(chain, bufs[to], bufs[from], i, NULL);
        expected[to] = test_mixed(expected[to], expected[from], i);
        if ((bits >> 32) % 8 == 0) {
            step_copy(chain, host, bufs[to]);
            on_host = expected[to];
        }
        submit(chain);
        RUN_UNTIL(stats().chains_held < 50);
    }
    for (size_t i = 0; i < BUFFERS; i++)
        holds(bufs[i], expected[i]);
    cr_assert_gt(waits(), 0);
    cr_assert_leq(waits(), stats().waits_issued);
    cr_assert_eq(driver_count("waits_repeated"), 0);
    cr_assert_eq(driver_count("waits_on_self"), 0);
}

static struct evgpu_chain *steps_of_no_size(struct evgpu_buf *x)
{
    struct evgpu_buf *device = device_buf(0), *host = host_buf(0);
    struct evgpu_chain *chain = chain_new();

    step_copy(step_copy(chain, device, host), host, device);
    evgpu_copy_range(chain, x, 8, host, 0, 0);
    evgpu_fill(chain, x, 8, 0, 1);
    evgpu_launch(chain, kernel("test_shape"), &(struct evgpu_grid){.threads = {1}}, &EVGPU_INOUT(x),
                 1);
    return chain;
}

static uint64_t work_calls(void)
{
    return driver_count("cuLaunchKernel") + driver_count("cuMemcpyHtoDAsync") +
           driver_count("cuMemcpyDtoHAsync") + driver_count("cuMemsetD8Async") +
           driver_count("cuMemAlloc") + driver_count("cuMemHostRegister");
}

STANDIN_TEST(costs, steps_of_no_size_give_the_driver_no_work_and_keep_their_order)
{
    struct evgpu_buf *x = device_buf(KIB);
    struct gate *gate = gate_new();
    struct outcome *done;
    uint64_t before;

    submit(step_set(chain_on(0), x, 1, gate));
    reach(gate);
    before = work_calls();
    done = submit(steps_of_no_size(x));
    still_waits(done);
    gate_open(gate);
    succeeds(done);
    cr_assert_eq(work_calls(), before);
    holds(x, 1);
}

static uint64_t events(void)
{
    return driver_count("cuEventRecord");
}

static struct evgpu_chain *launches(int count)
{
    struct evgpu_chain *chain = chain_new();

    while (count--)
        step_empty(chain);
    return chain;
}

/* Only the estimate decides how many events there are, and a stalled thread can spoil that for a
 * while. So this waits for a run that is as lean as it should be. */
#define EVENTUALLY(chain, bound)                                                              \
    for (uint64_t began = now_us(), before;; hang_guard(began, #bound, __FILE__, __LINE__)) { \
        before = events();                                                                    \
        run(chain);                                                                           \
        if (events() - before <= (bound))                                                     \
            break;                                                                            \
    }

STANDIN_TEST(costs, a_small_request_takes_one_event)
{
    struct evgpu_buf *host = host_words(4 * KIB, 0);

    EVENTUALLY(request(host, NULL), 1);
    cr_assert_eq(waits(), 0);
}

/* No chain without the flag follows, so it is the dispatch that has to hand them over. */
STANDIN_TEST(costs, a_burst_of_chains_is_held_back_until_the_next_dispatch)
{
    struct evgpu_buf *x = device_words(KIB, 0);

    drain();
    for (int i = 0; i < 8; i++) {
        struct evgpu_chain *chain = chain_on(0);

        evgpu_chain_set_flags(chain, EVGPU_CHAIN_MORE);
        submit(step_add(chain, x, x, 1, NULL));
    }
    cr_assert_eq(poll(&(struct pollfd){.fd = evgpu_fd(gpu), .events = POLLIN}, 1, 0), 1);
    cr_assert_eq(driver_count("cuLaunchKernel"), 0);
    drain();
    holds(x, 8);
}

STANDIN_TEST(costs, a_chain_without_the_flag_takes_the_burst_along)
{
    struct evgpu_chain *chain = chain_on(0);

    evgpu_chain_set_flags(chain, EVGPU_CHAIN_MORE);
    submit(step_empty(chain));
    submit(step_empty(chain_on(1)));
    WAIT_UNTIL(driver_count("kernels_run") == 2);
}

STANDIN_TEST(costs, three_hundred_quick_launches_take_a_few_events_and_run_without_the_loop)
{
    for (uint64_t began = now_us();; hang_guard(began, "a lean run", __FILE__, __LINE__)) {
        uint64_t ran = driver_count("kernels_run"), before = events();
        struct outcome *done = submit(launches(300));
        bool all_handed_over = !stats().steps_waiting;

        if (all_handed_over)
            WAIT_UNTIL(driver_count("kernels_run") == ran + 300);
        succeeds(done);
        if (all_handed_over && events() - before <= 10)
            return;
    }
}

static struct evgpu_chain *naps(int count)
{
    struct evgpu_chain *chain = chain_new();

    while (count--)
        test_launch_sleep(chain, module(), 1000);
    return chain;
}

STANDIN_TEST(costs, a_stream_takes_64_steps_of_unknown_length_and_16_slow_ones)
{
    struct outcome *first = submit(naps(100));

    cr_assert_eq(stats().steps_running, 64);
    cancel(first);
    drain();
    for (int i = 0; i < 3; i++)
        run(naps(1));

    uint64_t before = events();
    struct outcome *second = submit(naps(100));

    cr_assert_eq(stats().steps_running, 16);
    cancel(second);
    drain();
    cr_assert_eq(events() - before, 16, "each slow kernel has an event before it");
}

TEST_WITH(costs, a_depth_that_the_caller_sets_never_fills_the_driver_s_queue, .stream_depth = 5000)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = step_gate(chain_new(), gate);
    uint64_t nanoseconds;

    driver_set("");
    evgpu_chain_measure(chain, &nanoseconds);
    for (int i = 0; i < 2000; i++)
        step_empty(chain);

    struct outcome *done = submit(chain);

    cr_assert_eq(stats().steps_running, 171, "a timed step takes three of 512 entries");
    launches_reach(40);
    gate_open(gate);
    succeeds(done);
    cr_assert_eq(driver_count("queue_full"), 0);
}

STANDIN_TEST(costs, a_stream_has_no_thread_until_it_has_work)
{
    cr_assert_eq(count_threads("evgpu-waiter"), 0);
    for (unsigned i = 0; i < 8; i++)
        stream(i);
    run(request(host_words(KIB, 0), NULL));
    cr_assert_eq(count_threads("evgpu-waiter"), 1);
    cr_assert_leq(count_threads("evgpu-"), 5);
}
