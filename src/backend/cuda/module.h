/* CUDA modules. The functions are the entries of struct backend with those names. */
#ifndef EVG_CUDA_MODULE_H
#define EVG_CUDA_MODULE_H

#include "backend/backend.h"

struct be_result evg_cuda_module_load(struct be_device *dev, const struct evgpu_module_desc *desc,
                                      struct be_module *module, struct why *why);
void evg_cuda_module_free(struct be_device *dev, struct be_module *module);
struct be_result evg_cuda_module_variable(const struct be_module *module, const char *name,
                                          void **address, size_t *size);

#endif
