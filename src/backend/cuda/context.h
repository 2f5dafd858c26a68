/* A GPU and its context. The functions are the entries of struct backend with those names. */
#ifndef EVG_CUDA_CONTEXT_H
#define EVG_CUDA_CONTEXT_H

#include "backend/cuda/driver.h"
#include "base/estimate.h"

struct cuda_device {
    struct be_device base;
    CUdevice device;
    CUcontext context; /* the primary one, shared with the runtime API */
    /* A hash table of the streams whose last command was a launch. The thread that feeds a stream
     * writes its entry after each command. So a collision can only drop a stream from the table,
     * which costs it an early start. */
    CUstream _Atomic launched[64];
};

static inline struct cuda_device *cuda_device_of(struct be_device *base)
{
    return CONTAINER_OF(base, struct cuda_device, base);
}

static inline CUstream _Atomic *cuda_launched_slot(struct cuda_device *dev, CUstream stream)
{
    return &dev->launched[(hash_pair((uintptr_t)stream, 0) >> 32) % COUNT_OF(dev->launched)];
}

int evg_cuda_count(struct why *why);
int evg_cuda_open(uint32_t index, struct be_device **out, bool *absent, struct why *why);
void evg_cuda_close(struct be_device *dev);
struct be_result evg_cuda_enter(struct be_device *dev, struct be_visit *visit);
void evg_cuda_leave(const struct be_visit *visit);
bool evg_cuda_enable_peer(struct be_device *dev, struct be_device *other);
struct be_result evg_cuda_probe(struct be_device *dev);

#endif
