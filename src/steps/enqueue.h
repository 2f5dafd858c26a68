/* What steps that call functions of the caller's from a stream have in common. */
#ifndef EVG_ENQUEUE_H
#define EVG_ENQUEUE_H

#include "steps/add.h"

/* Call this before adding such a step. It starts the library thread. False after a mistake. */
bool evg_expect_calls(const struct step_title *title);
/* For a step_type. */
bool evg_call_board(struct step *step, struct evgpu_stream *stream);
int evg_call_alight(struct step *step);

#endif
