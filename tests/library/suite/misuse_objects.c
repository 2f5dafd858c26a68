/* Bad arguments to the calls that make handles, devices, streams and buffers: each gets a status
 * and a sentence that names the cause. */
#include <evgpu/batch.h>
#include <evgpu/cuda_interop.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

TEST_BARE(misuse, bad_options_of_a_handle)
{
    struct evgpu *none = NULL;

    fails(evgpu_new(NULL, NULL), EVGPU_EINVAL, "NULL");
    fails(evgpu_new(OPTS(.wait = 3), &none), EVGPU_EINVAL, "wait");
    fails(evgpu_new(OPTS(.worker_threads = 1025), &none), EVGPU_EINVAL, "1024");
    fails(evgpu_new(&(struct evgpu_opts){.size = 0}, &none), EVGPU_EINVAL, "size");
    fails(evgpu_new(&(struct evgpu_opts){.size = 3}, &none), EVGPU_EINVAL, "size");
    fails(evgpu_new(&(struct evgpu_opts){.size = UINT32_MAX}, &none), EVGPU_EINVAL, "size");
    cr_assert_null(none);
    gives(evgpu_new(OPTS(.worker_threads = 1024, .dispatch_us = UINT32_MAX), &gpu), 0);
}

TEST_BARE(options, a_short_struct_is_read_no_further_than_its_size)
{
    uint32_t *opts = memory_new(8), *device_opts = memory_new(16);

    opts[0] = 8;
    opts[1] = EVGPU_WAIT_SLEEP;
    device_opts[0] = 16;
    device_opts[3] = 1;
    fixture_open((struct evgpu_opts *)opts, (struct evgpu_device_opts *)device_opts);
    submit(step_host_gate(chain_new(), gate_new()));
    refused(chain_new(), EVGPU_EAGAIN, "chains");
    cr_assert_eq(stats().device_pooled, 32 * MIB);

    struct evgpu_device_opts cut = {.size = 4, .compute_streams = 9999, .device_limit = 1};
    dev = open_device(NULL, &cut);
    cr_assert_gt(stats().device_limit, 1);
}

/* The first size bytes of a struct, followed by garbage where later releases have more fields. */
static void *cut_to(uint32_t size, const void *whole)
{
    char *bytes = memset(memory_new(size + 64), 0xff, size + 64);

    memcpy(bytes, whole, size);
    return memcpy(bytes, &size, sizeof size);
}

static struct evgpu_chain *empty_batch(const struct evgpu_batch *batch, void *cost)
{
    *(uint64_t *)cost = batch->cost;
    return chain_new();
}

/* The sizes are those that its programs were compiled with. Each struct's last field is used. */
TEST(options, the_structs_of_release_0_2_work)
{
    struct evgpu_device_stats *of_device = cut_to(216, &(struct evgpu_device_stats){0});
    struct evgpu_batcher_stats *of_batcher = cut_to(64, &(struct evgpu_batcher_stats){0});
    struct evgpu_batcher_opts *batching = cut_to(32, &(struct evgpu_batcher_opts){.delay_us = 1});
    struct evgpu_item_opts *item = cut_to(24, &(struct evgpu_item_opts){.cost = 7});
    struct outcome *done = outcome_once();
    struct evgpu *other;
    struct evgpu_module *loaded;
    struct evgpu_batcher *batcher;
    uint64_t cost = 0;

    gives(evgpu_new(cut_to(16, OPTS(.worker_threads = 1)), &other), 0);
    evgpu_free(other);
    dev = open_device(NULL, cut_to(48, DEVICE_OPTS(.host_limit = 3 * MIB)));
    gives(evgpu_module_load(dev, cut_to(64, test_module_desc()), &loaded), 0);
    gives(evgpu_batcher_new(gpu, batching, empty_batch, &cost, &batcher), 0);
    succeeds(accepted(done, evgpu_batcher_add(batcher, item, record, done)));
    cr_assert_eq(cost, 7);

    gives(evgpu_device_stats(dev, of_device), 0);
    cr_assert(of_device->host_limit == 3 * MIB && ((uint8_t *)of_device)[216] == 0xff);
    gives(evgpu_batcher_stats(batcher, of_batcher), 0);
    cr_assert(of_batcher->batches == 1 && ((uint8_t *)of_batcher)[64] == 0xff);
}

TEST_BARE(options, a_long_struct_is_taken_only_if_its_unknown_fields_are_zero)
{
    struct {
        struct evgpu_opts known;
        char unknown[8];
    } opts = {{.size = sizeof(opts)}, {[7] = 1}};
    struct {
        struct evgpu_device_opts known;
        char unknown[8];
    } device_opts = {{.size = sizeof(device_opts), .device_limit = MIB}, {1}};

    fails(evgpu_new(&opts.known, &gpu), EVGPU_EINVAL, "unknown|know");
    opts.unknown[7] = 0;
    gives(evgpu_new(&opts.known, &gpu), 0);
    fails(evgpu_device_open(gpu, target_name(), &device_opts.known, &dev), EVGPU_EINVAL,
          "unknown|know");
    device_opts.unknown[0] = 0;
    dev = open_device(NULL, &device_opts.known);
    cr_assert_eq(stats().device_limit, MIB);
}

TEST_BARE(misuse, a_null_handle_device_or_buffer)
{
    struct outcome *never = outcome_never();
    struct evgpu_stream *no_stream;
    struct evgpu_buf *no_buf;

    gives(evgpu_fd(NULL), EVGPU_EINVAL);
    gives(evgpu_dispatch(NULL), EVGPU_EINVAL);
    cr_assert_eq(evgpu_pending(NULL), 0);
    gives(evgpu_when_idle(NULL, record, never), EVGPU_EINVAL);
    gives(evgpu_on_state(NULL, NULL, NULL), EVGPU_EINVAL);
    gives(evgpu_cancel(NULL, 1), EVGPU_EINVAL);
    gives(evgpu_set_timeout(NULL, 1, 1), EVGPU_EINVAL);
    gives(evgpu_device_open(NULL, "cpu", NULL, &dev), EVGPU_EINVAL);
    cr_assert(evgpu_device_name(NULL) && evgpu_device_describe(NULL));
    gives(evgpu_device_status(NULL), EVGPU_EINVAL);
    evgpu_device_on_lost(NULL, record, never);
    gives(evgpu_when_room(NULL, 1, 1, record, never), EVGPU_EINVAL);
    gives(evgpu_stream_new(NULL, 0, &no_stream), EVGPU_EINVAL);
    gives(evgpu_cuda_stream_wrap(NULL, NULL, &no_stream), EVGPU_EINVAL);
    gives(evgpu_buf_new(NULL, EVGPU_BUF_HOST, 1, &no_buf), EVGPU_EINVAL);
    gives(evgpu_buf_wrap(NULL, EVGPU_BUF_HOST, never, 1, record, never, &no_buf), EVGPU_EINVAL);
    cr_assert(!evgpu_buf_ref(NULL) && !evgpu_buf_size(NULL) && !evgpu_buf_data(NULL));
    gives(evgpu_buf_status(NULL), EVGPU_EINVAL);
    gives(evgpu_buf_mark_valid(NULL), EVGPU_EINVAL);
    cr_assert_null(evgpu_chain_new(NULL));
}

TEST(misuse, a_null_result_or_callback)
{
    fails(evgpu_device_open(gpu, "cpu", NULL, NULL), EVGPU_EINVAL, "NULL");
    fails(evgpu_stream_new(dev, 0, NULL), EVGPU_EINVAL, "NULL");
    fails(evgpu_buf_new(dev, EVGPU_BUF_HOST, 1, NULL), EVGPU_EINVAL, "NULL");
    fails(evgpu_buf_wrap(dev, EVGPU_BUF_HOST, memory_new(1), 1, record, outcome_never(), NULL),
          EVGPU_EINVAL, "NULL");
    fails(evgpu_when_idle(gpu, NULL, NULL), EVGPU_EINVAL, "NULL");
    fails(evgpu_when_room(dev, 1, 1, NULL, NULL), EVGPU_EINVAL, "NULL");
    cr_assert_eq(evgpu_pending(gpu), 0);
}

TEST_BARE(misuse, a_device_name_that_names_nothing)
{
    const char *const names[] = {"gpu",
                                 "c pu",
                                 "cpu cpu",
                                 "cpux",
                                 "cpu:1",
                                 "cuda:",
                                 "cuda:-1",
                                 "cuda:x",
                                 "cuda:0x",
                                 "cuda:0 1",
                                 "%s%n%s",
                                 ":0",
                                 "cuda:99999999999999999999",
                                 "opencl:0:0"};
    char *huge = memset(memory_new(100000), 'x', 99999);

    gives(evgpu_new(NULL, &gpu), 0);
    for (size_t i = 0; i < COUNT(names); i++)
        fails(evgpu_device_open(gpu, names[i], NULL, &dev), EVGPU_ENODEV, names[i]);
    fails(evgpu_device_open(gpu, huge, NULL, &dev), EVGPU_ENODEV, "xxxx");
    if (!target_is_cpu())
        fails(evgpu_device_open(gpu, target_is_cuda() ? "cuda:99" : "opencl:99", NULL, &dev),
              EVGPU_ENODEV, "99");
    cr_assert_null(dev);
}

TEST_BARE(misuse, a_bad_variable_is_an_error_and_not_a_reason_to_take_the_cpu)
{
    const char *target = target_name();
    char *kept = memcpy(memory_new(strlen(target) + 1), target, strlen(target) + 1);

    gives(evgpu_new(NULL, &gpu), 0);
    setenv("EVGPU_DEVICE", "quantum", 1);
    fails(evgpu_device_open(gpu, NULL, NULL, &dev), EVGPU_ENODEV, "quantum");
    mentions(evgpu_last_error(gpu), "EVGPU_DEVICE");
    setenv("EVGPU_DEVICE", kept, 1);
}

static void opening_fails(const struct evgpu_device_opts *opts, int status, const char *words)
{
    struct evgpu_device *none = NULL;

    fails(evgpu_device_open(gpu, target_name(), opts, &none), status, words);
    cr_assert_null(none);
}

TEST_BARE(misuse, bad_options_of_a_device)
{
    gives(evgpu_new(NULL, &gpu), 0);
    opening_fails(&(struct evgpu_device_opts){.size = 0}, EVGPU_EINVAL, "size");
    opening_fails(DEVICE_OPTS(.compute_streams = 17), EVGPU_EINVAL, "16");
    opening_fails(DEVICE_OPTS(.stream_depth = 65537), EVGPU_EINVAL, "65536");
    opening_fails(DEVICE_OPTS(.device_reserve = 2 * MIB, .device_limit = MIB), EVGPU_EINVAL,
                  "reserve");
    opening_fails(DEVICE_OPTS(.host_reserve = 2 * MIB, .host_limit = MIB), EVGPU_EINVAL, "reserve");
    opening_fails(DEVICE_OPTS(.device_reserve = 1ull << 50, .device_limit = 1ull << 51),
                  EVGPU_ENOMEM, "reserve");
    opening_fails(DEVICE_OPTS(.host_reserve = 1ull << 50, .host_limit = 1ull << 51), EVGPU_ENOMEM,
                  "reserve");
    dev = open_device(NULL, DEVICE_OPTS(.compute_streams = 16, .stream_depth = 65536,
                                        .max_chains = UINT32_MAX, .device_limit = UINT64_MAX,
                                        .host_limit = UINT64_MAX));
    holds(device_words(SMALL, 1), 1);

    struct evgpu_buf *none;
    gives(evgpu_buf_new(dev, EVGPU_BUF_DEVICE, SIZE_MAX, &none), EVGPU_ENOMEM);
    gives(evgpu_buf_new(dev, EVGPU_BUF_HOST, SIZE_MAX - 300, &none), EVGPU_ENOMEM);
}

TEST(misuse, more_streams_than_a_device_has)
{
    struct evgpu_stream *last, *none;

    for (int i = 0; i < 64; i++)
        gives(evgpu_stream_new(dev, 0, &last), 0);
    fails(evgpu_stream_new(dev, 0, &none), EVGPU_ENOMEM, "64");
    evgpu_stream_free(last);
    gives(evgpu_stream_new(dev, 0, &last), 0);
}

TEST(misuse, bad_flags_of_a_buffer)
{
    const unsigned never[] = {0,
                              EVGPU_BUF_DEVICE | EVGPU_BUF_HOST,
                              EVGPU_BUF_HOST | 1 << 4,
                              EVGPU_BUF_PINNED,
                              EVGPU_BUF_DEVICE | EVGPU_BUF_PINNED,
                              EVGPU_ARG_READ};
    struct outcome *release = outcome_never();
    struct evgpu_buf *none = NULL;

    for (size_t i = 0; i < COUNT(never); i++) {
        struct evgpu_chain *chain = chain_new();

        fails(evgpu_buf_new(dev, never[i], 1, &none), EVGPU_EINVAL, "flag");
        fails(evgpu_buf_wrap(dev, never[i], release, 1, record, release, &none), EVGPU_EINVAL,
              "flag");
        cr_assert_null(evgpu_scratch(chain, never[i], 1));
        refused(chain, EVGPU_EINVAL, "flag");
    }
    fails(evgpu_buf_new(dev, EVGPU_BUF_HOST | EVGPU_BUF_READONLY, 1, &none), EVGPU_EINVAL, "flag");
    cr_assert_null(none);
}

TEST(misuse, memory_that_cannot_be_wrapped)
{
    struct outcome *release = outcome_never();
    struct evgpu_buf *none;

    fails(evgpu_buf_wrap(dev, EVGPU_BUF_HOST, NULL, 1, record, release, &none), EVGPU_EINVAL,
          "NULL");
    fails(evgpu_buf_wrap(dev, EVGPU_BUF_HOST, release, SIZE_MAX, record, release, &none),
          EVGPU_EINVAL, "size|bytes");
    run(step_copy(chain_new(), device_buf(0), wrap(EVGPU_BUF_HOST, NULL, 0, NULL)));
}

TEST(misuse, device_addresses_on_opencl)
{
    skip_unless(target_is_opencl(), "this device has addresses");
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *none;
    unsigned calls = 0;

    fails(evgpu_buf_wrap(dev, EVGPU_BUF_DEVICE, &calls, 1, NULL, NULL, &none), EVGPU_ENOTSUP,
          "address");
    evgpu_call(chain, &EVGPU_IN(device_buf(SMALL)), 1, count_step, &calls);
    refused(chain, EVGPU_ENOTSUP, "address");
}

static int never_enqueued(struct CUstream_st *cuda_stream, void *const *args, void *arg)
{
    (void)cuda_stream, (void)args, (void)arg;
    abort();
}

TEST(misuse, cuda_calls_on_another_kind_of_device)
{
    skip_unless(!target_is_cuda(), "this device is a CUDA one");
    struct evgpu_chain *enqueue = chain_new(), *event = chain_new(), *wait = chain_new();
    struct evgpu_stream *none;

    evgpu_cuda_enqueue(enqueue, NULL, 0, never_enqueued, NULL);
    refused(enqueue, EVGPU_ENOTSUP, "CUDA");
    evgpu_cuda_wait_event(event, memory_new(1));
    refused(event, EVGPU_ENOTSUP, "CUDA");
    evgpu_cuda_wait_stream(wait, NULL);
    refused(wait, EVGPU_ENOTSUP, "CUDA");
    fails(evgpu_cuda_stream_wrap(dev, memory_new(1), &none), EVGPU_ENOTSUP, "CUDA");
}
