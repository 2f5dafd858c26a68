/* bert.cu's kernels, loaded on one device. They last as long as its handle. */
#ifndef KERNELS_H
#define KERNELS_H

#include <evgpu/evgpu.h>

struct kernels {
    struct evgpu_kernel *widen, *pack, *gather, *add_norm, *linear, *attend, *pool, *normalize;
};

/* Blocks. */
int kernels_load(struct kernels *kernels, struct evgpu_device *device);

static inline uint32_t blocks_for(size_t count, uint32_t per_block)
{
    return (uint32_t)((count + per_block - 1) / per_block);
}

#define LAUNCH(chain, kernel, grid, ...)                                               \
    do {                                                                               \
        const struct evgpu_arg args_[] = {__VA_ARGS__};                                \
        evgpu_launch(chain, kernel, &(grid), args_, sizeof(args_) / sizeof(args_[0])); \
    } while (0)

/* A struct extent of the weights' buffer, as an argument. */
#define FLOATS(kind, buf, extent) \
    EVGPU_RANGE(kind, buf, (extent).offset * sizeof(float), (extent).size * sizeof(float))

#endif
