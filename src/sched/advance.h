/* Starting a chain's steps. */
#ifndef EVG_ADVANCE_H
#define EVG_ADVANCE_H

#include "sched/chain.h"

/* Starts as many steps as can start, and returns what is left of units. If those run out, the chain
 * goes to the front of the woken. It is in no list when this is called. */
int evg_chain_advance(struct evgpu_chain *chain, int units);
/* One turn of advancing the chains that have been woken. */
void evg_advance_woken(struct evgpu *gpu);

#endif
