/* Slabs as OpenCL buffers, and ranges of them as sub-buffers. */
#ifndef EVG_OPENCL_MEMORY_H
#define EVG_OPENCL_MEMORY_H

#include "backend/opencl/loader.h"

struct be_result evg_opencl_slab_new(struct be_device *dev, struct be_slab *slab);
void evg_opencl_slab_free(struct be_device *dev, struct be_slab *slab);
/* Extends range downwards to an offset at which a view may start. A sub-buffer for the result stays
 * within the range's pool block. */
struct be_arg evg_opencl_viewable(const struct be_arg *range);
/* A buffer that starts with such a range. The caller releases it. */
cl_int evg_opencl_view(const struct be_arg *range, cl_mem *out);
/* Only if the device uses_svm. */
void *evg_opencl_svm_pointer(const struct be_arg *range);
/* The buffer of a whole device slab. The caller releases it. */
cl_mem evg_opencl_parent(const struct be_slab *slab);

#endif
