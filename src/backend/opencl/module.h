/* OpenCL programs and their kernels. */
#ifndef EVG_OPENCL_MODULE_H
#define EVG_OPENCL_MODULE_H

#include "backend/opencl/loader.h"

#include <pthread.h>

struct opencl_kernel {
    cl_kernel handle;
    pthread_mutex_t lock; /* OpenCL keeps the arguments in the kernel until it is queued */
    bool takes_local;     /* has one more parameter, last, which gets the grid's shared_bytes */
    /* Under the lock: the latest of the launches that prime() has queued, in a ring. */
    struct priming {
        cl_command_queue queue;
        size_t local[3];
        cl_event event; /* PoCL crashes if a command fails whose event nobody holds */
    } primed[16];
    size_t primings;
    struct opencl_param {
        bool is_buffer;
        cl_mem view; /* during a launch */
    } params[];
};

struct be_result evg_opencl_module_load(struct be_device *dev, const struct evgpu_module_desc *desc,
                                        struct be_module *module, struct why *why);
void evg_opencl_module_free(struct be_device *dev, struct be_module *module);

#endif
