/* What a model's folder says: its sizes, its tokenizer, and where each tensor goes on the device.
 */
#ifndef MODEL_H
#define MODEL_H

#include "bert.h"
#include "plan.h"
#include "tokenizer.h"

#include <stdatomic.h>

enum { MAX_LAYERS = 64 };

struct norm {
    struct extent gain, bias;
};

struct dense {
    struct matrix matrix;
    struct extent bias;
};

struct layer {
    struct dense qkv, mix, up, down;
    struct norm after_attention, after_feed;
};

/* Only references changes once it is loaded, so all loops share one. */
struct model {
    atomic_uint references;
    json_t *name;     /* the folder's */
    int64_t saved_at; /* of the weights, in seconds since 1970 */
    struct tokenizer tokenizer;
    struct shape shape;
    uint32_t heads, inner, layer_count, vocab_size, type_count, position_count;
    uint32_t max_length; /* tokens of a text */
    uint32_t pooling;    /* POOL_* */
    bool normalize;

    struct extent words, positions, types;
    struct norm first_norm;
    struct layer layers[MAX_LAYERS];
};

/* Reads all but the tensors' bytes. On success the caller has the plan for those. Blocks; any
 * thread. */
struct model *model_read(const char *folder, enum layout layout, struct plan *plan,
                         struct why *why);
struct model *model_ref(struct model *model);
void model_unref(struct model *model);

/* model_read()'s last part, in layout.c: fills in from words on. */
bool model_lay_out(struct model *model, struct plan *plan);

#endif
