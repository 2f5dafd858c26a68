/* Copies on a CUDA stream. */
#ifndef EVG_CUDA_COPY_H
#define EVG_CUDA_COPY_H

#include "backend/cuda/driver.h"

/* command is a BE_COPY or a BE_SPANS. */
CUresult evg_cuda_copy(const struct be_device *dev, CUstream stream,
                       const struct be_command *command);
/* One of command's spans within device memory, as cuMemcpy3DAsync() and a graph's node take it. */
CUDA_MEMCPY3D evg_cuda_span_box(const struct be_command *command, struct evgpu_span span);
/* The same for all the rows of a BE_SPANS command for which be_takes_rows() holds. */
CUDA_MEMCPY3D evg_cuda_rows_box(const struct be_command *command);

#endif
