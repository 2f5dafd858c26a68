/* The scenario of a model that is library calls between launches. The library is one launch of ours
 * through the driver, so the figures are evgpu's own. */
#include "device/cuda_driver.h"
#include "workloads/scene.h"

#include <evgpu/cuda_interop.h>
#include <inttypes.h>

enum { RUNS_A_PASS = 16 };

static CUfunction layer;
static struct evgpu_buf *counter;
static struct evgpu_graph *graph;
static uint64_t runs;

static int call_library(CUstream stream, void *const *args, void *unused)
{
    (void)unused;
    cuda_launch_layers(&(struct cuda_layers){layer, (CUdeviceptr)args[0], 1, 0}, stream);
    return 0;
}

static struct evgpu_chain *model(void)
{
    struct evgpu_chain *chain = scene_chain();

    for (unsigned i = 0; i < scene.trial->steps; i++) {
        evgpu_cuda_enqueue(chain, &EVGPU_INOUT(counter), 1, call_library, NULL);
        evgpu_launch(chain, scene.session.kernels[KERNEL_COUNT], &scene.session.grid,
                     &EVGPU_INOUT(counter), 1);
    }
    return chain;
}

static void run_some(void)
{
    for (int i = 0; i < RUNS_A_PASS; i++, runs++) {
        struct evgpu_chain *chain = graph ? scene_chain() : model();

        if (graph)
            evgpu_launch_graph(chain, graph, NULL, 0);
        scene.session.launches += scene.trial->steps;
        scene_submit(chain);
    }
    scene_drain();
}

/* steps calls and as many launches, each of which adds 1 to a counter. */
void library_run(const struct trial *trial, double *figures)
{
    uint32_t counted = 0;

    scene_open(trial, figures);
    cuda_open(trial);
    layer = cuda_kernel(KERNEL_LAYER);
    counter = scene_device_buf(sizeof counted);
    if (trial->way == RECORDED)
        scene_check(evgpu_graph_new(model(), &graph));
    run_some(); /* a graph's first runs call the library, and capture it */
    scene_repeat(run_some, RUNS_A_PASS);
    session_fetch(&scene.session, counter, &counted);
    if (counted != (uint32_t)(2 * runs * trial->steps))
        trial_fail("wrong result: %" PRIu64 " runs count %" PRIu32 " steps", runs, counted);
    scene_close();
    cuda_close();
}
