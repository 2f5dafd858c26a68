/* Clusters, cooperative and early launches, in chains and in graphs. */
#include <evgpu/cuda_interop.h>
#include <string.h>

#include "raw.h"
#include "support/scatter.h"

enum { COOPERATIVE = EVGPU_LAUNCH_COOPERATIVE, EARLY = EVGPU_LAUNCH_EARLY };
enum way { PLAIN, NODES, CAPTURED, WAYS };
enum { LAUNCHES = 6 }; /* enough for a CUDA graph */

#define GRID(...) (&(struct evgpu_grid){.threads = {1}, __VA_ARGS__})

static void open_with(const char *options)
{
    driver_set(options);
    fixture_open(NULL, NULL);
}

static int gpu_attribute(CUdevice_attribute which)
{
    int value;

    cu(cuDeviceGetAttribute(&value, which, 0));
    return value;
}

static struct evgpu_chain *step_shape(struct evgpu_chain *chain, struct evgpu_buf *out,
                                      const struct evgpu_grid *grid)
{
    evgpu_launch(chain, kernel("test_shape"), grid, &EVGPU_INOUT(out), 1);
    return chain;
}

static int clear_a_byte(CUstream stream, void *const *args, void *arg)
{
    (void)arg;
    return (int)cuMemsetD8Async((CUdeviceptr)args[0], 0, 1, stream);
}

static void step_library(struct evgpu_chain *chain)
{
    evgpu_enqueue(chain, &EVGPU_OUT(device_buf(1)), 1, clear_a_byte, NULL, NULL);
}

/* Runs the steps twice if they are a graph's, since a capture comes with the second run. */
static uint32_t run_as(enum way way, struct evgpu_chain *chain)
{
    struct evgpu_graph *graph;

    if (way == PLAIN) {
        run(chain);
        return 1;
    }
    if (way == CAPTURED)
        step_library(chain);
    gives(evgpu_graph_new(chain, &graph), 0);
    for (int i = 0; i < 2; i++) {
        chain = chain_new();
        evgpu_launch_graph(chain, graph, NULL, 0);
        run(chain);
    }
    return 2;
}

/* Each thread has to run once in each launch. Gives the number of launches. */
static uint32_t runs_each_way(const struct evgpu_grid *grid, uint32_t blocks)
{
    uint32_t launches = 0;

    for (enum way way = PLAIN; way < WAYS; way++) {
        struct evgpu_buf *out = device_buf(blocks * sizeof(uint32_t));
        struct evgpu_chain *chain = chain_new();

        for (int i = 0; i < LAUNCHES; i++)
            step_shape(chain, out, grid);

        uint32_t times = run_as(way, chain) * LAUNCHES, *words = fetch(out);

        for (uint32_t i = 0; i < blocks; i++)
            cr_assert_eq(words[i], times * (i + 1));
        launches += times;
    }
    return launches;
}

static void is_refused(const struct evgpu_grid *grid, int status, const char *words)
{
    struct evgpu_graph *graph;

    refused(step_shape(chain_new(), device_buf(KIB), grid), status, words);
    fails(evgpu_graph_new(step_shape(chain_new(), device_buf(KIB), grid), &graph), status, words);
}

TEST(attributes, each_runs_if_the_gpu_has_it_and_is_refused_if_not)
{
    const struct evgpu_grid *clustered = GRID(.blocks = {4, 2}, .cluster = {2, 2});
    const struct evgpu_grid *cooperative = GRID(.blocks = {2}, .flags = COOPERATIVE);

    if (gpu_attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH))
        runs_each_way(clustered, 8);
    else
        is_refused(clustered, EVGPU_ENOTSUP, "cuda:0 has no clusters");
    if (gpu_attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH))
        runs_each_way(cooperative, 2);
    else
        is_refused(cooperative, EVGPU_ENOTSUP, "cooperative");
}

TEST_BARE(attributes, reach_the_driver_in_chains_nodes_and_captures)
{
    open_with("capability=90,version=12000");

    uint32_t clusters = 3 * runs_each_way(GRID(.blocks = {3, 2, 4}, .cluster = {1, 2, 4}), 24);

    cr_assert_eq(driver_count("clusters_run"), clusters);
    cr_assert_eq(driver_count("cooperative_run"), 0);
    cr_assert_eq(driver_count("cuGraphLaunch"), 3);

    uint32_t launches = runs_each_way(GRID(.blocks = {4}, .cluster = {2}, .flags = COOPERATIVE), 4);

    cr_assert_eq(driver_count("clusters_run"), clusters + 2 * launches);
    cr_assert_eq(driver_count("cooperative_run"), launches);
    cr_assert_eq(driver_count("cuGraphLaunch"), 6);
}

TEST_BARE(attributes, a_cluster_may_be_as_big_as_the_gpu_takes)
{
    open_with("capability=90");

    uint32_t launches = runs_each_way(GRID(.blocks = {16}, .cluster = {16}), 16);

    cr_assert_eq(driver_count("clusters_run"), launches);
    cr_assert_eq(driver_count("cuGraphLaunch"), 3);
}

TEST_BARE(attributes, a_cluster_has_to_divide_the_blocks)
{
    open_with("capability=90");
    is_refused(GRID(.blocks = {3}, .cluster = {2}), EVGPU_EINVAL, "2 in x does not divide");
    is_refused(GRID(.blocks = {2}, .cluster = {2, 2}), EVGPU_EINVAL, "2 in y does not divide");
    is_refused(GRID(.blocks = {2, 2, 4}, .cluster = {1, 0, 3}), EVGPU_EINVAL, "3 in z");
    is_refused(GRID(.blocks = {2, 2}, .cluster = {0, 2}), EVGPU_EINVAL, "0 in x");
    run(step_shape(chain_new(), device_buf(KIB), GRID(.cluster = {2})));
    cr_assert_eq(driver_count("kernels_run"), 0);
}

TEST_BARE(attributes, a_gpu_may_lack_cooperative_launches)
{
    open_with("cooperative=0");
    is_refused(GRID(.blocks = {1}, .flags = COOPERATIVE), EVGPU_ENOTSUP, "no cooperative");
}

/* A graph that the driver will not build is replayed, and fails as the chain does. */
static void too_big(const struct evgpu_grid *grid, const char *code)
{
    for (int as_graph = 0; as_graph < 2; as_graph++) {
        struct evgpu_buf *out = device_buf(KIB);
        struct evgpu_chain *chain = chain_new();
        struct evgpu_graph *graph;

        for (int i = 0; i < LAUNCHES; i++)
            step_shape(chain, out, grid);
        if (as_graph) {
            gives(evgpu_graph_new(chain, &graph), 0);
            chain = chain_new();
            evgpu_launch_graph(chain, graph, NULL, 0);
        }

        struct outcome *done = submit(chain);

        ends_with(done, EVGPU_EDRIVER);
        mentions(done->sentence, code);
        drain();
        gives(evgpu_buf_status(out), EVGPU_EDEPEND);
    }
    run(step_empty(chain_new()));
}

TEST_BARE(attributes, more_than_the_gpu_holds_fails_the_chain_alone)
{
    open_with("capability=90");
    too_big(GRID(.blocks = {32}, .cluster = {32}), "INVALID_CLUSTER_SIZE");
    too_big(GRID(.blocks = {33}, .flags = COOPERATIVE), "COOPERATIVE_LAUNCH_TOO_LARGE");
}

/* ---- Early launches ---- */

#define SHAPE_PTX(target, waiting)                                                           \
    ".version 8.0\n.target " target "\n.address_size 64\n"                                   \
    ".visible .entry test_shape(.param .u64 out)\n{\n.reg .b64 %a;\n.reg .b32 %w;\n" waiting \
    "ld.param.u64 %a, [out];\nld.u32 %w, [%a];\nadd.u32 %w, %w, 1;\nst.u32 [%a], %w;\nret;\n}\n"

static const char waiting_ptx[] =
    SHAPE_PTX("sm_90", "griddepcontrol.launch_dependents;\ngriddepcontrol.wait;\n");
static const char older_ptx[] = SHAPE_PTX("sm_75", "");
static struct evgpu_kernel *increment;

static void load_increment(const char *ptx)
{
    const struct evgpu_module_desc desc = {.size = sizeof desc,
                                           .kernel_count = 1,
                                           .kernels =
                                               &(struct evgpu_kernel_desc){.name = "test_shape"},
                                           .cuda_image = ptx,
                                           .cuda_image_size = strlen(ptx)};
    struct evgpu_module *loaded;

    gives(evgpu_module_load(dev, &desc, &loaded), 0);
    increment = evgpu_module_kernel(loaded, "test_shape");
}

static struct evgpu_chain *step_early(struct evgpu_chain *chain, struct evgpu_buf *x, int count,
                                      uint32_t more_flags)
{
    while (count--)
        evgpu_launch(chain, increment, GRID(.blocks = {1}, .flags = EARLY | more_flags),
                     &EVGPU_INOUT(x), 1);
    return chain;
}

TEST(early, launches_keep_their_order_on_any_gpu)
{
    bool waits = gpu_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9;

    for (int older = !waits; older < 2; older++) {
        load_increment(older ? older_ptx : waiting_ptx);
        for (enum way way = PLAIN; way < WAYS; way++) {
            struct evgpu_buf *x = device_buf(sizeof(uint32_t));

            holds(x, 200 * run_as(way, step_early(chain_new(), x, 200, 0)));
        }
    }
}

static uint64_t early_in(enum way way, struct evgpu_chain *chain)
{
    uint64_t before = driver_count("early_run");

    run_as(way, chain);
    return driver_count("early_run") - before;
}

TEST_BARE(early, only_behind_a_kernel_and_never_behind_a_clearing_a_copy_or_a_library)
{
    open_with("capability=90");
    load_increment(waiting_ptx);

    struct evgpu_buf *x = device_buf(KIB), *y = device_buf(KIB), *fresh;
    struct scatter list = scatter_new(device_buf(KIB), device_buf(KIB));
    struct evgpu_chain *chain;

    run(step_copy(step_set(chain_on(0), y, 0, NULL), x, y));
    cr_assert_eq(early_in(PLAIN, step_early(chain_on(0), x, 3, 0)), 2);
    cr_assert_eq(early_in(PLAIN, step_early(chain_on(0), y, 1, 0)), 1, "behind another chain's");

    chain = chain_on(0);
    evgpu_fill(chain, y, 0, KIB, 0);
    cr_assert_eq(early_in(PLAIN, step_early(chain, x, 1, 0)), 0);
    chain = chain_on(0);
    step_library(chain);
    cr_assert_eq(early_in(PLAIN, step_early(chain, x, 1, 0)), 0);
    drop(y);
    drain();
    fresh = device_buf(KIB);
    cr_assert_eq(early_in(PLAIN, step_early(chain_on(0), fresh, 2, 0)), 1);

    chain = scatter_list(step_early(chain_new(), x, 1, 0), &list, 9);
    cr_assert_geq(early_in(CAPTURED, step_early(chain, x, 2, 0)), 2);
    cr_assert_eq(driver_count("cuGraphLaunch"), 1);
}

TEST_BARE(early, a_refused_launch_does_not_count_as_the_kernel_before)
{
    open_with("capability=90");
    load_increment(waiting_ptx);

    struct evgpu_buf *x = device_words(KIB, 0), *y = device_buf(KIB);
    struct evgpu_chain *chain = chain_on(0);

    evgpu_fill(chain, x, 0, KIB, 0);
    run(chain);
    driver_fail("cuLaunchKernel", 1, 1);
    ends_with(submit(step_set(chain_on(0), y, 1, NULL)), EVGPU_EDRIVER);
    cr_assert_eq(early_in(PLAIN, step_early(chain_on(0), x, 1, 0)), 0);
}

TEST_BARE(early, the_hint_is_dropped_for_older_code_a_cooperative_launch_and_a_graph_of_nodes)
{
    open_with("capability=90");

    struct evgpu_buf *x = device_words(sizeof(uint32_t), 0);

    load_increment(older_ptx);
    cr_assert_eq(early_in(PLAIN, step_early(chain_on(0), x, LAUNCHES, 0)), 0);
    load_increment(waiting_ptx);
    cr_assert_eq(early_in(PLAIN, step_early(chain_on(0), x, LAUNCHES, COOPERATIVE)), 0);
    cr_assert_eq(early_in(NODES, step_early(chain_new(), x, LAUNCHES, 0)), 0);
    holds(x, 4 * LAUNCHES);
}
