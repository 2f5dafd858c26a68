/* Retiring: the loop's dealing with a step that has ended, or was skipped. */
#ifndef EVG_RETIRE_H
#define EVG_RETIRE_H

#include "sched/chain.h"

/* step is its chain's oldest, and its task has been concluded. */
void evg_step_retire(struct step *step);
/* The same for one that has been out of the loop's hands, and is traced and learnt from. */
void evg_step_return(struct step *step, struct interval ran);
/* For a chain with no steps. */
void evg_chain_end(struct evgpu_chain *chain);
/* Retires the stream's steps up to point, while *units lasts. False if it did not get there: with
 * units left, because another stream has to be heard from first. */
bool evg_retire_up_to(struct evgpu_stream *stream, uint64_t point, int *units);

#endif
