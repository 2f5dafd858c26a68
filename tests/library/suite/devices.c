/* Opening devices by name, and several devices on one handle. */
#include <stdlib.h>
#include <string.h>

#include "common.h"
#include "standin/standin.h"

TEST(device, tells_its_name_and_model_and_is_sound)
{
    char expected[32];

    (void)snprintf(expected, sizeof(expected), "%s%s", target_name(),
                   target_is_cpu() || strchr(target_name(), ':') ? "" : ":0");
    cr_assert_str_eq(evgpu_device_name(dev), expected);
    cr_assert_str_eq(evgpu_device_name(open_device(expected, NULL)), expected);
    cr_assert_str_not_empty(evgpu_device_describe(dev));
    gives(evgpu_device_status(dev), 0);
}

TEST(device, no_name_takes_the_variable_and_a_name_overrides_it)
{
    struct evgpu_device *chosen;

    setenv("EVGPU_DEVICE", target_name(), 1);
    gives(evgpu_device_open(gpu, NULL, NULL, &chosen), 0);
    cr_assert_str_eq(evgpu_device_name(chosen), evgpu_device_name(dev));
    cr_assert_str_eq(evgpu_device_name(open_device("cpu", NULL)), "cpu");
}

static void opens_as(const char *typed, const char *name)
{
    struct evgpu_device *chosen;
    char *target = strdup(target_name());

    gives(
        evgpu_device_open(gpu, typed, DEVICE_OPTS(.device_limit = MIB, .host_limit = MIB), &chosen),
        0);
    cr_assert_str_eq(evgpu_device_name(chosen), name);
    setenv("EVGPU_DEVICE", typed, 1);
    int status =
        evgpu_device_open(gpu, NULL, DEVICE_OPTS(.device_limit = MIB, .host_limit = MIB), &chosen);
    setenv("EVGPU_DEVICE", target, 1);
    free(target);
    gives(status, 0);
    cr_assert_str_eq(evgpu_device_name(chosen), name);
}

TEST_BARE(device, letter_case_and_blanks_in_a_name_do_not_matter)
{
    gives(evgpu_new(NULL, &gpu), 0);
    opens_as("\xef\xbb\xbf"
             "CPU\r\n",
             "cpu");
    opens_as("\tCpu\xc2\xa0", "cpu");
    if (target_is_cuda())
        opens_as(" CUDA: 0\r", "cuda:0");
    if (target_is_opencl())
        opens_as("OpenCL :0 ", "opencl:0");
}

TEST_BARE(device, no_name_and_no_variable_takes_the_first_gpu_or_says_why_there_is_none)
{
    bool driver = dlopen("libcuda.so.1", RTLD_NOW), on_cuda = target_is_cuda();
    char *target = strdup(target_name());
    struct evgpu_device *chosen = NULL;

    gives(evgpu_new(NULL, &gpu), 0);
    unsetenv("EVGPU_DEVICE");
    int status = on_cuda || !driver ? evgpu_device_open(gpu, NULL, NULL, &chosen) : 0;
    setenv("EVGPU_DEVICE", target, 1);
    free(target);
    skip_unless(on_cuda || !driver, "there is a CUDA driver, and it is not under test");
    gives(status, 0);
    cr_assert_str_eq(evgpu_device_name(chosen), on_cuda ? "cuda:0" : "cpu");
    if (!on_cuda)
        mentions(evgpu_device_describe(chosen), "CUDA");
}

TEST(device, the_count_of_a_kind_is_how_many_can_be_opened)
{
    char kind[32], name[48];
    struct evgpu_device *beyond;

    snprintf(kind, sizeof kind, "%.*s", (int)strcspn(target_name(), ":"), target_name());

    int count = evgpu_device_count(kind);

    cr_assert_gt(count, 0);
    cr_assert_eq(evgpu_device_count("cpu"), 1);
    snprintf(name, sizeof name, "%s:%d", kind, count);
    gives(evgpu_device_open(gpu, name, NULL, &beyond), EVGPU_ENODEV);
    snprintf(name, sizeof name, "%s:%d", kind, count - 1);
    if (strcmp(kind, "cpu") != 0)
        open_device(name, NULL);
}

TEST_BARE(device, only_a_kind_has_a_count)
{
    const char *const names[] = {"", "gpu", "cuda:0", "cpu:0"};

    for (size_t i = 0; i < COUNT(names); i++) {
        cr_assert_eq(evgpu_device_count(names[i]), EVGPU_EINVAL);
        mentions(evgpu_last_error(NULL), "the kinds are cuda, opencl, cpu");
    }
    cr_assert_eq(evgpu_device_count(NULL), EVGPU_EINVAL);
}

TEST_WITH(device, each_opening_has_its_own_streams_and_limits, .compute_streams = 1,
          .device_limit = SMALL, .max_chains = 1)
{
    struct evgpu_device *first = dev;

    dev = open_device(NULL, DEVICE_OPTS(.compute_streams = 1, .device_limit = SMALL));
    cr_assert_neq(dev, first);
    struct evgpu_chain *on_second = step_set(chain_new(), device_buf(SMALL), 1, NULL);
    dev = first;
    device_buf(SMALL);
    struct gate *gate = occupy(chain_new());
    run(on_second);
    cr_assert_eq(gate_left(gate), 0);
}

/* A copy from one device to the other waits for a writer there and a reader here, and is waited
 * for by the next writer there and the next reader here. */
static void copies_are_ordered(struct evgpu_device *from, struct evgpu_device *to,
                               struct evgpu_device *copier)
{
    struct gate *writer = gate_new(), *reader = gate_new();

    dev = to;
    struct evgpu_buf *dst = device_words(SMALL, 1), *before = device_buf(SMALL);
    struct evgpu_buf *after = device_buf(SMALL);
    struct evgpu_chain *reads = step_add(chain_new(), before, dst, 0, reader);
    dev = from;
    struct evgpu_buf *src = device_buf(SMALL);
    submit(step_set(chain_new(), src, 2, writer));
    submit(reads);

    struct outcome *copied = submit(step_copy(evgpu_chain_new(copier), dst, src));
    struct outcome *overwritten = submit(step_set(chain_new(), src, 3, NULL));
    dev = to;
    submit(step_add(chain_new(), after, dst, 10, NULL));
    gate_open(copier == from ? writer : reader);
    still_waits(copied);
    still_waits(overwritten);
    gate_open(copier == from ? reader : writer);
    drain();
    holds(before, 1);
    holds(after, 12);
    holds(src, 3);
}

static void big_ranges_arrive(struct evgpu_device *from, struct evgpu_device *to)
{
    const size_t size = 5 * MIB + 3;

    dev = from;
    struct evgpu_buf *src = device_buf(size + 5), *in = host_buf(size);
    dev = to;
    struct evgpu_buf *dst = device_buf(size + 9), *out = host_buf(size);
    struct evgpu_chain *chain = chain_new();

    pattern_write(evgpu_buf_data(in), size, 8);
    evgpu_copy_range(chain, src, 5, in, 0, size);
    evgpu_copy_range(chain, dst, 9, src, 5, size);
    evgpu_copy_range(chain, out, 0, dst, 9, size);
    run(chain);
    cr_assert(pattern_found(evgpu_buf_data(out), size, 8));
    drop(src), drop(in), drop(dst), drop(out);
}

/* Each kind of buffer of one device is copied to each kind of the other's, by either device. */
static void every_kind_crosses(struct evgpu_device *from, struct evgpu_device *to)
{
    for (uint32_t way = 0; way < 8; way++) {
        dev = from;
        struct evgpu_buf *src = way & 1 ? device_words(SMALL, way) : host_words(SMALL, way);
        dev = to;
        struct evgpu_buf *dst = way & 2 ? device_buf(SMALL) : host_buf(SMALL);

        run(step_copy(evgpu_chain_new(way & 4 ? from : to), dst, src));
        holds(dst, way);
    }
}

static void work_together(struct evgpu_device *a, struct evgpu_device *b)
{
    struct evgpu_device *pair[] = {a, b};

    for (size_t i = 0; i < 2; i++) {
        dev = pair[i];
        module();
    }
    for (size_t i = 0; i < 2; i++) {
        copies_are_ordered(pair[i], pair[!i], a);
        copies_are_ordered(pair[i], pair[!i], b);
        big_ranges_arrive(pair[i], pair[!i]);
        every_kind_crosses(pair[i], pair[!i]);
    }
}

TEST(two_devices, of_one_kind_exchange_data_in_order)
{
    work_together(dev, open_device(NULL, NULL));
}

TEST(two_devices, this_kind_and_the_cpu_exchange_data_in_order)
{
    skip_unless(!target_is_cpu(), "two CPU devices are of one kind");
    work_together(dev, open_device("cpu", NULL));
}

static void two_gpus(const char *machine)
{
    struct evgpu_device *second;

    skip_unless(target_is_cuda(), "the device is not a GPU");
    if (target_is_standin())
        standin()->set(machine);
    fixture_open(NULL, NULL);
    skip_unless(evgpu_device_open(gpu, "cuda:1", NULL, &second) == 0 || target_is_standin(),
                "there is one GPU");
    cr_assert_str_eq(evgpu_device_name(second), "cuda:1");
    work_together(dev, second);
}

TEST_BARE(two_devices, gpus_that_are_peers_exchange_data_in_order)
{
    two_gpus("gpus=2,peer=1");
}

TEST_BARE(two_devices, gpus_that_are_not_peers_exchange_data_in_order)
{
    skip_unless(target_is_standin(), "only the stand-in's GPUs can be kept apart");
    two_gpus("gpus=2,peer=0");
}

TEST_BARE(two_devices, a_gpu_is_not_lost_by_copying_from_a_peer_whose_fault_nobody_has_seen)
{
    skip_unless(target_is_standin(), "needs a GPU that faults while it is idle");
    standin()->set("gpus=2,peer=1");
    fixture_open(NULL, NULL);

    struct evgpu_device *own = dev;
    struct evgpu_buf *x = device_words(SMALL, 1);

    dev = open_device("cuda:1", NULL);

    struct evgpu_buf *theirs = device_words(SMALL, 2);

    dev = own;
    standin()->set("fault=1");
    ends_with(submit(step_copy(chain_new(), x, theirs)), EVGPU_EDRIVER);
    gives(evgpu_device_status(dev), 0);
    run(step_set(chain_new(), x, 3, NULL));
    holds(x, 3);
}

TEST(two_devices, fills_and_host_steps_take_the_other_s_buffers)
{
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL);
    struct evgpu_chain *chain = evgpu_chain_new(open_device("cpu", NULL));

    evgpu_fill(chain, x, 0, SMALL, 0x11);
    run(step_host_write(chain, h, 5, NULL));
    holds(x, 0x11111111);
    holds(h, 5);
}

TEST(two_devices, a_spoiled_buffer_spoils_its_copy_on_the_other)
{
    struct evgpu_buf *x = device_buf(SMALL);

    spoil(x);
    dev = open_device("cpu", NULL);
    struct evgpu_buf *copy = device_buf(SMALL);
    ends_with(submit(step_copy(chain_new(), copy, x)), EVGPU_EDEPEND);
    drain();
    gives(evgpu_buf_status(copy), EVGPU_EDEPEND);
}
