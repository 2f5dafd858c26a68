/* Taking steps back from a stream that has stalled, where its engine allows that. */
#ifndef EVG_RESCUE_H
#define EVG_RESCUE_H

#include "sched/order.h"

void evg_rescue_init(struct evgpu_device *dev);
void evg_rescue_later(struct evgpu_device *dev);

/* Call this after handing a step to a general stream. If the step does not depend on the one ahead
 * of it, this sets the rescue timer. */
static inline void rescue_note(const struct step *step, const struct predecessors *predecessors)
{
    struct evgpu_stream *stream = step->stream;

    if (stream_load(stream) == 1)
        return;
    for (uint32_t i = 0; i < predecessors->count; i++)
        if (predecessors->steps[i] == step_at(stream, step->task.point - 1))
            return;
    stream->independent = step->task.point;
    if (UNLIKELY(!step->dev->streams.rescue.timeout.key))
        evg_rescue_later(step->dev);
}

#endif
