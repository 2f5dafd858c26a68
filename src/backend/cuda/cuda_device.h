/* What the files of the CUDA back end share. */
#ifndef EVG_CUDA_DEVICE_H
#define EVG_CUDA_DEVICE_H

#include "backend/cuda/driver.h"

struct cuda_device {
    struct be_device base;
    CUdevice device;
    CUcontext context; /* the primary one, shared with the runtime API */
};

static inline struct cuda_device *cuda_device_of(struct be_device *base)
{
    return CONTAINER_OF(base, struct cuda_device, base);
}

int evg_cuda_open(uint32_t index, struct be_device **out, bool *absent, struct why *why);
void evg_cuda_close(struct be_device *dev, bool abandoned);
struct be_result evg_cuda_enter(struct be_device *dev, struct be_visit *visit);
void evg_cuda_leave(const struct be_visit *visit);
bool evg_cuda_enable_peer(struct be_device *dev, struct be_device *other);

int evg_cuda_module_load(struct be_device *dev, const struct evgpu_module_desc *desc,
                         struct be_module *module, struct why *why);
void evg_cuda_module_free(struct be_device *dev, struct be_module *module);

#endif
