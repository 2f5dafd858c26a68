/* Retiring a step: the loop's bookkeeping once the step has ended, or has been skipped. */
#ifndef EVG_RETIRE_H
#define EVG_RETIRE_H

#include "sched/chain.h"

/* step is its chain's oldest, and its task has been concluded. */
void evg_step_retire(struct step *step);
/* The same for a host step that ran off the loop during ran. It also goes into the trace and the
 * estimates. */
void evg_step_return(struct step *step, struct interval ran);
/* For a chain with no steps. */
void evg_chain_end(struct evgpu_chain *chain);
/* Retires the stream's steps up to point, while *units lasts. Returns false if it did not get
 * there. If units are left then, a predecessor's stream has yet to publish its completion. */
bool evg_retire_up_to(struct evgpu_stream *stream, uint64_t point, int *units);

#endif
