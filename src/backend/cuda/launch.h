/* Launches of CUDA kernels, and their attributes. */
#ifndef EVG_CUDA_LAUNCH_H
#define EVG_CUDA_LAUNCH_H

#include "backend/cuda/driver.h"

/* behind_launch: the stream's last command was a launch too. */
CUresult evg_cuda_launch(CUstream stream, const struct be_command *command, bool behind_launch);
/* Gives a graph's kernel node its launch's cluster size and flags, except EVGPU_LAUNCH_EARLY. */
CUresult evg_cuda_set_attributes(CUgraphNode node, const struct be_launch *launch);

#endif
