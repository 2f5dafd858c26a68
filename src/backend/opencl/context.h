/* An open OpenCL device, with its context. */
#ifndef EVG_OPENCL_CONTEXT_H
#define EVG_OPENCL_CONTEXT_H

#include "backend/opencl/loader.h"

struct opencl_device {
    struct be_device base;
    cl_device_id id;
    cl_context context;
    cl_command_queue map_queue; /* for its staging memory; NULL unless it stages all transfers */
    size_t range_alignment;     /* of a sub-buffer's start, and of a kernel's range */
    cl_ulong local_bytes;
    bool wait_sleeps; /* clWaitForEvents() is known not to spin */
    /* PoCL 3.1's clEnqueueCopyBufferRect() crashes on a sub-buffer. Until PoCL 7, its other calls
     * turn a sub-buffer into an offset in the parent, so that this one may be given the parent. */
    bool rect_copies_need_parents;
    /* NVIDIA's runtime crashes when it releases sub-buffers that overlap. So there a slab is shared
     * virtual memory, kernels get pointers into it, and the other commands use its whole buffer. */
    bool uses_svm;
    void *any_svm;      /* a few bytes of it: see set_svm_argument() in launch.c */
    bool needs_priming; /* PoCL 3.1's threaded CPU device: see prime() in launch.c */
};

static inline const struct opencl_device *opencl_device(const struct be_device *dev)
{
    return CONTAINER_OF(dev, const struct opencl_device, base);
}

#endif
