/* The entry of struct backend with that name. */
#ifndef EVG_CUDA_CAPTURE_H
#define EVG_CUDA_CAPTURE_H

#include "backend/backend.h"

struct be_result evg_cuda_graph_capture(struct be_device *dev, struct be_graph *graph);

#endif
