/* Seeing to it that a pool's device memory reads as zero until it is written. */
#ifndef EVG_CLEAR_H
#define EVG_CLEAR_H

#include "sched/chain.h"

/* The step's chain has its rank, and the step's uses are about to be linked. */
void evg_plan_clearing(struct step *step);

#endif
