/* Shorthand for launching a model's kernels. */
#ifndef MODEL_LAUNCH_H
#define MODEL_LAUNCH_H

#include <evgpu/evgpu.h>

static inline uint32_t blocks_for(size_t count, uint32_t per_block)
{
    return (uint32_t)((count + per_block - 1) / per_block);
}

#define LAUNCH(chain, kernel, grid, ...)                                               \
    do {                                                                               \
        const struct evgpu_arg args_[] = {__VA_ARGS__};                                \
        evgpu_launch(chain, kernel, &(grid), args_, sizeof(args_) / sizeof(args_[0])); \
    } while (0)

/* A struct extent of the weights' buffer, as an argument that is read. */
#define EXTENT(weights, extent) EVGPU_RANGE(EVGPU_ARG_READ, weights, (extent).offset, (extent).size)

#endif
