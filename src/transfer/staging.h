/* A device's pinned staging memory, through which pageable memory and files are copied. It has a
 * fixed size: an area of slots for small copies, and then the chunks that flows use. */
#ifndef EVG_STAGING_H
#define EVG_STAGING_H

#include "exec/engine.h"

#define SLOT_SIZE (4 * KIB)
#define STAGING_CHUNKS (2 * MEMORY_CHUNKS + FILE_CHUNKS)

struct staging {
    struct engine *engine;
    struct be_slab slab;
    pthread_mutex_t lock; /* held while it is being pinned; never by a running loop */
    atomic_bool pinned;   /* stored after slab has its address */
    uint64_t taken[SMALL_COPY_AREA / SLOT_SIZE / 64]; /* loop: a bit for each slot */
};

void evg_staging_init(struct staging *staging, struct engine *engine, size_t size);
/* Blocks, unless it is pinned already. After a failure it may be tried again. */
struct be_result evg_staging_pin(struct staging *staging);
void evg_staging_free(struct staging *staging); /* blocks */

/* Loop. Finds slots for up to SMALL_COPY bytes. False if there are none, or nothing is pinned. */
bool evg_staging_take(struct staging *staging, size_t size, size_t *offset);
void evg_staging_give_back(struct staging *staging, size_t size, size_t offset);

/* Where a chunk starts in the staging memory. The chunks for files come last. */
static inline size_t chunk_offset(size_t chunk)
{
    size_t for_memory = min_u64(chunk, STAGING_CHUNKS - FILE_CHUNKS);

    return SMALL_COPY_AREA + for_memory * CHUNK_SIZE + (chunk - for_memory) * FILE_CHUNK_SIZE;
}

#endif
