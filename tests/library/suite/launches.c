/* Launches: shapes, arguments, and what a CPU kernel is told. */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "common.h"

static void launch_shape(struct evgpu_grid grid, size_t threads)
{
    struct evgpu_buf *x = device_words((threads + 1) * 4, 0);
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, kernel("test_shape"), &grid, &EVGPU_INOUT(x), 1);
    submit(chain);

    const uint32_t *words = fetch(x);
    for (size_t i = 0; i < threads; i++)
        cr_assert_eq(words[i], i + 1, "thread %zu of %zu wrote %u", i, threads, words[i]);
    cr_assert_eq(words[threads], 0);
}

TEST(launch, runs_each_thread_of_each_block_once)
{
    launch_shape((struct evgpu_grid){.blocks = {3, 5, 7}, .threads = {4, 3, 2}}, 2520);
    launch_shape((struct evgpu_grid){.blocks = {10007, 1, 1}, .threads = {1, 1, 1}}, 10007);
    launch_shape((struct evgpu_grid){.blocks = {2, 1, 1}, .threads = {256, 1, 1}}, 512);
}

TEST(launch, takes_a_y_or_z_of_0_as_1)
{
    launch_shape((struct evgpu_grid){.blocks = {5}, .threads = {1}}, 5);
    launch_shape((struct evgpu_grid){.blocks = {2, 0, 3}, .threads = {1, 0, 1}}, 6);
}

static struct evgpu_chain *step_set_range(struct evgpu_chain *chain, const struct evgpu_grid *grid,
                                          struct evgpu_arg out, uint32_t words, uint32_t value)
{
    uint64_t no_gate = 0;
    struct evgpu_arg args[] = {out, EVGPU_VALUE(words), EVGPU_VALUE(value), EVGPU_VALUE(no_gate)};

    evgpu_launch(chain, kernel("test_set"), grid, args, COUNT(args));
    return chain;
}

TEST(launch, with_no_blocks_writes_nothing)
{
    const struct evgpu_grid none = {.blocks = {0, 2, 2}, .threads = {1}};
    struct evgpu_buf *x = device_words(SMALL, 1);

    run(step_set_range(chain_new(), &none, EVGPU_OUT(x), SMALL / 4, 2));
    holds(x, 1);
}

TEST(launch, gets_a_range_from_its_offset_on)
{
    struct evgpu_buf *x = device_words(4 * SMALL, 1);
    struct evgpu_chain *chain = chain_new();

    step_set_range(chain, &test_one_thread, EVGPU_RANGE(EVGPU_ARG_WRITE, x, SMALL, SMALL), 256, 2);
    step_set_range(chain, &test_one_thread,
                   EVGPU_RANGE(EVGPU_ARG_WRITE, x, 3 * SMALL, EVGPU_TO_END), 256, 2);
    submit(chain);

    const uint32_t *words = fetch(x);
    for (size_t i = 0; i < SMALL; i++)
        cr_assert_eq(words[i], 1 + i / 256 % 2, "word %zu", i);
}

TEST(launch, a_range_at_an_unaligned_offset_works_or_on_opencl_says_why_not)
{
    struct evgpu_buf *x = device_words(SMALL, 1);
    struct evgpu_chain *chain =
        step_set_range(chain_new(), &test_one_thread, EVGPU_RANGE(EVGPU_ARG_WRITE, x, 4, 4), 1, 2);

    if (target_is_opencl()) {
        evgpu_id id = evgpu_submit(chain, NULL, NULL);

        cr_assert(id == EVGPU_EINVAL || id == EVGPU_ENOTSUP, "gave %lld", (long long)id);
        mentions(evgpu_last_error(gpu), "align|multiple");
        return;
    }
    submit(chain);
    cr_assert_arr_eq(fetch(x), ((uint32_t[]){1, 2, 1}), 12);
}

TEST(launch, takes_a_buffer_of_no_bytes)
{
    struct evgpu_buf *x = device_words(SMALL, 1);
    struct evgpu_chain *chain = step_set(chain_new(), device_buf(0), 2, NULL);

    run(step_set_range(chain, &test_one_thread,
                       EVGPU_RANGE(EVGPU_ARG_WRITE, x, SMALL, EVGPU_TO_END), 0, 2));
    holds(x, 1);
}

TEST(launch, copies_its_values_grid_and_arguments_when_it_is_added)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_grid grid = test_one_thread;
    uint32_t words = SMALL / 4, value = 5;
    uint64_t no_gate = 0;
    struct evgpu_arg args[] = {EVGPU_OUT(x), EVGPU_VALUE(words), EVGPU_VALUE(value),
                               EVGPU_VALUE(no_gate)};

    evgpu_launch(chain, kernel("test_set"), &grid, args, COUNT(args));
    explicit_bzero(&grid, sizeof(grid));
    explicit_bzero(&value, sizeof(value));
    explicit_bzero(args, sizeof(args));
    run(chain);
    holds(x, 5);
}

TEST(launch, hidden_arguments_take_no_slot)
{
    struct evgpu_buf *x = device_buf(SMALL), *unseen = device_words(SMALL, 1);
    struct evgpu_arg hidden = EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, unseen, 0, SMALL);
    uint32_t words = SMALL / 4, value = 5;
    uint64_t no_gate = 0;
    struct evgpu_arg args[] = {hidden,
                               EVGPU_OUT(x),
                               hidden,
                               EVGPU_VALUE(words),
                               hidden,
                               EVGPU_VALUE(value),
                               EVGPU_VALUE(no_gate),
                               hidden};
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, kernel("test_set"), &test_one_thread, args, COUNT(args));
    run(chain);
    holds(x, 5);
    holds(unseen, 1);
}

TEST(launch, a_long_chain_runs_its_steps_in_order)
{
    struct evgpu_buf *x = device_words(16, 0), *zero = device_words(16, 0);
    struct evgpu_chain *chain = chain_new();
    uint32_t expected = 0;

    for (uint32_t i = 0; i < 700; i++) {
        if (i % 7 == 0)
            evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, stream(i % 3));
        step_mix(chain, x, zero, i, NULL);
        expected = test_mixed(expected, 0, i);
    }
    run(chain);
    holds(x, expected);
}

/* ---- The CPU form of a kernel ---- */

static struct outcome *submit_on_cpu(struct evgpu_chain *chain, evgpu_cpu_fn fn,
                                     struct evgpu_grid grid, const struct evgpu_arg *args,
                                     size_t count)
{
    struct evgpu_kernel_desc kernels[] = {{.name = "own", .cpu = fn, .max_shared_bytes = 100}};
    struct evgpu_module_desc desc = {.size = sizeof(desc), .kernel_count = 1, .kernels = kernels};
    struct evgpu_module *loaded;

    gives(evgpu_module_load(dev, &desc, &loaded), 0);
    evgpu_launch(chain, evgpu_module_kernel(loaded, "own"), &grid, args, count);
    return submit(chain);
}

static void run_on_cpu(evgpu_cpu_fn fn, struct evgpu_grid grid, const struct evgpu_arg *args,
                       size_t count)
{
    succeeds(submit_on_cpu(chain_new(), fn, grid, args, count));
}

static int report_grid(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)block;
    **(struct evgpu_grid **)args[0] = *grid;
    return 0;
}

TEST_BARE(cpu_kernel, sees_its_grid_with_1_for_a_y_or_z_of_0)
{
    struct evgpu_grid seen, *where = &seen;
    const struct evgpu_grid expected = {{1, 1, 1}, {7, 1, 1}, .shared_bytes = 100};

    skip_unless(target_is_cpu(), "only the CPU device calls one");
    fixture_open(NULL, NULL);
    run_on_cpu(report_grid, (struct evgpu_grid){{1}, {7}, .shared_bytes = 100}, &EVGPU_VALUE(where),
               1);
    cr_assert_arr_eq(&seen, &expected, sizeof(seen));
}

static int check_values(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid, (void)block;
    return *(const char *)args[0] != 'a' || *(const double *)args[1] != 0.5 ||
           *(const short *)args[2] != -3 || (uintptr_t)args[1] % _Alignof(double) != 0 ||
           (uintptr_t)args[3] % _Alignof(long double) != 0 || !pattern_found(args[4], 1001, 4);
}

TEST_BARE(cpu_kernel, gets_each_value_aligned_for_its_type)
{
    char letter = 'a', bytes[1001];
    double half = 0.5;
    short small = -3;
    long double wide = 1;
    struct evgpu_arg args[] = {EVGPU_VALUE(letter), EVGPU_VALUE(half), EVGPU_VALUE(small),
                               EVGPU_VALUE(wide), EVGPU_VALUE(bytes)};

    skip_unless(target_is_cpu(), "only the CPU device calls one");
    fixture_open(NULL, NULL);
    pattern_write(bytes, sizeof(bytes), 4);
    run_on_cpu(check_values, test_one_thread, args, COUNT(args));
}

/* Nobody leaves the gate until two threads have met there. */
static int meet(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    struct gate *gate = *(struct gate **)args[0];

    (void)grid, (void)block;
    if (__atomic_fetch_add(*(unsigned **)args[1], 1, __ATOMIC_RELAXED) > 0)
        gate_open(gate);
    return gate_step(args, gate);
}

static void open_on_two_cores(void)
{
    char quota[64] = "max";
    cpu_set_t cores;

    skip_unless(target_is_cpu(), "only the CPU device calls one");
    cr_assert_eq(sched_getaffinity(0, sizeof(cores), &cores), 0);
    read_text("/sys/fs/cgroup/cpu.max", quota, sizeof(quota));
    skip_unless(CPU_COUNT(&cores) > 1 && (quota[0] == 'm' || strtol(quota, NULL, 10) >= 200000),
                "there is one core");
    for (int core = 0; CPU_COUNT(&cores) > 2; core++)
        CPU_CLR(core, &cores);
    cr_assert_eq(sched_setaffinity(0, sizeof(cores), &cores), 0);
    fixture_open(NULL, NULL);
}

TEST_BARE(cpu_kernel, a_big_launch_is_spread_over_the_cores)
{
    struct gate *gate = gate_new();
    unsigned arrived = 0, *where = &arrived;
    struct evgpu_arg args[] = {EVGPU_VALUE(gate), EVGPU_VALUE(where)};

    open_on_two_cores();
    run_on_cpu(meet, (struct evgpu_grid){.blocks = {4096}, .threads = {256}}, args, COUNT(args));
    cr_assert_eq(gate_left(gate), 4096);
}

static int wait_at_gate(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid, (void)block;
    return gate_step(args, *(struct gate **)args[0]);
}

/* The first block waits at a gate of its own, and those of the second half meet. */
static int wait_then_meet(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    if (block[0] == 0)
        return wait_at_gate(grid, block, args + 2);
    return block[0] < grid->blocks[0] / 2 ? 0 : meet(grid, block, args);
}

TEST_BARE(cpu_kernel, a_launch_that_began_alone_is_spread_once_a_core_comes_free)
{
    struct gate *other = gate_new(), *first = gate_new(), *meeting = gate_new();
    unsigned arrived = 0, *where = &arrived;
    struct evgpu_arg args[] = {EVGPU_VALUE(meeting), EVGPU_VALUE(where), EVGPU_VALUE(first)};

    open_on_two_cores();

    struct outcome *earlier =
        submit_on_cpu(chain_on(0), wait_at_gate, (struct evgpu_grid){.blocks = {2}, .threads = {1}},
                      &EVGPU_VALUE(other), 1);

    RUN_UNTIL(gate_entered(other) == 2);

    struct outcome *later =
        submit_on_cpu(chain_on(1), wait_then_meet,
                      (struct evgpu_grid){.blocks = {4096}, .threads = {1}}, args, COUNT(args));

    reach(first);
    gate_open(other);
    succeeds(earlier);
    gate_open(first);
    succeeds(later);
    cr_assert_eq(gate_left(meeting), 2048);
}

TEST(launch, big_ones_on_several_streams_at_once_are_each_complete)
{
    struct evgpu_buf *buffers[3];

    for (unsigned i = 0; i < COUNT(buffers); i++)
        buffers[i] = device_words(256 * KIB, i);
    for (unsigned i = 0; i < 30 * COUNT(buffers); i++)
        submit(step_add(chain_on(i % 3), buffers[i % 3], buffers[i % 3], 10, NULL));
    for (unsigned i = 0; i < COUNT(buffers); i++)
        holds(buffers[i], 300 + i);
}
