/* A slab's life, for its pool: growing, idling and leaving. */
#ifndef EVG_SLAB_H
#define EVG_SLAB_H

#include "memory/pool.h"

/* An empty, active slab of size bytes, or a little more, that is ready or growing. Takes an idle
 * one if it can. NULL if there is no memory. */
struct slab *evg_slab_get(struct pool *pool, size_t size, bool single);
/* The same, kept for good and ready. Blocks. */
int evg_slab_reserve(struct pool *pool, size_t size, struct why *why);
/* Gives a range back, and lets its slab go idle if that was the last. */
void evg_slab_give_back(struct range *range);
void evg_slab_idle_if_empty(struct slab *slab);
/* For closing: takes the slab from the back end. Blocks. */
void evg_slab_release(struct slab *slab);
/* After that. */
void evg_slab_free(struct slab *slab);

/* Whether the host can touch the slab's bytes. */
static inline bool slab_on_host(const struct slab *slab)
{
    return slab->be.address && (slab->be.host || slab->be.owner->host_memory);
}

#endif
