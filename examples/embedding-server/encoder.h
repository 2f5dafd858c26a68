/* One model, ready to run on one loop's device. Only that loop uses it. */
#ifndef ENCODER_H
#define ENCODER_H

#include "kernels.h"
#include "model.h"
#include "products.h"

#include <evgpu/batch.h>

enum {
    SLOTS = 2,     /* batches in flight */
    LEAST_COST = 8 /* of a text, in tokens; so a batch's cost also limits its texts */
};

struct encoder;

/* An item of the batcher. Items of different encoders need different keys. */
struct input {
    struct encoder *encoder;
    uint32_t *ids, length;
    const float *vector; /* valid in the item's done(0) */
};

/* Takes references to model and weights. A batch may then hold one text, or any that cost
 * batch_tokens together. Returns NULL, with the cause in why. */
struct encoder *encoder_new(const struct products *products, const struct kernels *kernels,
                            struct model *model, struct evgpu_buf *weights, uint32_t batch_tokens,
                            struct why *why);
struct encoder *encoder_ref(struct encoder *encoder);
void encoder_unref(struct encoder *encoder); /* batches in flight go on */
struct model *encoder_model(const struct encoder *encoder);
struct evgpu_buf *encoder_weights(const struct encoder *encoder);

/* An evgpu_batch_fn for such items. */
struct evgpu_chain *encoder_build(const struct evgpu_batch *batch, void *unused);

#endif
