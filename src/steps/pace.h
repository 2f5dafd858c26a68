/* Keeping big copies, long lists and replayed graphs from filling a stream or a copy engine. */
#ifndef EVG_PACE_H
#define EVG_PACE_H

#include "sched/step.h"

/* For a step_type. False if the step is too big for the stream, or for what that has queued. */
bool evg_fits_stream(struct step *step, const struct evgpu_stream *stream);
/* A copy is about to join a stream, or has left its own. */
void evg_pace_add(const struct step *step, struct evgpu_stream *stream);
void evg_pace_remove(const struct step *step);
/* Counts a copy that keeps a copy engine, if this is one. sign is 1 or -1. */
void evg_count_big_copy(const struct step *step, int sign);
/* What the speed of a flow on the step's own device depends on. */
enum link evg_link_of(const struct step *step);

#endif
