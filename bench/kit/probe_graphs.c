/* What a graph costs to build and to launch, against the same kernels launched one by one, and
 * whether a long one blocks its caller. */
#include "probe.h"

enum { MAX_ROUNDS = 101, LONG_GRAPH = 4096, SHORTEST_BUILT = 5 };

static CUstream stream;
static CUgraphExec exec;

static CUresult launch_graph(void *unused)
{
    (void)unused;
    return cuGraphLaunch(exec, stream);
}

static double build_us(size_t kernels)
{
    uint64_t began = now_ns();
    CUgraph graph = new_graph(kernels);

    must(cuGraphInstantiate(&exec, graph, 0));
    must(cuGraphDestroy(graph));
    must(cuGraphUpload(exec, stream));
    must(cuStreamSynchronize(stream));
    return us_since(began);
}

/* With 0 kernels, it launches the graph. */
static double run_us(size_t kernels, double *calling_us)
{
    size_t rounds = quick ? 3 : MAX_ROUNDS;
    double calling[MAX_ROUNDS], ending[MAX_ROUNDS];

    for (size_t round = 0; round < rounds; round++) {
        uint64_t began = now_ns();

        if (!kernels)
            must(launch_graph(NULL));
        for (size_t i = 0; i < kernels; i++)
            must(launch_sleep(stream, 0));
        calling[round] = us_since(began);
        must(cuStreamSynchronize(stream));
        ending[round] = us_since(began);
    }
    *calling_us = median(calling, rounds);
    return median(ending, rounds);
}

static bool long_graph_blocks(void)
{
    struct task launcher;
    struct gate *gate;
    bool returns;

    build_us(LONG_GRAPH);
    gate = hold(stream);
    task_start(&launcher, launch_graph, NULL);
    returns = comes(&launcher.ended, patience_ns());
    gate_open(gate);
    must(task_join(&launcher));
    must(cuStreamSynchronize(stream));
    return !returns;
}

void probe_graphs(void)
{
    static const size_t lengths[] = {1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 76};
    size_t pays_from = 0;

    stream = new_stream();
    for (size_t i = 0; i < COUNT(lengths); i++) {
        double built = build_us(lengths[i]), calls, call;
        double plain = run_us(lengths[i], &calls), graph = run_us(0, &call);

        printf("%zu kernels: %.1f us one by one (%.1f in calls), %.1f us as a graph (%.1f in the "
               "call), built in %.0f us\n",
               lengths[i], plain, calls, graph, call, built);
        if (graph >= plain)
            pays_from = 0;
        else if (!pays_from)
            pays_from = lengths[i];
        must(cuGraphExecDestroy(exec));
    }
    if (pays_from)
        printf("a graph pays from: %zu kernels\n", pays_from);
    else
        puts("a graph pays from: no length that was tried");
    assume(pays_from && pays_from <= SHORTEST_BUILT, "a graph pays from %d kernels on",
           SHORTEST_BUILT);
    assume(!long_graph_blocks(), "launching a graph of %d kernels behind a running one returns",
           LONG_GRAPH);
}
