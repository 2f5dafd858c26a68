/* OpenCL source, parameters and ranges: what works, and how the rest is refused. */
#include "layered.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* One text for all tests, so that the runtime compiles it once. */
static const char source[] =
    "struct pair { uint a, b; };\n"
    "kernel void put(global uint *out, uint value) { if (out) out[get_global_id(0)] = value; }\n"
    "kernel void mixed(global uint *out, constant uint *in, uchar a, uint3 b, struct pair c)\n"
    "{ *out = *in + a + b.z + c.b; }\n"
    "kernel void reverse(global uint *x, local uint *row)\n"
    "{\n"
    "    row[get_local_id(0)] = x[get_global_id(0)];\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    x[get_global_id(0)] = row[get_local_size(0) - 1 - get_local_id(0)];\n"
    "}\n"
    "kernel void local_first(local uint *row, global uint *x) {}\n"
    "kernel void with_image(read_only image2d_t image) {}\n"
    "kernel void with_sampler(sampler_t sampler) {}\n";

static struct evgpu_module *loaded;

static int load(const char *text, const char *name, uint32_t shared_bytes)
{
    struct evgpu_kernel_desc one = {.name = name, .max_shared_bytes = shared_bytes};
    struct evgpu_module_desc desc = {sizeof desc, 1, &one, .opencl_source = text};

    return evgpu_module_load(dev, &desc, &loaded);
}

static struct evgpu_kernel *built(const char *name)
{
    gives(load(source, name, 0), 0);
    return evgpu_module_kernel(loaded, name);
}

static struct evgpu_chain *launching(struct evgpu_kernel *which, uint32_t threads,
                                     uint32_t shared_bytes, const struct evgpu_arg *args,
                                     size_t count)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_grid grid = {.blocks = {1}, .threads = {threads}, .shared_bytes = shared_bytes};

    evgpu_launch(chain, which, &grid, args, count);
    return chain;
}

#define ARGS(...) (struct evgpu_arg[]){__VA_ARGS__}, COUNT(((struct evgpu_arg[]){__VA_ARGS__}))

OPENCL_TEST(source, a_build_error_comes_with_the_compilers_log)
{
    const char *wrong = "kernel void k(global int *x)\n{\n*x = misspelt;\n}";
    struct evgpu_module_desc desc = {sizeof desc, 1, &(struct evgpu_kernel_desc){.name = "k"},
                                     .opencl_source = wrong};
    struct outcome *later = outcome_once();

    fails(load(wrong, "k", 0), EVGPU_EINVAL, "misspelt");
    mentions(evgpu_last_error(gpu), ":3:");
    accepted(later, evgpu_module_load_async(dev, &desc, &loaded, record, later));
    ends_with(later, EVGPU_EINVAL);
    mentions(later->sentence, "misspelt");
    holds(device_words(256, 7), 7);
}

OPENCL_TEST(source, what_is_missing_or_cannot_be_passed_is_named)
{
    fails(load(NULL, "put", 0), EVGPU_ENOTSUP, "opencl_source");
    fails(load("", "put", 0), EVGPU_EINVAL, "empty");
    fails(load(source, "absent", 0), EVGPU_EINVAL, "absent");
    fails(load(source, "local_first", 0), EVGPU_ENOTSUP, "__local");
    fails(load(source, "with_image", 0), EVGPU_ENOTSUP, "image2d_t");
    fails(load(source, "with_sampler", 0), EVGPU_ENOTSUP, "sampler_t");
    fails(load(source, "reverse", 1u << 30), EVGPU_EINVAL, "1073741824");
}

OPENCL_TEST(arguments, buffers_scalars_vectors_and_structs_arrive)
{
    struct evgpu_buf *out = device_buf(4), *in = device_words(4, 1000);
    uint8_t a = 200;
    uint32_t b[4] = {0, 0, 30, 0}, c[2] = {0, 4};

    run(launching(
        built("mixed"), 1, 0,
        ARGS(EVGPU_OUT(out), EVGPU_IN(in), EVGPU_VALUE(a), EVGPU_VALUE(b), EVGPU_VALUE(c))));
    holds(out, 1234);
}

OPENCL_TEST(arguments, wrong_ones_are_refused_at_submit)
{
    struct evgpu_kernel *put = built("put");
    struct evgpu_buf *x = device_buf(1024);
    uint32_t value = 1;
    uint64_t wide = 1;

    refused(launching(put, 1, 0, ARGS(EVGPU_OUT(x))), EVGPU_EINVAL, "argument");
    refused(launching(put, 1, 0, ARGS(EVGPU_OUT(x), EVGPU_VALUE(wide))), EVGPU_EINVAL, "bytes");
    refused(launching(put, 1, 0, ARGS(EVGPU_VALUE(wide), EVGPU_VALUE(value))), EVGPU_EINVAL,
            "takes a buffer");
    refused(launching(put, 1, 0, ARGS(EVGPU_OUT(x), EVGPU_IN(x))), EVGPU_EINVAL,
            "takes a value|bytes");
    refused(launching(put, 1u << 20, 0, ARGS(EVGPU_OUT(x), EVGPU_VALUE(value))), EVGPU_EINVAL,
            "1048576");
}

OPENCL_TEST(arguments, a_range_has_to_be_aligned_unless_it_is_empty)
{
    struct evgpu_kernel *put = built("put");
    struct evgpu_buf *x = device_words(8192, 5);
    uint32_t value = 9;

    refused(launching(put, 1, 0, ARGS(EVGPU_RANGE(EVGPU_ARG_WRITE, x, 4, 4), EVGPU_VALUE(value))),
            EVGPU_EINVAL, "offset 4");
    run(launching(put, 1, 0, ARGS(EVGPU_RANGE(EVGPU_ARG_WRITE, x, 4, 0), EVGPU_VALUE(value))));
    run(launching(put, 1, 0, ARGS(EVGPU_RANGE(EVGPU_ARG_WRITE, x, 4096, 4), EVGPU_VALUE(value))));

    const uint32_t *words = fetch(x);

    for (size_t i = 0; i < 2048; i++)
        cr_assert_eq(words[i], i == 1024 ? 9 : 5, "word %zu", i);
}

OPENCL_TEST(arguments, a_last_local_parameter_gets_shared_bytes)
{
    struct evgpu_kernel *reverse = built("reverse");
    struct evgpu_buf *x = device_buf(256), *host = host_buf(256);
    uint32_t *words = evgpu_buf_data(host);

    for (uint32_t i = 0; i < 64; i++)
        words[i] = i;
    run(step_copy(chain_new(), x, host));
    run(step_copy(launching(reverse, 64, 256, ARGS(EVGPU_INOUT(x))), host, x));
    for (uint32_t i = 0; i < 64; i++)
        cr_assert_eq(words[i], 63 - i);
    refused(launching(reverse, 64, 1u << 30, ARGS(EVGPU_INOUT(x))), EVGPU_EINVAL, "shared");
}

OPENCL_TEST(memory, copies_and_fills_take_any_offsets)
{
    enum { SIZE = 700 };
    struct evgpu_buf *x = device_words(SIZE, 0), *host = host_buf(SIZE);
    uint8_t expected[SIZE] = {0}, *bytes = evgpu_buf_data(host);
    uint64_t seed = 1;

    pattern_write(bytes, SIZE, 2);
    for (int i = 0; i < 300; i++) {
        struct evgpu_chain *chain = chain_new();
        size_t size = 1 + random_next(&seed) % 200, low = random_next(&seed) % 200;
        size_t high = low + size + random_next(&seed) % 100;
        size_t to = i % 2 ? low : high, from = i % 2 ? high : low;

        evgpu_copy_range(chain, x, from, host, to, size);
        memcpy(expected + from, bytes + to, size);
        evgpu_fill(chain, x, from + size / 2, size / 3, (uint8_t)i);
        memset(expected + from + size / 2, i, size / 3);
        evgpu_copy_range(chain, x, to, x, from, size);
        memcpy(expected + to, expected + from, size);
        evgpu_copy_range(chain, host, from, x, to, size);
        run(chain);
        cr_assert_arr_eq(bytes + from, expected + to, size, "round %d", i);
    }
    cr_assert_arr_eq(fetch(x), expected, SIZE);
}

static int never(void *const *args, void *arg)
{
    (void)args;
    (void)arg;
    return 1;
}

OPENCL_TEST(memory, there_are_no_device_addresses)
{
    struct evgpu_buf *x = device_buf(256), *wrapped;
    struct evgpu_chain *chain = chain_new();

    fails(evgpu_buf_wrap(dev, EVGPU_BUF_DEVICE, memory_new(256), 256, NULL, NULL, &wrapped),
          EVGPU_ENOTSUP, "address");
    evgpu_call(chain, &EVGPU_IN(x), 1, never, NULL);
    refused(chain, EVGPU_ENOTSUP, "address");
}

OPENCL_TEST(memory, a_buffer_too_large_for_the_runtime_fails_its_chain_only)
{
    dev = open_device(NULL, DEVICE_OPTS(.device_limit = (uint64_t)1 << 46));

    struct evgpu_chain *chain = chain_new();

    evgpu_fill(chain, device_buf((size_t)1 << 44), 0, 1, 0);
    ends_with(submit(chain), EVGPU_ENOMEM);
    holds(device_words(256, 7), 7);
}

static void open_as_gpu(const struct evgpu_device_opts *opts)
{
    need_layer();
    layer->pose_as_gpu = true;
    dev = open_device(NULL, opts);
    mentions(evgpu_device_describe(dev), "a GPU");
}

/* The buffers share a slab, so each but the first is at an offset in it. */
OPENCL_TEST(gpu, nvidia_s_runtime_is_given_no_sub_buffer)
{
    need_layer();
    layer->pose_as_nvidia = true;
    open_as_gpu(NULL);

    struct evgpu_buf *x = device_words(KIB, 1), *y = device_words(KIB, 2), *z = device_buf(KIB);
    struct evgpu_buf *filled = device_words(KIB, 3);
    struct evgpu_chain *chain = step_copy(step_add(chain_new(), y, x, 40, NULL), z, y);

    evgpu_fill(chain, filled, 0, KIB, 7);
    step_add(chain, device_buf(0), device_buf(0), 1, NULL);
    run(chain);
    holds(x, 1);
    holds(y, 41);
    holds(z, 41);
    holds(filled, 0x07070707);
    cr_assert_eq(layer->sub_buffers, 0);
}

static void transfers_only_what_the_runtime_pinned(uint64_t host_reserve)
{
    static const size_t sizes[] = {256, 100 * KIB, 5 * MIB};

    open_as_gpu(DEVICE_OPTS(.host_reserve = host_reserve));
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct evgpu_buf *host = host_buf(sizes[i]), *x = device_buf(sizes[i]);

        pattern_write(evgpu_buf_data(host), sizes[i], i);
        run(step_copy(chain_new(), x, host));
        cr_assert(pattern_found(fetch(x), sizes[i], i));
    }
    cr_assert_eq(layer->mapped, 1);
    cr_assert_eq(layer->unpinned_transfers, 0);
}

OPENCL_TEST(gpu, transfers_go_through_memory_that_the_runtime_pinned)
{
    transfers_only_what_the_runtime_pinned(0);
}

OPENCL_TEST(gpu, also_if_nothing_was_reserved)
{
    transfers_only_what_the_runtime_pinned(EVGPU_NO_RESERVE);
}

OPENCL_TEST(gpu, a_running_kernel_is_not_waited_for_in_the_runtime)
{
    struct gate *gate = gate_new();

    open_as_gpu(NULL);

    struct outcome *done = submit(step_gate(chain_new(), gate));

    reach(gate);
    still_waits(done);
    gate_open(gate);
    succeeds(done);
    cr_assert_eq(layer->spinning_waits, 0);
}

OPENCL_TEST(cost, a_step_is_one_command_and_sub_buffers_are_kept)
{
    struct evgpu_buf *host = host_words(256, 0), *x = device_buf(256);

    need_layer();
    for (int i = 0; i < 100; i++)
        submit(step_copy(step_add(step_copy(chain_new(), x, host), x, x, 1, NULL), host, x));
    drain();
    holds(host, 100);
    cr_assert_eq(layer->commands, 300, "%d commands", (int)layer->commands);
    cr_assert_eq(layer->sub_buffers, 1, "%d sub-buffers", (int)layer->sub_buffers);
}

OPENCL_TEST(devices, they_are_numbered_and_never_the_default)
{
    struct evgpu_device *other;

    cr_assert_str_eq(evgpu_device_name(dev), "opencl:0");
    fails(evgpu_device_open(gpu, "opencl:64", NULL, &other), EVGPU_ENODEV, "the last is opencl:");
    unsetenv("EVGPU_DEVICE");
    gives(evgpu_device_open(gpu, NULL, NULL, &other), 0);
    cr_assert_null(strstr(evgpu_device_name(other), "opencl"));
    setenv("EVGPU_DEVICE", "opencl", 1);
}

OPENCL_TEST(devices, a_forked_child_is_refused_rather_than_left_hanging)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        struct evgpu *own;

        _exit(evgpu_new(NULL, &own) == 0 &&
                      evgpu_device_open(own, "opencl", NULL, &dev) == EVGPU_ENODEV &&
                      strstr(evgpu_last_error(own), "forked")
                  ? 0
                  : 1);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
}
