/* What copies and graph runs have in common when they go as flows. */
#ifndef EVG_FLOW_STEP_H
#define EVG_FLOW_STEP_H

#include "sched/step.h"

struct flow_step {
    struct step step;
    /* Its builder sets these three, and the flow's route, target and source. The first is the
     * device whose pacer has the flow; the second is where a relay goes. */
    struct evgpu_device *dev, *relay_dev;
    bool measured; /* it counts for evgpu_chain_measure() */
    struct flow flow;
    struct evgpu_stream *stream; /* that it keeps busy, for ROUTE_STREAM */
    struct interval ran;         /* the flow's thread writes the end, and then posts ended */
    struct mail ended;
};

/* For a step_type. */
void evg_flow_step_start(struct step *step);
void evg_flow_step_recall(struct step *step);
void evg_flow_step_promote(struct step *step);

static inline struct flow_step *flow_step_of(const struct step *step)
{
    return CONTAINER_OF(step, struct flow_step, step);
}

#endif
