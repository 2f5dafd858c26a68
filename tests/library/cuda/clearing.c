/* What clearing device memory asks of the driver, and what happens when the driver refuses. */
#include "raw.h"

static uint64_t fills(void)
{
    return driver_count("cuMemsetD8Async");
}

static void run_request(unsigned flags, size_t size)
{
    struct evgpu_buf *host = host_words(size, 1);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE | flags, size);

    driver_set("pause=all");

    uint64_t downloads = driver_count("cuMemcpyDtoHAsync");
    struct outcome *done =
        submit(step_copy(step_add(step_copy(chain, x, host), x, x, 1, NULL), host, x));

    WAIT_UNTIL(driver_count("cuMemcpyDtoHAsync") > downloads);
    driver_set("pause=none");
    succeeds(done);
    holds(host, 2);
}

static uint64_t events_and_waits(void)
{
    return driver_count("cuEventRecord") + driver_count("cuStreamWaitEvent");
}

/* On a new handle, since what it has learnt of a kernel changes the number of events. */
static uint64_t events_and_waits_of_requests(unsigned flags)
{
    driver_set("");
    fixture_open(NULL, NULL);

    uint64_t before = events_and_waits();

    run_request(flags, 4 * KIB);
    run_request(flags, MIB);

    uint64_t count = events_and_waits() - before;

    fixture_close();
    return count;
}

TEST_BARE(clearing, costs_an_upload_launch_and_download_in_place_no_call)
{
    uint64_t uncleared = events_and_waits_of_requests(EVGPU_BUF_UNCLEARED);

    cr_assert_eq(events_and_waits_of_requests(0), uncleared);
    cr_assert_eq(fills(), 0);
}

STANDIN_TEST(clearing, is_not_needed_before_anything_else_that_covers_the_buffer)
{
    struct evgpu_buf *host = host_words(KIB, 1), *parts = device_buf(KIB), *busy = device_buf(KIB);
    struct evgpu_chain *chain = chain_new();

    gives(evgpu_buf_partition(parts, 256), 0);
    evgpu_copy_range(chain, parts, 256, host, 0, 512);
    evgpu_copy_2d(chain, device_buf(512), 16, host, 32, &(struct evgpu_span){0, 0, 16}, 32);
    evgpu_copy_list(chain, device_buf(8), host, (struct evgpu_span[]){{4, 0, 4}, {0, 8, 4}}, 2);
    step_copy(chain, device_buf(MIB), wrap(EVGPU_BUF_HOST, memory_new(MIB), MIB, NULL));
    step_copy(chain, busy, host);
    evgpu_discard(chain, busy);
    step_copy(step_copy(chain, busy, host), device_buf(KIB), busy);
    run(step_set(chain, pool_buf(EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED, KIB), 1, NULL));
    cr_assert_eq(fills(), 0);
}

STANDIN_TEST(clearing, takes_one_fill_for_a_kernel_s_output_for_many_readers_or_for_many_parts)
{
    struct evgpu_buf *out = device_buf(KIB), *in = device_buf(KIB), *parts = device_buf(KIB);

    gives(evgpu_buf_partition(parts, 16), 0);
    run(step_set(step_set(chain_new(), out, 1, NULL), out, 2, NULL));
    cr_assert(fills() == 1 && driver_count("cuStreamWaitEvent") == 0);
    for (int i = 0; i < 10; i++)
        submit(step_hold(chain_new(), EVGPU_IN(in), NULL));
    run(step_set(chain_new(), parts, 1, NULL));
    drain();
    cr_assert_eq(fills(), 3);
}

static struct evgpu_buf *new_on_dirt(void)
{
    drop(device_words(KIB, 7));
    drain();
    return device_buf(KIB);
}

STANDIN_TEST(clearing, that_the_driver_refuses_fails_the_step_and_is_tried_again)
{
    struct evgpu_buf *in = new_on_dirt(), *seen = host_buf(KIB);

    driver_fail("cuMemsetD8Async", 1, CUDA_ERROR_INVALID_VALUE);
    ends_with(submit(step_copy(chain_new(), seen, in)), EVGPU_EDEPEND);
    holds(in, 0);

    struct evgpu_buf *out = new_on_dirt();

    driver_fail("cuMemsetD8Async", 1, CUDA_ERROR_INVALID_VALUE);
    ends_with(submit(step_hold(chain_new(), EVGPU_OUT(out), NULL)), EVGPU_EDRIVER);
    run(step_hold(chain_new(), EVGPU_OUT(out), NULL));
    holds(out, 0);
}

STANDIN_TEST(clearing, is_still_owed_after_a_first_write_that_failed_or_stopped_part_way)
{
    const size_t size = 20 * MIB;
    struct evgpu_buf *host = host_words(size, 7), *x = new_on_dirt();

    driver_fail("cuMemcpyHtoDAsync", 1, CUDA_ERROR_INVALID_VALUE);
    ends_with(submit(step_copy(chain_new(), x, host_words(KIB, 7))), EVGPU_EDRIVER);
    gives(evgpu_buf_mark_valid(x), 0);
    holds(x, 0);

    uint64_t before = driver_count("cuMemcpyHtoDAsync");

    driver_set("pause=upload");

    struct outcome *upload = submit(step_copy(chain_new(), x = device_buf(size), host));

    RUN_UNTIL(driver_count("cuMemcpyHtoDAsync") > before);
    cancel(upload);
    driver_set("pause=none");
    run(step_hold(chain_new(), EVGPU_OUT(x), NULL));
    holds(x, 0);
}
