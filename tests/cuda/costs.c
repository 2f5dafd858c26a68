/* What the library asks of the driver: each wait that order needs and no other, nothing for
 * nothing, and few calls for a chain. */
#include "raw.h"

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

STANDIN_TEST(waits, a_whole_chain_is_queued_ahead_with_one_wait_at_each_change_of_stream)
{
    struct evgpu_buf *x = device_buf(KIB), *host = host_words(KIB, 1);
    struct outcome *done;

    module();
    driver_set("pause=all");
    done = submit(step_copy(step_add(step_copy(chain_new(), x, host), x, x, 1, NULL), host, x));
    WAIT_UNTIL(driver_count("cuMemcpyDtoHAsync") == 1);
    cr_assert_eq(waits(), 2);
    driver_set("pause=none");
    succeeds(done);
    holds(host, 2);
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

static void keep_in_flight(struct evgpu_buf **hosts, size_t depth, size_t chains)
{
    for (size_t i = 0; i < chains; i++) {
        struct evgpu_buf *host = hosts[i % depth], *x;
        struct evgpu_chain *chain;

        RUN_UNTIL(evgpu_buf_status(host) == 0);
        x = evgpu_scratch(chain = chain_new(), EVGPU_BUF_DEVICE, KIB);
        submit(step_copy(step_add(step_copy(chain, x, host), x, x, 1, NULL), host, x));
    }
    drain();
}

STANDIN_TEST(costs, upload_launch_download_takes_at_most_10_driver_calls_beside_polls)
{
    enum { DEPTH = 256, WARM_UP = 4 * DEPTH, CHAINS = 16 * DEPTH };
    struct evgpu_buf *hosts[DEPTH];
    uint64_t before;
    double each;

    driver_set("races=none,kernel_us=50");
    for (size_t i = 0; i < DEPTH; i++)
        hosts[i] = host_words(KIB, 0);
    keep_in_flight(hosts, DEPTH, WARM_UP);
    before = calls_but_polls();
    keep_in_flight(hosts, DEPTH, CHAINS);
    each = (double)(calls_but_polls() - before) / CHAINS;
    cr_log_info("%.2f calls to the stand-in driver for a chain", each);
    cr_assert_leq(each, 10, "%.2f calls for a chain", each);
    for (size_t i = 0; i < DEPTH; i++)
        holds(hosts[i], (WARM_UP + CHAINS) / DEPTH);
}
