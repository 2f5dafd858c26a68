/* Launches of OpenCL kernels. */
#ifndef EVG_OPENCL_LAUNCH_H
#define EVG_OPENCL_LAUNCH_H

#include "backend/opencl/context.h"

int evg_opencl_check(const struct be_device *dev, const struct be_command *command,
                     struct why *why);
cl_int evg_opencl_launch(const struct opencl_device *device, const struct be_command *command,
                         struct enqueue_args *call);

#endif
