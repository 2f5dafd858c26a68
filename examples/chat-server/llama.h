/* What the kernels and the host agree on: how a step and the cache lie in memory. */
#ifndef LLAMA_H
#define LLAMA_H

#include <stddef.h>
#include <stdint.h>

enum {
    PAGE = 16,  /* tokens in a page of the cache */
    GRAIN = 16, /* divides the sizes of a row, a head and the feed-forward layer */
    WARP = 32,
    THREADS = 256,  /* of a block of the kernels that do not work by warps */
    MAX_WARPS = 32, /* of a block of the attention */
    MAX_HEAD_SIZE = 128,
    MAX_GROUP = 16 /* query heads that share their keys and values */
};

/* In a row's token: the rest is an index into what the step before has sampled. */
#define PENDING 0x80000000u
/* Sampled from logits that are not all finite. */
#define BAD_TOKEN 0xffffffffu

struct shape {
    uint32_t hidden, inner, layers, heads, kv_heads, head_size, vocabulary;
    float epsilon, rope_theta;
};

/* One step. A graph's grids are fixed, so each kernel reads here how much of its grid has work.
 * The rows follow, then the samples, and then each sequence's list of pages. */
struct step {
    uint32_t rows, samples;
};

/* One token that goes through the model: of a prompt, or the latest of an answer. */
struct row {
    uint32_t token, position;
    uint32_t first_page; /* where its sequence's list starts */
};

/* A row that the next token is drawn for. */
struct sample {
    uint32_t row;
    float temperature, top_p;
    float chance; /* the random number, between 0 and 1 */
};

#define STEP_ROWS(step) ((struct row *)((step) + 1))
#define STEP_SAMPLES(step) ((struct sample *)(STEP_ROWS(step) + (step)->rows))
#define STEP_PAGES(step) ((uint32_t *)(STEP_SAMPLES(step) + (step)->samples))

/* A row of qkv has its query heads, then its keys, then its values. */
#define QKV_FLOATS(shape) (((size_t)(shape).heads + 2 * (shape).kv_heads) * (shape).head_size)

/* A page has a tile for each layer and each head of keys. A tile has the keys as
 * [head_size][PAGE], so that neighbouring lanes score neighbouring tokens, and then the values as
 * [PAGE][head_size]. Past a sequence's end it holds anything at all. */
#define TILE_FLOATS(shape) ((size_t)2 * PAGE * (shape).head_size)
#define PAGE_FLOATS(shape) (TILE_FLOATS(shape) * (shape).layers * (shape).kv_heads)
#define TILE(cache, shape, page, layer, head) \
    ((cache) + (page)*PAGE_FLOATS(shape) +    \
     ((layer) * (shape).kv_heads + (head)) * TILE_FLOATS(shape))

#endif
