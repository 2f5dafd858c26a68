/* A pool of device memory, or of pinned host memory. Blocks are handed out at once, from slabs
 * that a worker may still be getting from the driver. Loop only. */
#ifndef EVG_POOL_H
#define EVG_POOL_H

#include "memory/wash.h"

#define POOL_GRAIN RANGE_GRAIN /* what the limit counts in */
#define SLAB_GRAIN (64 * KIB)  /* a multiple of any page size */

struct block {
    struct slab *slab;   /* NULL if it has no bytes */
    struct range *range; /* NULL if jemalloc cut it */
    size_t offset, size;
    bool dirty; /* when it was taken, it may have had bytes other than zero */
    bool zeros; /* it was taken with evg_pool_take_zeros() */
};

/* What a pool takes its slabs from. All in bytes. */
struct pool_source {
    uint64_t size, default_limit;
    size_t slab_size;
    const char *name; /* equal for pools that draw on the same memory */
};

struct pool {
    bool closed;
    /* Bytes of blocks, each rounded up to POOL_GRAIN. Atomic because another loop that opens or
     * closes a device on the same memory reads used, and sets limit if that is a default. */
    _Atomic uint64_t limit, used;
    _Atomic uint64_t ceiling; /* bytes of active slabs; only fragmentation reaches it */
    uint64_t peak;
    size_t slab_size; /* the default reserve, and the biggest other slab to hold several blocks */
    size_t alignment;
    struct arena *arena;   /* NULL for device memory, and without jemalloc */
    struct sibling device; /* both pools use the device pool's */
    struct slab_set slabs;
    struct washer washer;

    /* Owned by limits.c. */
    struct pool_source source;
    uint64_t chosen_limit, reserve; /* as in evgpu_device_opts, but 0 for no reserve */
    struct list link;
};

/* After this the pool has to be given its limit, and then be stopped, closed and freed, even if
 * evg_pool_reserve() fails. */
void evg_pool_init(struct pool *pool, const struct pool_home *home, struct sibling *device,
                   bool host);
/* Blocks. size is as in evgpu_device_opts. */
int evg_pool_reserve(struct pool *pool, uint64_t size, struct why *why);
/* Before the grower and the reaper stop. From now on blocks that come back are not used again. */
void evg_pool_stop(struct pool *pool);
/* Blocks; after those have stopped and their mail has been opened. Gives all memory back to the
 * back end. Host blocks stay valid until evg_pool_free(). */
void evg_pool_close(struct pool *pool);
void evg_pool_free(struct pool *pool);

/* The next four give a status, with an error message. */
int evg_pool_take(struct pool *pool, size_t size, struct block *block, struct why *why);
/* A host block whose bytes are all zero. */
int evg_pool_take_zeros(struct pool *pool, size_t size, struct block *block, struct why *why);
/* A device block on a slab of its own, which other pools may import. */
int evg_pool_take_shareable(struct pool *pool, size_t size, struct block *block, struct why *why);
/* Makes a block for the same memory as original, which is shareable and ready. original may belong
 * to another loop, which must keep it alive during this call. The new block counts against no
 * limit. */
int evg_pool_import(struct pool *pool, const struct block *original, struct block *block,
                    struct why *why);
/* tainted: a lost device may yet touch the bytes, so they are never used again. */
void evg_pool_give_back(struct pool *pool, const struct block *block, bool tainted);
/* Moves a device block off a slab that has failed, and so holds no data, onto memory that is ready.
 * Returns false, with nothing changed, if there is no such memory or the block cannot move. */
bool evg_pool_relocate(struct pool *pool, struct block *block);

/* The status and the error message for a size that there is no room for. */
int evg_pool_refuse(const struct pool *pool, size_t size, struct why *why);
/* Whether a block of this size fits between those of the active slabs. */
bool evg_pool_has_gap(const struct pool *pool, uint64_t size);
/* The bytes in slabs, but for those that are on their way back to the driver. */
uint64_t evg_pool_size(const struct pool *pool);

static inline uint64_t pool_limit(const struct pool *pool)
{
    return atomic_load_explicit(&pool->limit, memory_order_relaxed);
}

static inline uint64_t pool_used(const struct pool *pool)
{
    return atomic_load_explicit(&pool->used, memory_order_relaxed);
}

static inline bool pool_could_hold(const struct pool *pool, uint64_t size)
{
    uint64_t limit = pool_limit(pool);

    return size <= limit && round_up(size, POOL_GRAIN) <= limit;
}

static inline bool pool_under_limit(const struct pool *pool, uint64_t size)
{
    return !size || (pool_could_hold(pool, size) &&
                     pool_used(pool) + round_up(size, POOL_GRAIN) <= pool_limit(pool));
}

/* Whether size more bytes of slabs are allowed. A pool with no block has nothing to wait for. */
static inline bool pool_under_ceiling(const struct pool *pool, uint64_t size)
{
    return slab_set_active_size(&pool->slabs) + size <= pool->ceiling || !pool_used(pool);
}

/* If so, evg_pool_take() does not give EVGPU_EAGAIN for that size. */
static inline bool pool_has_room(const struct pool *pool, uint64_t size)
{
    return pool_under_limit(pool, size) &&
           (LIKELY(pool_under_ceiling(pool, size)) || evg_pool_has_gap(pool, size));
}

#endif
