/* The rows of graphs and of the batcher. */
#include "rows/notation.h"

/* clang-format off */
#define MODEL .workload = LONG, .steps = 76

static const struct row batching_rows[] = {
    {"graph", "76 launches of 7 arguments, as a graph and as a plain chain", PLACE_STAND_IN,
     .most_rounds = 3,
     .trials = {TRIAL(GRAPH, MODEL, .depth = 4), TRIAL(EVGPU, MODEL, .depth = 4)},
     .targets = {{"at most 4 driver calls a run", DRIVER_CALLS_PER_CHAIN, ALONE, AT_MOST, 4},
                 {"the loop's time at most 0.1 of the chain's", SUBMIT_US, OVER, AT_MOST, 0.1}}},

    {"gpu-graph", "76 empty launches of 7 arguments as a graph, 16 in flight", PLACE_GPU,
     .trials = {TRIAL(GRAPH, MODEL, .depth = 16), TRIAL(EVGPU, MODEL, .depth = 16),
                TRIAL(CUDA_GRAPH, MODEL, .depth = 16)},
     .targets = {{"at least 3 times the plain chain's rate", RATE, OVER, AT_LEAST, 3,
                  .rivals = 1 << 1},
                 {"at least 0.9 of hand-written cuGraphLaunch", RATE, OVER, AT_LEAST, 0.9,
                  .rivals = 1 << 2}}},

    {"gpu-break-even", "From 1 to 32 empty launches, by hand", PLACE_GPU, .most_rounds = 3,
     .trials = {RUN(break_even_run, NULL, CUDA_GRAPH, .workload = SCENARIO, .steps = 32,
                    .seconds = 2)},
     .targets = {{"none: the length from which a graph pays", GRAPH_PAYS_FROM, ALONE, REPORTED}}},
};
/* clang-format on */

PART(batching);
