/* A model on a device, as graphs that each run one step. Only that device's loop uses it. */
#ifndef FORWARD_H
#define FORWARD_H

#include "model.h"
#include "products.h"

enum { MAX_ROWS = 16384, SIZES = 15 /* of graphs: 1, 2, 4 and so on, up to that */ };

/* The most that a step has. */
struct limits {
    uint32_t rows, sequences, pages;
};

struct forward {
    const struct model *model;
    const struct products *products;
    struct evgpu_kernel *embed, *normalize, *rotate, *attend, *gate, *sample;
    struct evgpu_buf *weights, *workspace;
    struct evgpu_buf *cache;   /* partitioned into pages */
    struct evgpu_buf *step;    /* a struct step */
    struct evgpu_buf *sampled; /* the latest step's tokens, which the next may start from */
    struct evgpu_buf *x, *turns, *narrow, *wide, *logits; /* activations */
    /* From the tokens to x, by the number of rows; and from there to new tokens, by samples. */
    struct evgpu_graph *bodies[SIZES], *heads[SIZES];
};

/* Takes a reference to weights. Blocks. Close it after a failure too, and after evgpu_free(). */
int forward_open(struct forward *forward, const struct model *model,
                 const struct products *products, struct evgpu_buf *weights, struct limits limits);
void forward_close(struct forward *forward);

static inline size_t step_bytes(size_t rows, size_t samples, size_t pages)
{
    return sizeof(struct step) + rows * sizeof(struct row) + samples * sizeof(struct sample) +
           pages * sizeof(uint32_t);
}

/* Adds the step that a host buffer holds, which has rows. uses declares its pages. tokens is a host
 * buffer with room for its samples. */
void forward_add(struct evgpu_chain *chain, const struct forward *forward, struct evgpu_buf *step,
                 const struct evgpu_arg *uses, size_t use_count, struct evgpu_buf *tokens);

#endif
