/* CUDA graphs. The functions are the entries of struct backend with those names. A handle is a
 * CUgraphExec. */
#ifndef EVG_CUDA_GRAPH_H
#define EVG_CUDA_GRAPH_H

#include "backend/backend.h"

struct be_result evg_cuda_graph_new(struct be_device *dev, struct be_graph *graph);
void evg_cuda_graph_free(struct be_device *dev, struct be_graph *graph);

#endif
