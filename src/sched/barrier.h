/* The order among a device's chains as wholes: EVGPU_CHAIN_AFTER_ALL and EVGPU_CHAIN_BEFORE_ALL. */
#ifndef EVG_BARRIER_H
#define EVG_BARRIER_H

#include "sched/park.h"

void evg_barriers_init(struct evgpu_device *dev, uint32_t max_chains);
/* The slow halves of the functions below. */
void evg_barriers_add(struct evgpu_chain *chain);
bool evg_barriers_let_start(struct evgpu_chain *chain);
void evg_barriers_remove(struct evgpu_chain *chain, bool was_oldest);

/* Adds an accepted chain to the device's running ones. It is barred if a barrier is in force. */
static inline void chains_add(struct evgpu_chain *chain)
{
    struct device_chains *chains = &chain->dev->chains;

    chains->count++;
    list_append(&chains->running, &chain->order);
    if (UNLIKELY(chain->after_all || chain->before_all || chains->barrier ||
                 !list_empty(&chains->barred)))
        evg_barriers_add(chain);
}

/* An EVGPU_CHAIN_AFTER_ALL chain may start only as the device's oldest. Until then this is false,
 * and the end of the chain before it wakes it. */
static inline bool chain_may_start(struct evgpu_chain *chain)
{
    return LIKELY(!chain->after_all) || evg_barriers_let_start(chain);
}

/* Its steps have all ended. */
static inline void chains_remove(struct evgpu_chain *chain)
{
    struct device_chains *chains = &chain->dev->chains;
    bool was_oldest = chains->running.next == &chain->order;

    chains->count--;
    list_remove(&chain->order);
    if (UNLIKELY(chain->before_all || chains->after_all_count))
        evg_barriers_remove(chain, was_oldest);
}

#endif
