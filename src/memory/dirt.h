/* Which pages of a slab may have bytes other than zero. Pages that are fresh from the OS need
 * no clearing, and nor do those that have been cleared since their last use. Loop only. */
#ifndef EVG_DIRT_H
#define EVG_DIRT_H

#include "base/base.h"

#define DIRT_PAGE (4 * KIB)

/* A bit for each page. NULL if there is no memory; it is freed with free(). */
uint64_t *evg_dirt_new(size_t slab_size);
/* Both cover every page that the range touches. evg_dirt_in() returns about how many of the range's
 * bytes are dirty. */
void evg_dirt_add(uint64_t *dirt, size_t offset, size_t size);
size_t evg_dirt_in(const uint64_t *dirt, size_t offset, size_t size);
/* Marks as clean the pages that lie wholly in the range. */
void evg_dirt_remove(uint64_t *dirt, size_t offset, size_t size);
/* Clears the bytes of the range that are on dirty pages. Those stay marked. */
void evg_dirt_clear(const uint64_t *dirt, char *slab, size_t offset, size_t size);

#endif
