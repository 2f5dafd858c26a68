/* Copies that no stream can do by itself: from and to memory that is not pinned, and between
 * devices that cannot reach each other. They go through a fixed ring of pinned chunks, so the
 * host's copying overlaps the transfer, in the same memory whatever the size. */
#ifndef EVG_STAGING_H
#define EVG_STAGING_H

#include "exec/engine.h"

#define STAGING_CHUNKS 4
#define STAGING_CHUNK (1 * MIB)

/* One direction of one device. What it needs is made at its first use. */
struct stager {
    struct engine *engine;
    struct workers workers;
    pthread_mutex_t lock; /* held for a whole copy; never by the loop */
    struct be_stream *stream;
    struct be_marker *markers[STAGING_CHUNKS];
    struct be_slab ring;
    bool pinned;
};

void evg_stager_init(struct stager *stager, struct engine *engine);
/* Blocks. */
void evg_stager_free(struct stager *stager);
/* Does a BE_COPY, and returns when it has ended. down fetches the source and up delivers to the
 * destination; each is NULL if that side is host memory. Runs on a worker. */
struct be_result evg_stage(const struct be_command *copy, struct stager *down, struct stager *up);

#endif
