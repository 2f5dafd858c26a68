/* OpenCL programs and their kernels. */
#ifndef EVG_OPENCL_MODULE_H
#define EVG_OPENCL_MODULE_H

#include "backend/opencl/loader.h"

int evg_opencl_module_load(struct be_device *dev, const struct evgpu_module_desc *desc,
                           struct be_module *module, struct why *why);
void evg_opencl_module_free(struct be_device *dev, struct be_module *module);
int evg_opencl_check(const struct be_device *dev, const struct be_command *command,
                     struct why *why);
cl_int evg_opencl_launch(const struct be_command *command, struct enqueue_args *call);

#endif
