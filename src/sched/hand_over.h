/* Handing steps to streams, and showing them to the streams' submitters. */
#ifndef EVG_HAND_OVER_H
#define EVG_HAND_OVER_H

#include "sched/order.h"

/* The stream has room, and the step's arguments have their addresses. */
void evg_hand_over(struct step *step, struct evgpu_stream *stream,
                   const struct predecessors *predecessors);
/* With more to come, a dozing submitter that has only quick steps is not woken yet: a later flush
 * does that, or else its own clock. */
void evg_flush(struct evgpu *gpu, bool more_to_come);
/* After a chain has been submitted outside a dispatch. */
void evg_flush_submitted(struct evgpu *gpu);

/* The first predecessor that is, or may follow, anything but an upload. NULL if there is none. */
static inline struct step *first_mixed(const struct predecessors *predecessors)
{
    for (uint32_t i = 0; i < predecessors->count; i++)
        if (predecessors->steps[i]->stream->mixed_until > predecessors->steps[i]->stream->retired)
            return predecessors->steps[i];
    return NULL;
}

#endif
