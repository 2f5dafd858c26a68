/* Starting a chain's steps. */
#ifndef EVG_ADVANCE_H
#define EVG_ADVANCE_H

#include "sched/chain.h"

/* Starts as many steps as can start, and returns what is left of units. If those run out, the chain
 * is put back among the woken. The chain must be in no list. */
int evg_chain_advance(struct evgpu_chain *chain, int units);
/* One turn of advancing the chains that have been woken, in order of rank. */
void evg_advance_woken(struct evgpu *gpu);

static inline bool has_woken(const struct evgpu *gpu)
{
    return !list_empty(&gpu->schedule.woken) || !line_empty(&gpu->schedule.ready);
}

#endif
