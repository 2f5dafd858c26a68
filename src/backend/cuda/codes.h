/* What the CUDA driver's result codes mean. */
#ifndef EVG_CUDA_CODES_H
#define EVG_CUDA_CODES_H

#include "backend/backend.h"

#include <cuda.h>

const char *evg_cuda_code_name(int code);
struct be_result evg_cuda_result(CUresult code);

#endif
