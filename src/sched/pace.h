/* Keeping big copies, long lists and replayed graphs from filling a stream. */
#ifndef EVG_PACE_H
#define EVG_PACE_H

#include "sched/step.h"

/* Whether a step that may flow is too big for the stream, or for what that has queued already. */
bool evg_must_flow(const struct step *step, const struct evgpu_stream *stream);
/* A copy or a graph joins its stream, or leaves it. */
void evg_load_add(const struct step *step);
void evg_load_remove(const struct step *step);

static inline bool step_loads_stream(const struct step *step)
{
    return step_is_copy(step) || step->task.command.kind == BE_GRAPH;
}

/* What the speed of a flow on the step's own device depends on. */
enum link evg_link_of(const struct step *step);

#endif
