/* Choosing a step's stream. */
#ifndef EVG_PLACE_H
#define EVG_PLACE_H

#include "sched/order.h"

/* Returns the stream for step, which may be full. *blocker is then the predecessor that ties the
 * step to it, or NULL.
 *
 * If this returns NULL, *blocker has to end first. If that is NULL too, the step has to wait in
 * line for a general stream. */
struct evgpu_stream *evg_place(const struct step *step, const struct predecessors *predecessors,
                               struct step **blocker);
/* One of the device's own that could take the step, and has no work; or NULL. */
struct evgpu_stream *evg_idle_stream_for(const struct step *step);
/* The stream for the pieces of a flow. */
struct evgpu_stream *evg_place_flow(const struct step *step);
/* Whether chains of that priority should stay in line although this stream has room. They should if
 * a slow function holds it up, while another general stream is only full. */
bool evg_stream_is_shunned(const struct evgpu_stream *stream, int priority);

#endif
