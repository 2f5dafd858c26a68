/* A pool of device memory, or of pinned host memory. Blocks are handed out at once, from slabs
 * that a worker may still be getting from the driver. Loop only. */
#ifndef EVG_POOL_H
#define EVG_POOL_H

#include "memory/slab_set.h"

#define POOL_GRAIN RANGE_GRAIN /* what the limit counts in */
#define SLAB_GRAIN (64 * KIB)  /* a multiple of any page size */

struct block {
    struct slab *slab;   /* NULL if it has no bytes */
    struct range *range; /* NULL if jemalloc cut it */
    size_t offset, size;
};

/* All in bytes. */
struct pool_bounds {
    uint64_t limit;   /* of blocks, each rounded up to POOL_GRAIN */
    uint64_t ceiling; /* of active slabs; at least the limit. Only fragmentation can reach it. */
    uint64_t budget;  /* see struct slab_set */
    size_t slab_size; /* the default reserve, and the biggest other slab that blocks share */
};

struct pool {
    bool closed;
    uint64_t limit, ceiling, used, peak;
    size_t slab_size, alignment;
    struct arena *arena;   /* NULL for device memory, and without jemalloc */
    struct sibling device; /* only the device pool's is used, for both */
    struct slab_set slabs;
};

/* After this the pool has to be stopped, closed and freed, even if evg_pool_reserve() fails. */
void evg_pool_init(struct pool *pool, const struct pool_home *home, struct sibling *device,
                   bool host, const struct pool_bounds *bounds);
/* Blocks. size is as in evgpu_device_opts. */
int evg_pool_reserve(struct pool *pool, uint64_t size, struct why *why);
/* Before the grower and the reaper stop. From now on blocks that come back are not used again. */
void evg_pool_stop(struct pool *pool);
/* Blocks; after those have stopped and their mail has been opened. Gives all memory back to the
 * back end. Host blocks stay valid until evg_pool_free(). */
void evg_pool_close(struct pool *pool);
void evg_pool_free(struct pool *pool);

/* The next three give a status, with a sentence. */
int evg_pool_take(struct pool *pool, size_t size, struct block *block, struct why *why);
/* A device block on a slab of its own, which other pools may import. */
int evg_pool_take_shareable(struct pool *pool, size_t size, struct block *block, struct why *why);
/* A block for the same memory as original, which is shareable and ready. That may be another
 * loop's, which keeps it meanwhile. The new block counts against no limit. */
int evg_pool_import(struct pool *pool, const struct block *original, struct block *block,
                    struct why *why);
/* tainted: a lost device may yet touch the bytes, so they are never used again. */
void evg_pool_give_back(struct pool *pool, const struct block *block, bool tainted);
/* Moves a device block off a slab that has failed, and so holds no data, onto memory that is ready.
 * False, with nothing changed, if there is none or the block is not of that kind. */
bool evg_pool_relocate(struct pool *pool, struct block *block);

/* The status and the sentence for a size that there is no room for. */
int evg_pool_refuse(const struct pool *pool, size_t size, struct why *why);
/* Whether a block of this size fits between those of the active slabs. */
bool evg_pool_has_gap(const struct pool *pool, uint64_t size);
/* The bytes in slabs, but for those that are on their way back to the driver. */
uint64_t evg_pool_size(const struct pool *pool);

static inline bool pool_under_limit(const struct pool *pool, uint64_t size)
{
    return size <= pool->limit - pool->used &&
           round_up(size, POOL_GRAIN) <= pool->limit - pool->used;
}

/* Whether size more bytes of slabs are allowed. A pool with no block has nothing to wait for. */
static inline bool pool_under_ceiling(const struct pool *pool, uint64_t size)
{
    return slab_set_active_size(&pool->slabs) + size <= pool->ceiling || !pool->used;
}

/* If so, evg_pool_take() does not give EVGPU_EAGAIN for that size. */
static inline bool pool_has_room(const struct pool *pool, uint64_t size)
{
    return pool_under_limit(pool, size) &&
           (LIKELY(pool_under_ceiling(pool, size)) || evg_pool_has_gap(pool, size));
}

static inline bool pool_could_hold(const struct pool *pool, uint64_t size)
{
    return size <= pool->limit && round_up(size, POOL_GRAIN) <= pool->limit;
}

#endif
