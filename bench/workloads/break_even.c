/* The scenario that finds the length from which a CUDA graph beats plain launches. evgpu replays a
 * short graph step by step, so this asks the driver itself. */
#include "device/cuda_driver.h"
#include "measure/loop.h"
#include "workloads/workloads.h"

#include <math.h>

enum { RUNS_A_WAIT = 4 };

static double runs_a_second(const struct cuda_layers *layers, CUgraphExec graph, CUstream stream,
                            double seconds)
{
    uint64_t start = now_ns();
    unsigned runs = 0;

    do {
        for (int i = 0; i < RUNS_A_WAIT; i++, runs++) {
            if (graph)
                CUDA(cuGraphLaunch, graph, stream);
            else
                cuda_launch_layers(layers, stream);
        }
        CUDA(cuStreamSynchronize, stream);
    } while (now_ns() - start < ns_of(seconds));
    return runs * 1e9 / (double)(now_ns() - start);
}

/* GRAPH_PAYS_FROM is the least length from which the graph is faster at every length up to the
 * trial's steps, or infinity. */
void break_even_run(const struct trial *trial, double *figures)
{
    double share = trial->seconds / 2 / trial->steps;
    struct cuda_layers layers = {0};
    CUstream stream = NULL;

    cuda_open(trial);
    layers.kernel = cuda_kernel(KERNEL_LAYER);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuMemAlloc, &layers.counter, sizeof(uint32_t));
    figures[GRAPH_PAYS_FROM] = INFINITY;
    for (layers.steps = trial->steps; layers.steps > 0; layers.steps--) {
        CUgraphExec graph = cuda_record_layers(&layers, stream);
        bool pays;

        runs_a_second(&layers, NULL, stream, 0);
        runs_a_second(&layers, graph, stream, 0);
        pays = runs_a_second(&layers, graph, stream, share) >
               runs_a_second(&layers, NULL, stream, share);
        CUDA(cuGraphExecDestroy, graph);
        if (!pays)
            break;
        figures[GRAPH_PAYS_FROM] = layers.steps;
    }
    CUDA(cuMemFree, layers.counter);
    CUDA(cuStreamDestroy, stream);
    cuda_close();
}
