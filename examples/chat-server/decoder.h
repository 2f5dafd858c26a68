/* Continues many sequences at once, a token a step. Only the device's loop uses it. */
#ifndef DECODER_H
#define DECODER_H

#include "cache.h"
#include "forward.h"

#include <evgpu/batch.h>

enum { SLOTS = 2 }; /* steps in flight. With more, a pending token could be overwritten */

struct sequence {
    /* The caller sets these. The decoder adds to the prompt, until the list is full. */
    struct tokens tokens;
    float temperature, top_p;
    uint64_t seed;
    /* Gets each new token, or BAD_TOKEN, which is in the list by then. It may cancel. */
    void (*on_token)(struct sequence *sequence, uint32_t token);

    /* The decoder's. */
    struct holding holding;
    uint32_t length;  /* with the tokens that are on their way */
    uint32_t pending; /* where the last of those is, among its step's samples */
    uint32_t rows;    /* in the step that is being built */
    uint64_t last_step;
};

/* A step, from when it is built until its tokens are handed out. */
struct flight {
    struct sequence **takers; /* by sample; NULL for one that has left */
    uint32_t count;
    bool unfinished;
};

struct decoder {
    struct limits limits;
    struct forward forward;
    struct cache cache;
    struct evgpu_batcher *batcher;
    struct evgpu_buf *turn; /* of size 0: writing it keeps the steps' tokens in order */
    struct evgpu_arg *uses; /* room for one step's */
    struct flight flights[SLOTS];
    uint64_t steps, steps_ahead, rows; /* totals */
};

/* Blocks. Close it after a failure too, and after evgpu_free(). limits.rows is at least
 * limits.sequences. */
bool decoder_open(struct decoder *decoder, const struct model *model,
                  const struct products *products, struct evgpu_buf *weights, struct limits limits,
                  struct why *why);
void decoder_close(struct decoder *decoder);

/* Returns the id of an item of the batcher, to cancel, time out or pause. done gets the sequence,
 * and calls decoder_remove(). The list has room for one more token at least, and fits the cache. */
evgpu_id decoder_add(struct decoder *decoder, struct sequence *sequence, evgpu_cb done);
void decoder_remove(struct decoder *decoder, struct sequence *sequence);

#endif
