/* Mistakes in a chain: evgpu_submit() refuses it whole, with a sentence that names the step, the
 * value and the limit. */
#include <evgpu/cuda_interop.h>
#include <string.h>

#include "common.h"

/* Adds one wrong step to a new chain, which the call names "chain". */
#define REFUSES(call, words)                     \
    do {                                         \
        struct evgpu_chain *chain = chain_new(); \
        call;                                    \
        refused(chain, EVGPU_EINVAL, words);     \
    } while (0)

static unsigned calls;

TEST(mistake, the_first_is_kept_and_its_sentence_names_step_value_and_limit)
{
    const struct evgpu_grid grid = {.blocks = {1}, .threads = {256, 256}};
    struct evgpu_chain *chain = step_empty(chain_new());
    struct evgpu_buf *none;

    evgpu_launch(chain, kernel("test_empty"), &grid, NULL, 0);
    evgpu_copy(chain, NULL, NULL);
    evgpu_scratch(chain, EVGPU_BUF_DEVICE, SIZE_MAX);
    gives(evgpu_buf_new(dev, 0, 1, &none), EVGPU_EINVAL);
    refused(chain, EVGPU_EINVAL, "step 2");
    mentions(evgpu_last_error(gpu), "test_empty");
    mentions(evgpu_last_error(gpu), "65536");
    mentions(evgpu_last_error(gpu), target_is_opencl() ? "8192|4096|1024|256" : "1024");
}

TEST(mistake, every_call_accepts_a_null_chain)
{
    struct outcome *never = outcome_never();
    struct evgpu_buf *x = device_buf(SMALL);
    uint64_t nanoseconds;

    cr_assert_null(evgpu_scratch(NULL, EVGPU_BUF_DEVICE, 1));
    evgpu_chain_set_stream(NULL, EVGPU_STEP_COMPUTE, stream(0));
    evgpu_chain_set_flags(NULL, EVGPU_CHAIN_AFTER_ALL);
    evgpu_chain_set_label(NULL, "label");
    evgpu_chain_measure(NULL, &nanoseconds);
    evgpu_copy(NULL, x, x);
    evgpu_copy_range(NULL, x, 0, x, 1, 1);
    evgpu_fill(NULL, x, 0, 1, 0);
    evgpu_launch(NULL, kernel("test_shape"), &test_one_thread, &EVGPU_OUT(x), 1);
    evgpu_discard(NULL, x);
    evgpu_call(NULL, NULL, 0, count_step, &calls);
    evgpu_offload(NULL, NULL, 0, count_step, &calls);
    evgpu_notify(NULL, record, never);
    evgpu_on_release(NULL, record, never);
    evgpu_cuda_enqueue(NULL, NULL, 0, NULL, NULL);
    evgpu_cuda_wait_event(NULL, NULL);
    evgpu_cuda_wait_stream(NULL, NULL);
    gives(evgpu_submit(NULL, record, never), EVGPU_ENOMEM);
    drop(x);
    cr_assert_eq(stats().device_used + evgpu_pending(gpu), 0);
}

TEST(mistake, a_null_in_a_step)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_arg no_value = {.kind = EVGPU_ARG_VALUE, .size = 4};

    REFUSES(evgpu_copy(chain, NULL, x), "NULL");
    REFUSES(evgpu_copy(chain, x, NULL), "NULL");
    REFUSES(evgpu_copy_range(chain, NULL, 0, x, 0, 0), "NULL");
    REFUSES(evgpu_copy_range(chain, x, 0, NULL, 0, 0), "NULL");
    REFUSES(evgpu_fill(chain, NULL, 0, 0, 0), "NULL");
    REFUSES(evgpu_discard(chain, NULL), "NULL");
    REFUSES(evgpu_launch(chain, NULL, &test_one_thread, NULL, 0), "kernel");
    REFUSES(evgpu_launch(chain, kernel("test_empty"), NULL, NULL, 0), "grid");
    REFUSES(evgpu_launch(chain, kernel("test_shape"), &test_one_thread, NULL, 1), "NULL");
    REFUSES(evgpu_launch(chain, kernel("test_shape"), &test_one_thread, &EVGPU_IN(NULL), 1),
            "NULL");
    REFUSES(evgpu_call(chain, &no_value, 1, count_step, &calls), "NULL");
    REFUSES(evgpu_call(chain, NULL, 0, NULL, NULL), "NULL");
    REFUSES(evgpu_offload(chain, NULL, 0, NULL, NULL), "NULL");
    REFUSES(evgpu_notify(chain, NULL, NULL), "NULL");
    REFUSES(evgpu_on_release(chain, NULL, NULL), "NULL");
    REFUSES(evgpu_chain_measure(chain, NULL), "NULL");
}

TEST(mistake, a_range_past_the_end_or_one_that_overflows)
{
    const size_t ranges[][2] = {{0, SMALL + 1},    {SMALL, 1},
                                {SMALL + 1, 0},    {SIZE_MAX, 2},
                                {2, SIZE_MAX - 1}, {SIZE_MAX / 2 + 1, SIZE_MAX / 2 + 1}};
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL), *big = host_buf(4 * SMALL);

    for (size_t i = 0; i < COUNT(ranges); i++) {
        size_t offset = ranges[i][0], size = ranges[i][1];

        REFUSES(evgpu_copy_range(chain, x, offset, big, 0, size), "1024|4096");
        REFUSES(evgpu_copy_range(chain, big, 0, x, offset, size), "1024|4096");
        REFUSES(evgpu_fill(chain, x, offset, size, 0), "1024");
        REFUSES(step_hold(chain, EVGPU_RANGE(EVGPU_ARG_READ, x, offset, size), NULL), "1024");
        REFUSES(evgpu_offload(chain, &EVGPU_RANGE(EVGPU_ARG_READ, h, offset, size), 1, count_step,
                              &calls),
                "1024");
    }
    REFUSES(step_hold(chain, EVGPU_RANGE(EVGPU_ARG_READ, x, SMALL + 1, EVGPU_TO_END), NULL),
            "1024");
}

TEST(mistake, a_copy_between_unequal_sizes_or_overlapping_ranges)
{
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(1023);

    REFUSES(evgpu_copy(chain, x, h), "1023");
    REFUSES(evgpu_copy(chain, h, x), "1024");
    REFUSES(evgpu_copy(chain, x, x), "overlap");
    REFUSES(evgpu_copy_range(chain, x, 9, x, 0, 10), "overlap");
    REFUSES(evgpu_copy_range(chain, h, 0, h, 9, 10), "overlap");
}

TEST(mistake, an_unknown_flag_or_a_reserved_field)
{
    struct evgpu_buf *h = host_buf(SMALL);
    const uint32_t kinds[] = {0,
                              EVGPU_ARG_HIDDEN,
                              EVGPU_ARG_READ | 1,
                              EVGPU_ARG_READ | 1 << 12,
                              EVGPU_ARG_VALUE | EVGPU_ARG_READ,
                              EVGPU_ARG_VALUE | EVGPU_ARG_HIDDEN};
    struct evgpu_arg reserved = EVGPU_IN(h);
    struct evgpu_grid grid = test_one_thread;

    for (size_t i = 0; i < COUNT(kinds); i++) {
        struct evgpu_arg arg = {.kind = kinds[i], .buf = h, .value = &calls, .size = 4};

        REFUSES(evgpu_call(chain, &arg, 1, count_step, &calls), "kind");
    }
    REFUSES(evgpu_call(chain, &((struct evgpu_arg){.kind = EVGPU_ARG_VALUE, .value = &calls}), 1,
                       count_step, &calls),
            "size");
    reserved.reserved = 1;
    REFUSES(evgpu_call(chain, &reserved, 1, count_step, &calls), "reserved");
    grid.reserved[0] = 1;
    REFUSES(evgpu_launch(chain, kernel("test_empty"), &grid, NULL, 0), "reserved");
    REFUSES(evgpu_chain_set_flags(chain, EVGPU_CHAIN_AFTER_ALL | EVGPU_STEP_UPLOAD), "flag");
    REFUSES(evgpu_chain_set_stream(chain, EVGPU_CHAIN_AFTER_ALL, stream(0)), "kind");
}

TEST(mistake, launch_options_that_are_unknown_or_only_for_cuda)
{
    struct evgpu_grid grid = test_one_thread;
    struct evgpu_chain *early = chain_new();

    grid.flags = EVGPU_LAUNCH_EARLY; /* a hint, so any device takes it */
    evgpu_launch(early, kernel("test_empty"), &grid, NULL, 0);
    run(early);
    grid.flags = EVGPU_LAUNCH_EARLY << 1;
    REFUSES(evgpu_launch(chain, kernel("test_empty"), &grid, NULL, 0), "unknown flags");
    for (uint32_t clustered = 0; clustered < 2 && !target_is_cuda(); clustered++) {
        struct evgpu_chain *lacking = chain_new();

        grid.flags = clustered ? 0 : EVGPU_LAUNCH_COOPERATIVE;
        grid.cluster[0] = clustered;
        evgpu_launch(lacking, kernel("test_empty"), &grid, NULL, 0);
        refused(lacking, EVGPU_ENOTSUP, clustered ? "no clusters" : "no cooperative");
    }
}

TEST(mistake, a_write_to_a_read_only_buffer)
{
    struct evgpu_buf *h = wrap(EVGPU_BUF_HOST | EVGPU_BUF_READONLY, memory_new(SMALL), SMALL, NULL);

    REFUSES(evgpu_copy(chain, h, device_buf(SMALL)), "read-only");
    REFUSES(evgpu_fill(chain, h, 0, 1, 1), "read-only");
    REFUSES(evgpu_discard(chain, h), "read-only");
    REFUSES(evgpu_call(chain, &EVGPU_INOUT(h), 1, count_step, &calls), "read-only");
    run(step_copy(chain_new(), device_buf(SMALL), h));
}

TEST(mistake, a_launch_shape_that_the_device_cannot_run)
{
    const struct {
        struct evgpu_grid grid;
        const char *words;
    } shapes[] = {
        {{.blocks = {1}, .threads = {0}}, "thread"},
        {{.blocks = {1}, .threads = {100000}}, "100000"},
        {{.blocks = {1}, .threads = {1, 1, 100000}}, "100000"},
        {{.blocks = {1}, .threads = {1u << 31, 1u << 31, 4}}, "thread"},
        {{.blocks = {1}, .threads = {1}, .shared_bytes = 100000000}, "shared"},
    };

    for (size_t i = 0; i < COUNT(shapes); i++)
        REFUSES(evgpu_launch(chain, kernel("test_empty"), &shapes[i].grid, NULL, 0),
                shapes[i].words);
    if (target_is_opencl())
        return;

    const struct evgpu_grid gpu_shapes[] = {{.blocks = {1u << 31}, .threads = {1}},
                                            {.blocks = {1, 65536}, .threads = {1}},
                                            {.blocks = {1, 1, 65536}, .threads = {1}},
                                            {.blocks = {1}, .threads = {1, 1, 65}}};
    for (size_t i = 0; i < COUNT(gpu_shapes); i++)
        REFUSES(evgpu_launch(chain, kernel("test_empty"), &gpu_shapes[i], NULL, 0),
                "2147483647|65535|64");
}

TEST(mistake, arguments_that_are_not_the_kernel_s)
{
    uint64_t wide = 1;
    uint32_t narrow = 1;
    struct evgpu_arg two[] = {EVGPU_VALUE(narrow), EVGPU_VALUE(narrow)};

    REFUSES(evgpu_launch(chain, kernel("test_sleep"), &test_one_thread, NULL, 0), "argument");
    REFUSES(evgpu_launch(chain, kernel("test_sleep"), &test_one_thread, two, 2), "argument");
    REFUSES(evgpu_launch(chain, kernel("test_sleep"), &test_one_thread, &EVGPU_VALUE(wide), 1),
            "bytes");
    REFUSES(
        evgpu_launch(chain, kernel("test_sleep"), &test_one_thread, &EVGPU_IN(device_buf(4)), 1),
        "argument");
    REFUSES(evgpu_launch(chain, kernel("test_shape"), &test_one_thread, two, 1), "argument");
}

TEST(mistake, a_buffer_kernel_or_stream_of_another_device)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_kernel *empty = kernel("test_empty");
    struct evgpu_stream *other = stream(0);

    dev = open_device("cpu", NULL);
    REFUSES(step_set(chain, x, 1, NULL), "device");
    REFUSES(evgpu_launch(chain, empty, &test_one_thread, NULL, 0), "device");
    REFUSES(evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, other), "device");
}

TEST(mistake, a_buffer_kernel_or_stream_of_another_handle_alive_or_freed)
{
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL);
    struct evgpu_kernel *empty = kernel("test_empty");
    struct evgpu_stream *other = stream(0);
    struct evgpu *first = gpu;

    gives(evgpu_new(NULL, &gpu), 0);
    dev = open_device("cpu", NULL);
    REFUSES(evgpu_launch(chain, empty, &test_one_thread, NULL, 0), "device|handle");
    REFUSES(evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, other), "device|handle");
    for (int freed = 0; freed < 2; freed++) {
        REFUSES(evgpu_copy(chain, host_buf(SMALL), x), "handle");
        REFUSES(evgpu_copy(chain, h, device_buf(SMALL)), "handle");
        REFUSES(evgpu_fill(chain, x, 0, 1, 0), "handle");
        REFUSES(evgpu_discard(chain, x), "handle");
        REFUSES(evgpu_call(chain, &EVGPU_IN(h), 1, count_step, &calls), "handle");
        REFUSES(step_set(chain, x, 1, NULL), "device|handle");
        evgpu_free(first);
        first = NULL;
    }
}

static int sum_bytes(void *const *args, void *sum)
{
    for (size_t i = 0; i < 256; i++)
        *(unsigned *)sum += *(const unsigned char *)args[i];
    return 0;
}

TEST(limits, a_step_takes_256_arguments_and_4096_bytes_of_values)
{
    unsigned char bytes[4097];
    struct evgpu_arg args[257], value = EVGPU_VALUE(bytes);
    struct evgpu_chain *most = chain_new();
    unsigned sum = 0;

    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (unsigned char)i;
    for (size_t i = 0; i < COUNT(args); i++)
        args[i] = (struct evgpu_arg){.kind = EVGPU_ARG_VALUE, .value = &bytes[i], .size = 16};
    evgpu_call(most, args, 256, sum_bytes, &sum);
    run(most);
    cr_assert_eq(sum, 255 * 128);

    REFUSES(evgpu_call(chain, args, 257, count_step, &calls), "256");
    REFUSES(evgpu_call(chain, args, SIZE_MAX, count_step, &calls), "256");
    REFUSES(evgpu_call(chain, &value, 1, count_step, &calls), "4096");
    args[255].size = 17;
    REFUSES(evgpu_call(chain, args, 256, count_step, &calls), "4096");
    args[1].size = SIZE_MAX - 8;
    REFUSES(evgpu_call(chain, args, 2, count_step, &calls), "4096");
}

TEST(limits, a_step_may_hold_256_buffers_or_one_buffer_256_times)
{
    struct evgpu_arg different[256], same[256];
    struct evgpu_chain *chain = chain_new();
    unsigned count = 0;

    for (size_t i = 0; i < COUNT(different); i++) {
        different[i] = EVGPU_INOUT(host_buf(1));
        same[i] = i % 2 ? EVGPU_IN(different[0].buf) : EVGPU_OUT(different[0].buf);
        submit(step_host_write(chain_new(), different[i].buf, 0, NULL));
    }
    evgpu_offload(chain, different, COUNT(different), count_step, &count);
    evgpu_call(chain, same, COUNT(same), count_step, &count);
    run(chain);
    cr_assert_eq(count, 2);
}

TEST(limits, a_chain_takes_65536_steps_with_its_reports)
{
    struct evgpu_chain *chains[] = {chain_new(), chain_new()};
    struct tally tally = {0};
    unsigned count = 0;

    for (size_t i = 0; i < 65536; i++) {
        evgpu_call(chains[i % 2], NULL, 0, count_step, &count);
        evgpu_notify(chains[i % 2], count_call, &tally);
    }
    for (size_t i = 0; i < 100000; i++)
        evgpu_on_release(chains[1], count_call, &tally);
    refused(chains[1], EVGPU_EINVAL, "65536");
    run(chains[0]);
    cr_assert(count == 32768 && tally.calls == 32768);
}
