/* What a failed step leaves behind. */
#ifndef EVG_FAILURE_H
#define EVG_FAILURE_H

#include "sched/chain.h"

/* Records the error message for the chain's first failure, and how many steps succeeded before
 * it. */
void evg_note_failure(struct step *step);
/* Called before evg_note_failure(), for a step that has called a function of the caller's. reason
 * is the text that the function gave to evgpu_fail(), or NULL; this frees it. */
void evg_note_reason(struct step *step, char *reason);
/* A device faulted with the step in flight and may still touch its memory, so that is never
 * reused. */
void evg_step_taint(struct step *step);

#endif
