/* A range allocator: two-level segregated fit, O(1). Its records are kept apart from the memory,
 * which may be on a device. Sizes and alignments are multiples of RANGE_GRAIN. Loop only. */
#ifndef EVG_RANGES_H
#define EVG_RANGES_H

#include "base/cells.h"
#include "base/list.h"
#include "base/tree.h"

#define RANGE_GRAIN 256
#define RANGE_STEPS 32 /* size classes for each power of two */

struct range {
    struct region *region;
    struct range *before, *after; /* its neighbours in the region */
    size_t offset, size;
    bool free;
    union {
        struct list link;      /* while it is free: in its size class */
        struct tree_node node; /* while it is taken: free for its owner to use */
    };
};

/* A stretch of memory that ranges are cut from. No range crosses from one region to another. */
struct region {
    struct range *first;
    struct free_lists *lists; /* where its free ranges are offered; NULL: nowhere */
    struct cells *records;    /* of the size of a struct range */
    uintptr_t address;        /* for alignment only */
};

/* The free ranges of some regions, by size class. */
struct free_lists {
    uint64_t levels;    /* a bit for each element of steps that is not 0 */
    uint32_t steps[64]; /* a bit for each list in classes that is not empty */
    struct list classes[64][RANGE_STEPS];
};

void evg_free_lists_init(struct free_lists *lists);
/* Whether evg_range_take() would find a place for size bytes, aligned to RANGE_GRAIN. */
bool evg_range_fits(const struct free_lists *lists, size_t size);
/* alignment is a power of two. NULL if nothing fits, or there is no memory for a record. */
struct range *evg_range_take(struct free_lists *lists, size_t size, size_t alignment);
void evg_range_give_back(struct range *range);

/* A new region is empty and offered nowhere. False if there is no memory. */
bool evg_region_init(struct region *region, struct cells *records, uintptr_t address, size_t size);
/* Moves its free ranges to lists, or with NULL withdraws them. */
void evg_region_offer(struct region *region, struct free_lists *lists);
/* The first size bytes of an empty region. NULL if there is no memory for a record. */
struct range *evg_region_take(struct region *region, size_t size);
/* Forgets the ranges that are still taken, too. */
void evg_region_free(struct region *region);

static inline bool region_empty(const struct region *region)
{
    return region->first->free && !region->first->after;
}

#endif
