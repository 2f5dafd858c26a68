/* Gives the tensors of a folder's model.safetensors their places in one buffer of weights. It needs
 * no device. Blocks; any thread.
 *
 *     plan_add(&plan, hidden, hidden, "layers.%u.query.weight", i);
 *     plan_add(&plan, hidden, hidden, "layers.%u.key.weight", i);
 *     layer->query_and_key = plan_matrix(&plan);
 *
 * Adding returns no status: the first failure is kept in the plan. */
#ifndef PLAN_H
#define PLAN_H

#include "safetensors.h"

#include <sys/stat.h>

/* Bytes of the weights' buffer. The offset is a multiple of 256. */
struct extent {
    size_t offset, size;
};

/* W of a product, with a row for each output. */
struct matrix {
    struct extent extent;
    uint32_t inputs, outputs;
};

struct placement {
    struct tensor tensor;
    struct extent extent; /* of the array that it is a part of */
    struct conversion conversion;
};

struct plan {
    int fd;
    struct stat status; /* from when the header was read */
    struct safetensors header;
    enum layout layout; /* of the matrices */
    size_t size;        /* of the buffer */
    struct placement *placements;
    size_t count, placed; /* those after the placed ones make the next array */
    bool failed;
    struct why *why; /* gets the first failure */
};

/* layout is that of the device's struct products. Close the plan after a failure too. */
bool plan_open(struct plan *plan, const char *folder, enum layout layout, struct why *why);
void plan_close(struct plan *plan);

__attribute__((format(printf, 2, 3))) bool plan_has(const struct plan *plan, const char *name, ...);
/* Puts the rows of a tensor of this shape below those of the next array. With 0 columns it is a
 * vector. An array's tensors all have the same columns. A tensor may be in several arrays. */
__attribute__((format(printf, 4, 5))) void plan_add(struct plan *plan, uint32_t rows,
                                                    uint32_t columns, const char *name, ...);
/* Ends the array: as 32-bit floats for the caller's kernels or a bias, or as a product's matrix. */
struct extent plan_floats(struct plan *plan);
struct matrix plan_matrix(struct plan *plan);

#endif
