/* What a model's folder says: its sizes, its tokenizer, and where each tensor goes on the device.
 */
#ifndef MODEL_H
#define MODEL_H

#include "bert.h"
#include "safetensors.h"
#include "tokenizer.h"

#include <stdatomic.h>
#include <sys/stat.h>

enum { MAX_LAYERS = 64 };

/* Floats of the weights' buffer. */
struct extent {
    size_t offset, size;
};

struct norm {
    struct extent gain, bias;
};

struct dense {
    struct extent panels;
    uint32_t inputs, outputs; /* outputs are whole panels */
};

struct layer {
    struct dense qkv, mix, up, down;
    struct norm after_attention, after_feed;
};

struct placement {
    struct tensor tensor;
    struct extent extent;
    uint32_t panel_floats; /* 0: it keeps its order */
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

    size_t floats; /* of all the weights */
    struct extent words, positions, types;
    struct norm first_norm;
    struct layer layers[MAX_LAYERS];
    size_t placement_count;
    struct placement placements[5 + 16 * MAX_LAYERS];
};

/* The weights' file, and what it was like when its header was read. */
struct weights_file {
    int fd;
    struct stat status;
};

/* Reads all but the tensors' bytes. On success the caller closes file->fd. Blocks; any thread. */
struct model *model_read(const char *folder, struct weights_file *file, struct why *why);
struct model *model_ref(struct model *model);
void model_unref(struct model *model);

/* model_read()'s last part, in layout.c: fills in from floats on. */
bool model_lay_out(struct model *model, const struct safetensors *file, struct why *why);

static inline uint32_t whole_panels(uint32_t columns)
{
    return (columns + PANEL - 1) / PANEL * PANEL;
}

#endif
