/* A batcher's state, and the life of its batches. */
#ifndef EVG_BATCH_RUN_H
#define EVG_BATCH_RUN_H

#include "batch/queue.h"
#include "object/handle.h"

struct slot {
    struct evgpu_batcher *batcher;
    struct list link;  /* among the free slots */
    struct list items; /* those that have not left it, or had their done */
    struct evgpu_chain *chain;
    uint64_t key, cost, built_at;
    bool ended; /* and so its items are due */
    int status;
    char *refusal; /* the sentence, if there is no chain and there was memory for it */
};

struct evgpu_batcher {
    struct op op; /* its timeout is the end of the delay */
    struct evgpu *gpu;
    struct list link;
    evgpu_batch_fn build;
    void *arg;
    uint32_t max_queued, slot_count;
    int lowest_priority; /* no batch in flight has a lower one */
    uint32_t busy;       /* slots */
    uint32_t delivering; /* of those, the ones whose items' dones are due */
    size_t items;        /* whose done has not returned */
    /* Items that were cancelled or timed out in line: those that are due, and the rest. If all were
     * due, a flood of them would keep the batches' own callbacks waiting until those are late too.
     */
    size_t leaving_due, leaving_count;
    struct list leaving;
    bool held_back; /* a batch got EVGPU_EAGAIN, and none has ended since */
    bool freed;
    struct waiting waiting;
    struct evgpu_batcher_stats stats;
    void **args; /* for build */
    struct list free_slots;
    struct slot slots[];
};

extern const struct op_type evg_batcher_type, evg_item_type;

/* After an item has been added. */
void evg_batcher_note_item(struct evgpu_batcher *batcher);
/* It has been freed. Cancels a turn's worth of its waiting items, and the rest later. */
void evg_batcher_cancel_waiting(struct evgpu_batcher *batcher);
void evg_batcher_destroy(struct evgpu_batcher *batcher);

static inline struct loop *batcher_loop(const struct evgpu_batcher *batcher)
{
    return &batcher->gpu->loop;
}

static inline bool batcher_is_over(const struct evgpu_batcher *batcher)
{
    return batcher->freed && !batcher->items && !batcher->busy;
}

#endif
