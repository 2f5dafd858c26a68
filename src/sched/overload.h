/* Passing over chains that would time out before they ended. */
#ifndef EVG_OVERLOAD_H
#define EVG_OVERLOAD_H

#include "sched/chain.h"

/* Puts the device in overload for OVERLOAD_MEMORY. One of its chains has timed out, or would
 * have. */
void evg_note_overload(struct evgpu_device *dev);
/* The time after which a step that waits for a worker or a piece is passed over; 0 if there is
 * none. */
uint64_t evg_latest_start(const struct step *step);
bool evg_holds_back(struct step *step, const struct evgpu_stream *stream);

/* For a step that could go on the stream now: whether it must wait in that stream's line
 * instead. */
static inline bool holds_back(struct step *step, const struct evgpu_stream *stream)
{
    return UNLIKELY(chain_of(step)->op.timeout.key || step->dev->streams.overloaded_until) &&
           evg_holds_back(step, stream);
}

#endif
