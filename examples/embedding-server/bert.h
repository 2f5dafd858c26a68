/* What the kernels and the host agree on: how a batch lies in memory, and how a launch is
 * divided into blocks. */
#ifndef BERT_H
#define BERT_H

#include <stddef.h>
#include <stdint.h>

enum {
    QUERIES = 32, /* of a block of `attend` */
    WARP = 32,
    THREADS = 256, /* of a block of any kernel but `normalize` */
    NORM_ROWS = THREADS / WARP,
    MAX_HEAD_SIZE = 128,
    MAX_TEXT_TOKENS = 2048
};

enum { POOL_MEAN, POOL_FIRST, POOL_MAX, POOL_MEAN_SQRT, POOLINGS };

/* A batch is packed: its texts' tokens follow one another, a row of activations each, with no
 * padding. A graph's grids are fixed, so each kernel reads here how much of its grid has work.
 * No sum runs over two texts. */
struct batch {
    uint32_t tokens, texts, tiles; /* the lengths of the three lists that follow it */
};

struct token {
    uint32_t id, position;
};

struct text {
    uint32_t first_row, length;
};

/* Up to QUERIES tokens of one text. */
struct tile {
    uint32_t text, first_query;
};

#define BATCH_TOKENS(batch) ((struct token *)((batch) + 1))
#define BATCH_TEXTS(batch) ((struct text *)(BATCH_TOKENS(batch) + (batch)->tokens))
#define BATCH_TILES(batch) ((struct tile *)(BATCH_TEXTS(batch) + (batch)->texts))

struct shape {
    uint32_t hidden, head_size;
    float epsilon;
};

/* A tile of queries, one of keys or values, and their scores. The odd widths spread the banks. */
#define ATTEND_SHARED_FLOATS(head_size) (QUERIES * (2 * ((head_size) + 1) + QUERIES + 1))

#endif
