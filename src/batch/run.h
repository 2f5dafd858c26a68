/* A batcher's state, and the life of its batches. */
#ifndef EVG_BATCH_RUN_H
#define EVG_BATCH_RUN_H

#include "batch/queue.h"
#include "object/handle.h"

/* A kept item's place in a batch that is not its last. */
struct stay {
    struct list link;  /* in the item's */
    struct item *item; /* NULL once that has left */
    struct slot *slot;
};

struct slot {
    struct evgpu_batcher *batcher;
    struct list link;   /* among the free slots */
    struct list items;  /* whose last batch it is, until they leave it or have had their done */
    struct stay *stays; /* for max_items; NULL until one is needed */
    size_t stay_count, staying; /* those that were made, and those that still have their item */
    struct evgpu_chain *chain;
    uint64_t key, cost, built_at;
    bool ended;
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
    size_t delivering;   /* items that are due because a batch has ended */
    size_t items;        /* whose done has not returned */
    size_t queued;       /* those that wait for their first batch, paused or not */
    struct list paused;  /* those that would be waiting otherwise */
    /* Items that were cancelled or timed out in line: those that are due, and the rest. If all were
     * due, a flood of them would keep the batches' own callbacks waiting until those are late too.
     */
    size_t leaving_due, leaving_count;
    struct list leaving;
    bool held_back; /* a batch got EVGPU_EAGAIN, and none has ended since */
    bool freed;
    struct waiting waiting;
    struct evgpu_batcher_stats stats;
    /* For build. */
    struct evgpu_batch batch; /* its count is 0 at any other time */
    void **args;
    struct item **building;
    struct list free_slots;
    struct slot slots[];
};

extern const struct op_type evg_batcher_type, evg_item_type;

/* After an item has been added. */
void evg_batcher_note_item(struct evgpu_batcher *batcher);
/* The item is in the batch that is being built. False if there is no memory. */
bool evg_item_keep(struct item *item, uint64_t cost);
/* The item has no verdict. False if there is no memory. */
bool evg_item_pause(struct item *item, bool paused);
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
