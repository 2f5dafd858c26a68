/* Keeping big copies, long lists and replayed graphs from filling a stream or a copy engine. */
#ifndef EVG_PACE_H
#define EVG_PACE_H

#include "sched/step.h"

/* A step_type's fits. False if the step has to become a flow, being too big or behind too much. */
bool evg_fits_stream(struct step *step, const struct evgpu_stream *stream);
/* A copy is about to join a stream, or has left its own. */
void evg_pace_add(const struct step *step, struct evgpu_stream *stream);
void evg_pace_remove(const struct step *step);
/* Counts the step in big_copies, if it is a transfer that occupies a copy engine. sign is 1 or
 * -1. */
void evg_count_big_copy(const struct step *step, int sign);
/* The path that the step's bytes take, for its piece size. */
enum link evg_link_of(const struct step *step);

#endif
