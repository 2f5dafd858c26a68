/* An open OpenCL device, with its context. */
#ifndef EVG_OPENCL_CONTEXT_H
#define EVG_OPENCL_CONTEXT_H

#include "backend/opencl/loader.h"

struct opencl_device {
    struct be_device base;
    cl_device_id id;
    cl_context context;
    cl_command_queue pin_queue; /* NULL if the device works in host memory, so needs no pinning */
    size_t range_alignment;     /* of a sub-buffer's start */
    cl_ulong local_bytes;
};

static inline const struct opencl_device *opencl_device(const struct be_device *dev)
{
    return CONTAINER_OF(dev, const struct opencl_device, base);
}

#endif
