/* What a failed step leaves behind. */
#ifndef EVG_FAILURE_H
#define EVG_FAILURE_H

#include "sched/chain.h"

/* Keeps the sentence on the chain's first failure, and how many steps were sound before it. */
void evg_note_failure(struct step *step);
/* Before that, for a step that has called a function of the caller's. Takes what the function gave
 * to evgpu_fail(), or NULL. */
void evg_note_reason(struct step *step, char *reason);
/* A device faulted while it had the step, and may yet touch its memory. */
void evg_step_taint(struct step *step);

#endif
