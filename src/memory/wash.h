/* Clearing big host blocks on a worker, between their uses. Loop only. */
#ifndef EVG_WASH_H
#define EVG_WASH_H

#include "memory/slab_set.h"

struct washer {
    struct workers thread;
    struct list blocks; /* those that are queued or being washed */
    uint64_t size;      /* their bytes */
};

void evg_washer_init(struct washer *washer);
/* Takes the range, whose first size bytes have been in use, and gives it back to its slab once they
 * are zero. False, with nothing done, if it cannot. */
bool evg_wash(struct washer *washer, struct range *range, size_t size);
/* Gives back the ranges that are done, without waiting for a dispatch. Returns whether any were. */
bool evg_washer_collect(struct washer *washer);
/* Gives back, unwashed, the ranges that the worker has not begun. With wait, it also waits for the
 * one that the worker is on. */
void evg_washer_recall(struct washer *washer, bool wait);
/* Blocks. Before the slab set stops. */
void evg_washer_stop(struct washer *washer);

#endif
