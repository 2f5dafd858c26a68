/* What copies, fills and graph runs have in common when they go as flows. */
#ifndef EVG_FLOW_STEP_H
#define EVG_FLOW_STEP_H

#include "sched/step.h"

struct flow_step {
    struct step step;
    struct evgpu_device *dev, *relay_dev; /* whose pacer has the flow; a relay's target */
    bool measured;                        /* it counts for evgpu_chain_measure() */
    struct flow flow;
    struct evgpu_stream *stream; /* that it keeps busy, for ROUTE_STREAM */
    struct interval ran;         /* the flow's thread writes the end, and then posts ended */
    struct mail ended;
};

/* For a step_type. */
void evg_flow_step_start(struct step *step);
void evg_flow_step_recall(struct step *step);
void evg_flow_step_promote(struct step *step);

#define FLOW_STEP_FUNCTIONS \
    .start = evg_flow_step_start, .recall = evg_flow_step_recall, .promote = evg_flow_step_promote

static inline struct flow_step *flow_step_of(const struct step *step)
{
    return CONTAINER_OF(step, struct flow_step, step);
}

/* For a flow of the step's own device, with no file. */
static inline struct flow_step *flow_step_init(struct step *step, enum route route, bool measured)
{
    struct flow_step *own = flow_step_of(step);

    own->dev = step->dev;
    own->relay_dev = NULL;
    own->measured = measured;
    own->flow.route = (uint8_t)route;
    own->flow.target = own->flow.source = NULL;
    return own;
}

#endif
