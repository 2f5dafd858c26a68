/* The rows of graphs and of the batcher. */
#include "rows/notation.h"

/* clang-format off */
static const struct row batching_rows[] = {
    {"gpu-break-even", "From 1 to 32 empty launches, by hand", PLACE_GPU, .most_rounds = 3,
     .trials = {RUN(break_even_run, NULL, CUDA_GRAPH, .workload = SCENARIO, .steps = 32,
                    .seconds = 2)},
     .targets = {{"none: the length from which a graph pays", GRAPH_PAYS_FROM, ALONE, REPORTED}}},
};
/* clang-format on */

PART(batching);
