/* A model's folder, read and checked. Read-only from then on, so any thread may use it. */
#ifndef MODEL_H
#define MODEL_H

#include "chatml.h"
#include "llama.h"
#include "plan.h"

enum { MAX_LAYERS = 128, MAX_ENDS = 32 };

struct layer {
    struct extent attention_gain, feed_gain;
    struct matrix qkv, mix, gate_and_up, down;
};

struct model {
    json_t *name; /* the folder's */
    int64_t saved_at;
    struct shape shape;
    uint32_t context; /* tokens of a prompt and its answer together */
    struct tokenizer tokenizer;
    struct chatml chatml;
    uint32_t ends[MAX_ENDS], end_count; /* the tokens that end an answer */
    /* Where the weights lie. */
    struct extent words, last_gain;
    struct matrix head;
    struct layer layers[MAX_LAYERS];
};

/* Blocks. On success plan is open, for weights_load(). Free the model after a failure too. */
bool model_read(struct model *model, const char *path, enum layout layout, struct plan *plan,
                struct why *why);
void model_free(struct model *model);
bool model_ends_at(const struct model *model, uint32_t token);

#endif
