/* Several devices on one handle: two GPUs with and without peer access, and a GPU and the CPU. */
#include "raw.h"

static struct evgpu_device *here, *there;

static void open_pair(const char *options, const char *first, const char *second)
{
    driver_set(options);
    driver_set("order=late,races=kernels");
    gives(evgpu_new(NULL, &gpu), 0);
    here = open_device(first, NULL);
    there = open_device(second, NULL);
}

/* The copy waits for the source's writer and the target's reader, and the source's next writer
 * waits for the copy, whichever device's chain has it. */
static void copies_keep_their_order(struct evgpu_device *copier)
{
    struct gate *writer = gate_new(), *reader = gate_new();
    struct evgpu_buf *source, *target, *old, *next;
    struct outcome *copy;

    dev = there;
    target = device_words(KIB, 10);
    submit(step_add(chain_on(0), old = device_buf(KIB), target, 1, reader));
    dev = here;
    submit(step_set(chain_on(0), source = device_buf(KIB), 20, writer));
    dev = copier;
    copy = submit(step_copy(chain_new(), target, source));
    dev = here;
    submit(step_set(chain_on(1), source, 30, NULL));
    dev = there;
    submit(step_add(chain_on(1), next = device_buf(KIB), target, 1, NULL));

    gate_open(copier == here ? writer : reader);
    still_waits(copy);
    gate_open(copier == here ? reader : writer);
    succeeds(copy);
    holds(old, 11);
    holds(next, 21);
    dev = here;
    holds(source, 30);
}

static void a_large_range_goes_there_and_back(void)
{
    const size_t size = 9 * MIB + 13;
    struct evgpu_buf *host, *start, *middle, *end;
    struct evgpu_chain *chain;

    dev = there;
    middle = device_buf(size + 7);
    dev = here;
    pattern_write(evgpu_buf_data(host = host_buf(size)), size, 5);
    chain = step_copy(chain_new(), start = device_buf(size), host);
    evgpu_copy_range(chain, middle, 7, start, 0, size);
    evgpu_copy_range(chain, end = device_buf(size), 0, middle, 7, size);
    run(chain);
    cr_assert(pattern_found(fetch(end), size, 5));
}

static void host_buffers_serve_the_other_device(void)
{
    struct evgpu_buf *host, *x;

    dev = here;
    host = host_words(KIB, 6);
    dev = there;
    x = device_buf(KIB);
    run(step_copy(step_add(step_copy(chain_new(), x, host), x, x, 1, NULL), host, x));
    holds(host, 7);
}

static void exchange(const char *options, const char *first, const char *second)
{
    open_pair(options, first, second);
    copies_keep_their_order(here);
    copies_keep_their_order(there);
    a_large_range_goes_there_and_back();
    host_buffers_serve_the_other_device();
    cr_assert_eq(driver_count("pageable_copies"), 0);
    cr_assert_eq(driver_count("peer_staged"), 0, "the driver was left to go through the host");
}

static uint64_t bytes_staged(void)
{
    uint64_t bytes;

    dev = here;
    bytes = stats().bytes_staged;
    dev = there;
    return bytes + stats().bytes_staged;
}

TEST_BARE(peers, two_gpus_with_peer_access_copy_directly)
{
    exchange("gpus=2,peer=1", "cuda:0", "cuda:1");
    cr_assert_eq(driver_count("peer_direct"), 4);
    cr_assert_eq(bytes_staged(), 0);
}

TEST_BARE(peers, two_gpus_without_it_copy_through_the_host)
{
    exchange("gpus=2,peer=0", "cuda:0", "cuda:1");
    cr_assert_eq(driver_count("peer_direct"), 0);
    cr_assert_gt(bytes_staged(), 18 * MIB);
}

TEST_BARE(peers, peer_access_that_cannot_be_enabled_is_done_without)
{
    exchange("gpus=2,fail_on=cuCtxEnablePeerAccess,fail_at=1,fail_for_good=1,fail_with=711",
             "cuda:0", "cuda:1");
    cr_assert_gt(driver_count("failures"), 0);
}

TEST_BARE(peers, one_gpu_opened_twice)
{
    exchange("", "cuda:0", "cuda:0");
    cr_assert_eq(bytes_staged(), 0);
}

TEST_BARE(peers, a_gpu_and_the_cpu)
{
    exchange("", "cuda:0", "cpu");
}

TEST_BARE(peers, the_cpu_and_a_gpu)
{
    exchange("", "cpu", "cuda:0");
}

TEST_BARE(peers, a_launch_refuses_another_gpus_buffer_or_kernel)
{
    struct evgpu_module *foreign;
    struct evgpu_chain *chain;
    struct evgpu_buf *x;

    open_pair("gpus=2", "cuda:0", "cuda:1");
    dev = there;
    x = device_buf(KIB);
    foreign = module();
    dev = here;
    refused(step_set(chain_new(), x, 1, NULL), EVGPU_EINVAL, "device|cuda:1");
    test_launch_empty(chain = chain_new(), foreign);
    refused(chain, EVGPU_EINVAL, "device|cuda:1");
}

static void lose_the_source(const char *options)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *source, *target;
    struct outcome *producer, *copy;

    open_pair(options, "cuda:0", "cuda:1");
    dev = here;
    producer = submit(step_set(chain_on(0), source = device_buf(KIB), 1, gate));
    dev = there;
    copy = submit(step_copy(chain_new(), target = device_buf(KIB), source));
    reach(gate);
    settle();
    driver_set("fault=0");
    ends_with(producer, EVGPU_ELOST);
    RUN_UNTIL(copy->calls);
    cr_assert_neq(copy->status, 0, "a copy of what was never written succeeded");

    gives(evgpu_device_status(there), 0);
    run(step_set(chain_new(), target, 2, NULL));
    holds(target, 2);
}

TEST_BARE(peers, a_copy_from_a_lost_peer_fails_and_its_own_gpu_lives_on)
{
    lose_the_source("gpus=2,peer=1");
}

TEST_BARE(peers, so_does_one_through_the_host)
{
    lose_the_source("gpus=2,peer=0");
}
