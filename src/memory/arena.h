/* A private jemalloc arena that packs a host pool's small blocks into ready slabs. Loop only. */
#ifndef EVG_ARENA_H
#define EVG_ARENA_H

#include "memory/slab_set.h"

/* jemalloc's largest small size class with pages of 4 KiB. For anything bigger it would only pass
 * the request on to the slabs, rounded up. */
#define ARENA_MAX_SIZE (14 * KIB)

/* NULL if the process has no jemalloc, or none that can do this. */
struct arena *evg_arena_new(struct slab_set *slabs);
void evg_arena_free(struct arena *arena);
/* size is a multiple of RANGE_GRAIN. NULL if the ready slabs have no room. */
char *evg_arena_take(struct arena *arena, size_t size, struct slab **slab);
void evg_arena_give_back(struct arena *arena, struct slab *slab, char *address, size_t size);
/* Frees the cached blocks. Returns whether there were any, so that the slabs may have more room. */
bool evg_arena_empty_cache(struct arena *arena);

#endif
