/* The device's share of a thumbnail: shrinking a picture and turning it upright. */
#ifndef RESIZE_H
#define RESIZE_H

#include "codec.h"

#include <evgpu/evgpu.h>

enum { RESIZE_BLOCK = 128 }; /* threads */

struct resizer {
    struct evgpu_kernel *shrink_rows, *shrink_columns;
};

struct resize {
    struct shape stored, decoded, shrunk, upright; /* the file; the input; unturned; the output */
    uint32_t reduction;                            /* from the first to the second */
    unsigned orientation;
};

/* Blocks. The kernels last as long as the handle. */
int resize_load(struct resizer *resizer, struct evgpu_device *device);
/* The largest upright picture of the same proportions within both bounds and its own size. */
struct resize resize_plan(struct shape stored, unsigned orientation, uint32_t max_width,
                          uint32_t max_height);
/* The device memory that resize_add_steps() takes beside its input and output. */
size_t resize_scratch_bytes(const struct resize *resize);
void resize_add_steps(const struct resizer *resizer, struct evgpu_chain *chain,
                      const struct resize *resize, struct evgpu_buf *output,
                      struct evgpu_buf *input);

int shrink_rows_cpu(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args);
int shrink_columns_cpu(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args);

#endif
