/* A slab is one allocation from the back end, which a pool cuts its blocks from. This file has the
 * calls that get it and give it back. They block, so the loop leaves them to workers. */
#ifndef EVG_SLAB_H
#define EVG_SLAB_H

#include "exec/engine.h"
#include "memory/ranges.h"

enum slab_state {
    SLAB_GROWING, /* the grower has been asked for its memory */
    SLAB_READY,
    SLAB_FAILED, /* the driver refused, or the request was withdrawn; its next user asks again */
    SLAB_GONE    /* released before the loop opened its grown mail */
};

/* The reference count of device memory that slabs of several handles point to. */
struct share {
    atomic_size_t holders;
};

/* Fields are the loop's unless they say otherwise. */
struct slab {
    struct be_slab be; /* the grower writes a device slab's address and handle, before grown */
    struct slab_set *set;
    struct list link;       /* in the set's slabs */
    struct tree_node place; /* a host slab's, in the set's by_address */
    struct list buffers;    /* its host buffers that object/wraps.c has not yet had to look at */
    struct region region;
    enum slab_state state;
    bool reserve;        /* it is the pool's reserve, which is kept even when empty */
    bool single;         /* it has one block, and what is left of it is offered to no other */
    bool idle;           /* it is empty, and has been handed to the set's idle slabs */
    bool coming;         /* it is being washed, and is counted in the idle slabs' coming */
    bool imported;       /* its memory is another slab's, and this set does not count it */
    struct share *share; /* NULL unless its block is shareable */
    uint64_t *dirt;      /* see dirt.h; NULL unless it is in the host's memory */
    struct list waiting; /* chains that wait for it to stop growing */

    struct job grow;
    struct mail grown;        /* from the grower */
    struct mail gone;         /* from the worker that gave an idle slab back */
    struct be_result outcome; /* the grower writes it before it posts grown */
    bool allocated;           /* the back end has allocated or pinned it; its worker writes this */
    /* The loop sets this when it posts grow. The grower clears it after outcome and allocated, so
     * a worker that sees it clear may give the slab back. */
    atomic_bool with_grower;

    /* Under the lock of the set's idle slabs. */
    struct tree *idle_tree; /* NULL once it has been taken from them */
    struct tree_node idle_node;
    struct list idle_link;
    uint64_t expiry;
};

/* Allocates a device slab, or pins a host slab. */
struct be_result evg_slab_acquire(struct slab *slab, struct engine *engine);
/* Undoes that, if it was done and no other handle shares the memory. A host slab stays mapped. */
void evg_slab_release(struct slab *slab);
/* Does not block. Drops the slab's reference to shared memory. Unless that was the last one, the
 * slab is left with no memory. */
void evg_slab_unshare(struct slab *slab);

/* Whether the host can touch the slab's bytes. */
static inline bool slab_on_host(const struct slab *slab)
{
    return slab->be.address && (slab->be.host || slab->be.owner->host_memory);
}

static inline struct slab *slab_of(const struct range *range)
{
    return CONTAINER_OF(range->region, struct slab, region);
}

#endif
