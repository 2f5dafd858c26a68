/* A pool's idle slabs: those that hold no block. The loop adds them, and takes them back for reuse.
 * Workers give the rest back to the driver, so that happens even if the loop never dispatches
 * again. The worker then tells the loop with the slab's gone mail. */
#ifndef EVG_MEMORY_IDLE_SLABS_H
#define EVG_MEMORY_IDLE_SLABS_H

#include "memory/siblings.h"
#include "memory/slab.h"

struct idle_slabs {
    struct sibling *device;
    struct workers *reaper;
    struct job reap;
    /* While active and idle slabs together exceed this many bytes, idle ones are released even if
     * that stalls a busy GPU. */
    _Atomic uint64_t budget;
    const _Atomic uint64_t *active_size;
    _Atomic uint64_t coming;   /* bytes of slabs that are no longer active, and are being washed */
    pthread_mutex_t releasing; /* held while a slab is given back, so never by a running loop */

    pthread_mutex_t lock;        /* guards what follows; never held across a driver call */
    struct tree ready, unready;  /* by size */
    struct list by_age;          /* oldest first */
    uint64_t size;               /* in bytes, with the slab that is being given back */
    uint64_t surplus;            /* bytes of size that are to be released before their expiry */
    bool postponed;              /* the reaper last found the GPU busy */
    bool stopped;                /* the device is closing, and frees the slabs itself */
    _Atomic uint64_t shown_size; /* for statistics, with no lock: size less what is about to go */
};

void evg_idle_init(struct idle_slabs *idle, struct sibling *device, struct workers *reaper,
                   const _Atomic uint64_t *active_size);
/* Before the reaper stops. */
void evg_idle_stop(struct idle_slabs *idle);
void evg_idle_free(struct idle_slabs *idle);

/* These take O(log n). The loop or the washer may call evg_idle_add(), and only the loop the other
 * two. */
void evg_idle_add(struct idle_slabs *idle, struct slab *slab);
/* False if a worker has taken the slab first. */
bool evg_idle_remove(struct idle_slabs *idle, struct slab *slab);
/* Removes the biggest slab of least to most bytes, among those that are ready or else among those
 * that are not. NULL if there is none. */
struct slab *evg_idle_take(struct idle_slabs *idle, bool ready, size_t least, size_t most);
/* Has the reaper release all but keep bytes, as soon as the GPU has no work. */
void evg_idle_shed(struct idle_slabs *idle, uint64_t keep);

/* For any worker; blocks. Gives back all but keep bytes now, even if that stalls the GPU. Returns
 * whether there were more than that. */
bool evg_idle_release(struct idle_slabs *idle, uint64_t keep);

/* The bytes of idle slabs that the budget has room for. */
static inline uint64_t idle_allowance(const struct idle_slabs *idle)
{
    uint64_t budget = atomic_load(&idle->budget);

    return budget - min_u64(budget, atomic_load(idle->active_size) + atomic_load(&idle->coming));
}

#endif
