/* Choosing a step's stream. */
#ifndef EVG_PLACE_H
#define EVG_PLACE_H

#include "sched/order.h"

/* The stream for step, which may be full; *blocker is the predecessor that ties it there, if any.
 * If the result is NULL, *blocker has to end first, or if that is NULL too, every general stream is
 * full. */
struct evgpu_stream *evg_place(const struct step *step, const struct predecessors *predecessors,
                               struct step **blocker);
/* One of the device's own that could take the step, and has no work; or NULL. */
struct evgpu_stream *evg_idle_stream_for(const struct step *step);
/* The stream for the pieces of a flow. */
struct evgpu_stream *evg_place_flow(const struct step *step);
/* Whether chains of that priority stay in line although this stream has room: a slow function holds
 * it up, and another general stream is merely full. */
bool evg_stream_is_shunned(const struct evgpu_stream *stream, int priority);

#endif
