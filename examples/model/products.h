/* A model's matrix products, as steps of a chain or a graph: by cuBLAS on CUDA, and by oneDNN on
 * the CPU. Each library is loaded only for its kind of device. */
#ifndef PRODUCTS_H
#define PRODUCTS_H

#include "plan.h"

#include <evgpu/evgpu.h>

/* For one loop's device. It lasts as long as the handle, and no step points to it. */
struct products {
    struct evgpu *gpu;
    struct evgpu_device *device;
    enum layout layout; /* for plan_open() */
    struct evgpu_kernel *convert, *finish, *multiply;
};

/* With half, which needs CUDA, matrices and x are rounded to 16 bits; sums and y keep 32. Blocks.
 */
bool products_open(struct products *products, struct evgpu *gpu, struct evgpu_device *device,
                   bool half, struct why *why);
/* A buffer for products of up to so many rows and inputs. Those that share one run in turn, so give
 * each slot its own. */
int products_workspace(const struct products *products, uint32_t rows, uint32_t inputs,
                       struct evgpu_buf **out);

enum product_kind {
    PRODUCT_STORE, /* y = x Wt + bias */
    PRODUCT_ADD,   /* y += x Wt + bias */
    PRODUCT_GELU   /* y = GELU(x Wt + bias), in its exact form */
};

/* x is rows by inputs and y is rows by outputs, in floats, with no gap between rows. */
struct product {
    struct matrix matrix;
    struct extent bias; /* of size 0: none */
    uint32_t rows;
    enum product_kind kind;
};

struct operands {
    struct evgpu_arg y, x; /* as from EVGPU_OUT() and EVGPU_IN(), or ranges */
    struct evgpu_buf *weights, *workspace;
    /* Optional, for a graph: a uint32_t, the number of rows that matter in this run. The CPU leaves
     * out the others and CUDA does not, so they are unspecified. No row depends on another. */
    struct evgpu_arg live_rows;
};

void product_add(struct evgpu_chain *chain, const struct products *products,
                 const struct product *product, const struct operands *operands);

/* What that step runs on the CPU, for calling directly once products are open there. The blocks
 * from 0 to product_blocks() - 1 may run on any threads at once. 0, or oneDNN's status. */
uint32_t product_blocks(const struct product *product);
int product_run_block(const struct product *product, float *y, const float *x, const void *weights,
                      uint32_t block);

/* For weights.c: steps that start the library, and that convert rows of a tensor. */
void products_start(struct evgpu_chain *chain, const struct products *products);
void products_convert(struct evgpu_chain *chain, const struct products *products,
                      struct evgpu_arg array, struct evgpu_arg tensor, uint32_t rows,
                      struct conversion conversion);

#endif
