/* bert.cu's kernels, loaded on one device. They last as long as its handle. */
#ifndef KERNELS_H
#define KERNELS_H

#include <evgpu/evgpu.h>

struct kernels {
    struct evgpu_kernel *gather, *layer_norm, *attend, *pool, *normalize;
};

/* Blocks. */
int kernels_load(struct kernels *kernels, struct evgpu_device *device);

#endif
