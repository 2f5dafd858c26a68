/* A batcher's state, and the life of its batches. */
#ifndef EVG_BATCH_RUN_H
#define EVG_BATCH_RUN_H

#include "batch/queue.h"
#include "object/handle.h"

/* An item's place in a batch that has kept it, and so is not its last. */
struct stay {
    struct list link;  /* in the item's stays */
    struct item *item; /* NULL once the item has left */
    struct slot *slot;
};

struct slot {
    struct evgpu_batcher *batcher;
    struct list link;   /* among the free slots */
    struct list items;  /* those whose last batch this is, until they leave or their done runs */
    struct stay *stays; /* room for max_items; NULL until one is needed */
    size_t stay_count, staying; /* stays that were made; those that still have an item */
    struct evgpu_chain *chain;
    uint64_t key, cost, built_at;
    bool ended;
    int status;
    char *refusal; /* the error message, if there is no chain and there was memory for it */
};

struct evgpu_batcher {
    struct op op; /* its timeout is the end of the delay */
    struct evgpu *gpu;
    struct list link;
    evgpu_batch_fn build;
    void *arg;
    uint32_t max_queued, slot_count;
    int lowest_priority; /* no batch in flight has a lower one */
    uint32_t busy;       /* batch slots in use */
    size_t delivering;   /* items that are due because a batch has ended */
    size_t items;        /* whose done has not returned */
    size_t queued;       /* those that wait for their first batch, paused or not */
    struct list paused;  /* items that are paused, and so in no queue */
    /* Items that were cancelled or timed out while queued. leaving_due of them are due, and the
     * other leaving_count wait in leaving. If all were made due at once, a flood of them would
     * delay the batches' own callbacks until those were late too. */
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
/* The item must not have been cancelled. False if there is no memory. */
bool evg_item_pause(struct item *item, bool paused);
/* After evgpu_batcher_free(). Cancels a turn's worth of the waiting items now, and the rest
 * later. */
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
