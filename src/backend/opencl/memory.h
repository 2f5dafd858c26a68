/* Slabs as OpenCL buffers, and ranges of them as sub-buffers. */
#ifndef EVG_OPENCL_MEMORY_H
#define EVG_OPENCL_MEMORY_H

#include "backend/opencl/loader.h"

struct be_result evg_opencl_slab_new(struct be_device *dev, struct be_slab *slab);
void evg_opencl_slab_free(struct be_device *dev, struct be_slab *slab);
/* A sub-buffer for a range that starts on a multiple of range_alignment. The caller releases it. */
cl_int evg_opencl_view(const struct be_arg *range, cl_mem *out);
/* The buffer of a whole device slab. The caller releases it. */
cl_mem evg_opencl_parent(const struct be_slab *slab);

#endif
