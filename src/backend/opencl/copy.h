/* Copies and fills. Each function queues one OpenCL command. */
#ifndef EVG_OPENCL_COPY_H
#define EVG_OPENCL_COPY_H

#include "backend/opencl/loader.h"

/* command is a BE_COPY. */
cl_int evg_opencl_copy(const struct be_command *command, struct enqueue_args *call);
/* Whether one Rect call can copy all the spans of a BE_SPANS command. */
bool evg_opencl_takes_rows(const struct be_device *dev, const struct be_command *command);
cl_int evg_opencl_copy_rows(const struct be_command *command, struct enqueue_args *call);
cl_int evg_opencl_fill(const struct be_command *command, struct enqueue_args *call);

#endif
