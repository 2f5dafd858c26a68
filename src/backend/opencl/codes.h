/* What OpenCL's return codes mean. */
#ifndef EVG_OPENCL_CODES_H
#define EVG_OPENCL_CODES_H

#include "backend/backend.h"

#define CL_TARGET_OPENCL_VERSION 200
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>

const char *evg_opencl_code_name(int code);
struct be_result evg_opencl_result(cl_int code);

#endif
