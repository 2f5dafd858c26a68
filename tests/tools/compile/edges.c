/* Compiled kernels at their edges, on the CPU and on CUDA: faults, wrong launches, variables. */
#include <stdlib.h>
#include <string.h>

#include "references.h"
#include "support/harness.h"

extern const struct evgpu_module_desc edges_module;

static const struct evgpu_grid three_blocks = {.blocks = {3}, .threads = {64}};

int tuned_by_hand(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    size_t size = 0;
    const uint32_t *step = edges_module.cpu_runtime->variable("step", &size);

    (void)grid, (void)block;
    *(uint32_t *)args[0] = step[1] + size;
    return 0;
}

static struct evgpu_module *load(void)
{
    struct evgpu_module *loaded;

    gives(evgpu_module_load(dev, &edges_module, &loaded), 0);
    return loaded;
}

static struct evgpu_chain *launch_of(struct evgpu_module *loaded, const char *name,
                                     struct evgpu_grid grid, const struct evgpu_arg *args,
                                     size_t count)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, evgpu_module_kernel(loaded, name), &grid, args, count);
    return chain;
}

#define launch(loaded, name, grid, ...)                              \
    launch_of(loaded, name, grid, (struct evgpu_arg[]){__VA_ARGS__}, \
              COUNT(((struct evgpu_arg[]){__VA_ARGS__})))

static void says(const char *sentence, const char *words)
{
    cr_assert(strstr(sentence, words), "\"%s\" is not in: %s", words, sentence);
}

TEST_BARE(faults, each_names_its_kernel_and_cause_and_loses_the_device)
{
    static const char *const causes[WAYS_TO_GO_WRONG] = {
        "thread 40 called __trap()",
        "never be met: thread 0 waits at edges.cu:15 for thread 16, which waits at edges.cu:29",
        "never be met: thread 32 waits at edges.cu:17 for thread 48, which waits at edges.cu:29",
        "which waits at edges.cu:19 with another mask",
        "never be met: thread 1 waits at edges.cu:21 for thread 0",
        "thread 16 is not in the mask 0x0000ffff that it gives at edges.cu:23",
        "the shuffle at edges.cu:25 has a width of 3",
        "block (2, 0, 0): thread 33 failed the assertion at edges.cu:26: how != 7",
        "thread 0 called __trap()",
    };

    skip_unless(target_is_cpu(), "a GPU's driver gives only a code");
    for (int how = 0; how < WAYS_TO_GO_WRONG; how++) {
        fixture_open(NULL, NULL);

        struct evgpu_buf *out = device_words(4, 0);
        struct outcome *lost = on_lost();
        struct outcome *done =
            submit(launch(load(), "goes_wrong", three_blocks, EVGPU_INOUT(out), EVGPU_VALUE(how)));

        ends_with(done, EVGPU_ELOST);
        ends_with(lost, EVGPU_ELOST);
        says(done->sentence, "\"goes_wrong\"");
        says(done->sentence, causes[how]);
        says(lost->sentence, causes[how]);
        fixture_close();
    }
}

TEST(faults, a_barrier_that_is_never_met_loses_the_stand_in_too)
{
    int how = 2;

    skip_unless(target_is_standin(), "a real GPU would hang");
    ends_with(submit(launch(load(), "goes_wrong", three_blocks, EVGPU_OUT(device_buf(4)),
                            EVGPU_VALUE(how))),
              EVGPU_ELOST);
}

/* The stand-in's workers outlive a fault, as do the threads of a program that calls a form itself.
 */
TEST_BARE(faults, leave_the_thread_fit_for_the_next_block)
{
    const struct evgpu_grid grid = {.blocks = {3, 1, 1}, .threads = {64, 1, 1}};
    const evgpu_cpu_fn form = edges_module.kernels[0].cpu;
    const uint32_t block[3] = {2, 0, 0};

    for (int how = 0, sound = -1; how < WAYS_TO_GO_WRONG; how++) {
        uint32_t out = 0;

        cr_assert_neq(form(&grid, block, (void *[]){&out, &how}), 0);
        cr_assert_not_null(edges_module.cpu_runtime->fault());
        cr_assert_null(edges_module.cpu_runtime->fault());
        cr_assert_eq(form(&grid, block, (void *[]){&out, &sound}), 0);
        cr_assert_eq(out, 64);
    }
}

TEST(barriers, hold_whichever_threads_have_returned)
{
    enum { ROUNDS = 4, MOST = 1024 };
    struct evgpu_module *loaded = load();
    uint64_t state = 15;

    for (size_t trial = 0; trial < rounds(40, 4000); trial++) {
        struct evgpu_grid grid = {.blocks = {1}};
        uint32_t threads = 1, came[ROUNDS] = {0}, one_in = 1 + random_next(&state) % 8;

        for (int axis = 0; axis < 3; axis++)
            threads *= grid.threads[axis] = 1 + random_next(&state) % (axis ? 4 : 64);

        struct evgpu_buf *host = host_words(4 * MOST, 0), *stays = device_buf(4 * MOST);
        struct evgpu_buf *seen = device_words(4 * (MOST + ROUNDS), 0);
        uint32_t *stay = evgpu_buf_data(host);

        for (uint32_t i = 0; i < threads; i++) {
            stay[i] = random_next(&state) % one_in ? 0 : random_next(&state) % (ROUNDS + 1);
            for (uint32_t round = 0; round < stay[i]; round++)
                came[round]++;
        }
        run(step_copy(chain_new(), stays, host));
        run(launch(loaded, "leave_early", grid, EVGPU_INOUT(seen), EVGPU_IN(stays)));

        const uint32_t *got = fetch(seen);

        for (uint32_t i = 0; i < threads; i++) {
            uint32_t wanted = 0;

            for (uint32_t round = 0; round < stay[i]; round++)
                wanted += came[round];
            if (got[i] != wanted)
                cr_assert_fail("trial %zu: thread %u saw %u, not %u", trial, i, got[i], wanted);
        }
        if (trial % 20 == 19) {
            fixture_close();
            fixture_open(NULL, NULL);
            loaded = load();
        }
    }
}

TEST(arguments, of_the_wrong_count_or_size_are_refused)
{
    struct evgpu_module *loaded = load();
    struct evgpu_arg out = EVGPU_OUT(device_buf(4)), in = EVGPU_IN(device_words(4, 5));
    uint64_t none = 0;
    uint32_t word = 0;
    short value = 7;

    refused(launch(loaded, "store", test_one_thread, out, in, EVGPU_VALUE(none)), EVGPU_EINVAL,
            "3 arguments; the kernel takes 4");
    refused(launch(loaded, "count", test_one_thread, out, in), EVGPU_EINVAL,
            "2 arguments; the kernel takes 1");
    refused(launch(loaded, "store", test_one_thread, out, in, EVGPU_VALUE(none), EVGPU_VALUE(word)),
            EVGPU_EINVAL, "argument 3 has a size of 4 bytes; the kernel takes 2");
    refused(launch(loaded, "store", test_one_thread, out, in, EVGPU_VALUE(none), in), EVGPU_EINVAL,
            "argument 3 has a size of 8");
    refused(launch(loaded, "tuned", test_one_thread, EVGPU_VALUE(word)), EVGPU_EINVAL, "size of 4");
    run(launch(loaded, "store", test_one_thread, out, in, EVGPU_VALUE(none), EVGPU_VALUE(value)));
    holds(out.buf, 12);
}

TEST(arguments, a_value_serves_as_a_pointer_and_a_buffer_as_an_integer)
{
    struct evgpu_buf *out = device_buf(4), *also = device_buf(4);
    const void *null = NULL;
    short value = 7;

    run(launch(load(), "store", test_one_thread, EVGPU_OUT(out), EVGPU_VALUE(null), EVGPU_OUT(also),
               EVGPU_VALUE(value)));
    holds(out, 7);
    holds(also, 7);
}

TEST_BARE(arguments, a_signature_tells_what_is_const_and_which_number_a_value_is)
{
    enum { VALUE = EVGPU_ARG_VALUE };
    const struct evgpu_param wanted[] = {{8, EVGPU_ARG_READ},
                                         {8, EVGPU_ARG_READ},
                                         {8, EVGPU_ARG_READ | EVGPU_ARG_WRITE},
                                         {2, VALUE},
                                         {2, VALUE | EVGPU_PARAM_SIGNED},
                                         {1, VALUE | EVGPU_PARAM_UNSIGNED},
                                         {8, VALUE | EVGPU_PARAM_UNSIGNED},
                                         {8, VALUE | EVGPU_PARAM_FLOAT},
                                         {2, VALUE | EVGPU_PARAM_FLOAT},
                                         {2, VALUE | EVGPU_PARAM_BFLOAT16}};
    const struct evgpu_signature *signature = edges_module.signatures;

    while (strcmp(signature->name, "of_each_kind") != 0)
        signature++;
    cr_assert_eq(signature->param_count, COUNT(wanted));
    cr_assert_arr_eq(signature->params, wanted, sizeof wanted);
}

TEST(names, a_template_s_instances_go_by_the_source_s_however_spaced)
{
    struct evgpu_module *loaded = load();
    struct evgpu_arg out = EVGPU_OUT(device_buf(4));
    uint32_t value = 7;

    run(launch(loaded, "inner::times<unsigned int, 2>", test_one_thread, out, EVGPU_VALUE(value)));
    holds(out.buf, 14);
    run(launch(loaded, "inner::times< unsigned int,3 >", test_one_thread, out, EVGPU_VALUE(value)));
    holds(out.buf, 21);
    cr_assert_null(evgpu_module_kernel(loaded, "times"));
    says(evgpu_last_error(gpu), "no kernel \"times\"; it has \"inner::times<unsigned int, 2>\"");
}

TEST(limits, launch_bounds_and_max_shared_count)
{
    struct evgpu_module *loaded = load();
    struct evgpu_arg out = EVGPU_OUT(device_buf(4));
    struct evgpu_grid grid = {.blocks = {1}, .threads = {65}};
    uint64_t none = 0;
    short value = 7;

    refused(launch(loaded, "store", grid, out, EVGPU_VALUE(none), EVGPU_VALUE(none),
                   EVGPU_VALUE(value)),
            EVGPU_EINVAL, "allows 64");
    grid.shared_bytes = 64 * KIB;
    refused(launch(loaded, "count", grid, out), EVGPU_EINVAL, "shared");
    run(launch(loaded, "big_shared", grid, out));
    holds(out.buf, 7);
}

static void counts(struct evgpu_module *loaded, uint32_t calls)
{
    struct evgpu_buf *out = device_buf(4);

    run(launch(loaded, "count", test_one_thread, EVGPU_OUT(out)));
    holds(out, 40 + 1002 * calls);
}

TEST(variables, each_load_has_its_own_with_the_initial_values)
{
    for (int life = 0; life < 2; life++) {
        struct evgpu_module *one = load();

        counts(one, 1);
        counts(one, 2);

        struct evgpu_module *two = load();

        counts(two, 1);
        counts(one, 3);
        evgpu_module_free(one);
        counts(load(), 1);
        counts(two, 2);
        fixture_close();
        fixture_open(NULL, NULL);
    }
}

TEST(variables, two_devices_that_run_at_once_do_not_share_them)
{
    enum { LAUNCHES = 200 };
    struct evgpu_device *devices[] = {dev, open_device(NULL, NULL)};
    struct evgpu_module *loaded[2];
    struct evgpu_buf *out[2];

    for (int i = 0; i < 2; i++) {
        dev = devices[i];
        loaded[i] = load();
        out[i] = device_buf(4);
    }
    for (int i = 0; i < 2 * LAUNCHES; i++) {
        dev = devices[i % 2];
        submit(launch(loaded[i % 2], "count", test_one_thread, EVGPU_OUT(out[i % 2])));
    }
    for (int i = 0; i < 2; i++) {
        dev = devices[i];
        holds(out[i], 40 + 1002 * LAUNCHES);
    }
}

TEST(tuned, a_form_by_hand_replaces_the_emulated_one_on_the_cpu_alone)
{
    struct evgpu_module *loaded = load();
    struct evgpu_buf *out = device_buf(4);

    run(launch(loaded, "tuned", test_one_thread, EVGPU_OUT(out)));
    holds(out, target_is_cpu() ? 10 : 1);
}

static int always_fails(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid, (void)block, (void)args;
    return 5;
}

TEST(tuned, one_chosen_at_run_time_keeps_the_checks_and_is_named_in_a_fault)
{
    struct evgpu_module_desc desc = edges_module;
    struct evgpu_module *loaded;
    struct evgpu_arg out = EVGPU_OUT(device_buf(4));

    skip_unless(target_is_cpu(), "only the CPU runs CPU forms");
    desc.kernels = &(struct evgpu_kernel_desc){.name = "count", .cpu = always_fails};
    desc.kernel_count = 1;
    gives(evgpu_module_load(dev, &desc, &loaded), 0);
    refused(launch(loaded, "count", test_one_thread, out, out), EVGPU_EINVAL, "takes 1");

    struct outcome *done = submit(launch(loaded, "count", test_one_thread, out));

    ends_with(done, EVGPU_ELOST);
    says(done->sentence, "(5): \"count\", block (0, 0, 0)");
}

TEST(descriptions, with_a_wrong_signature_or_runtime_are_refused)
{
    const struct evgpu_param wrong[] = {
        {4, EVGPU_PARAM_FLOAT},
        {4, EVGPU_ARG_VALUE | EVGPU_PARAM_FLOAT | EVGPU_PARAM_SIGNED},
        {4, 0},
        {0, EVGPU_ARG_VALUE},
        {4, EVGPU_ARG_READ},
        {8, EVGPU_ARG_READ | EVGPU_ARG_VALUE}};
    struct evgpu_signature signature = {.name = "count", .param_count = 1};
    struct evgpu_cpu_runtime runtime = *edges_module.cpu_runtime;
    struct evgpu_module_desc desc = edges_module;
    struct evgpu_module *none;

    desc.signatures = NULL;
    fails(evgpu_module_load(dev, &desc, &none), EVGPU_EINVAL, "signatures is NULL");
    desc.signatures = &signature;
    desc.signature_count = UINT32_MAX;
    fails(evgpu_module_load(dev, &desc, &none), EVGPU_EINVAL, "signature_count");
    desc.signature_count = 1;
    fails(evgpu_module_load(dev, &desc, &none), EVGPU_EINVAL, "no params");
    for (size_t i = 0; i < COUNT(wrong); i++) {
        signature.params = &wrong[i];
        fails(evgpu_module_load(dev, &desc, &none), EVGPU_EINVAL, "parameter 0 of \"count\"");
    }
    signature.param_count = UINT32_MAX;
    fails(evgpu_module_load(dev, &desc, &none), EVGPU_EINVAL, "limit");
    desc = edges_module;
    desc.reserved = 1;
    fails(evgpu_module_load(dev, &desc, &none), EVGPU_EINVAL, "reserved");
    desc.reserved = 0;
    runtime.leave = NULL;
    desc.cpu_runtime = &runtime;
    fails(evgpu_module_load(dev, &desc, &none), EVGPU_EINVAL, "only some");
}
