/* What the kinds of host step that a worker does have in common. */
#ifndef EVG_WORKER_H
#define EVG_WORKER_H

#include "sched/step.h"

struct worker_step {
    struct step step;
    struct workers *workers;
    struct be_result (*perform)(struct worker_step *step); /* on the worker */
    bool in_pieces; /* perform is repeated while it gives BE_PENDING, each time in its turn */
    _Atomic uint64_t rank; /* the loop stores it, for the worker to post the job again with */
    struct interval ran;   /* the worker writes it before it posts ended */
    struct job job;
    struct mail ended;
};

/* For a step_type. */
void evg_worker_step_start(struct step *step);
void evg_worker_step_recall(struct step *step);
void evg_worker_step_promote(struct step *step);

#define WORKER_STEP_TYPE(step_name)                                                            \
    {                                                                                          \
        .name = (step_name), .start = evg_worker_step_start, .recall = evg_worker_step_recall, \
        .promote = evg_worker_step_promote                                                     \
    }

/* A step that was out of the loop's hands is back, with its task concluded. Traces and retires it.
 */
void evg_step_return(struct step *step, struct interval ran);

static inline struct worker_step *
worker_step_init(struct step *step, struct workers *workers,
                 struct be_result (*perform)(struct worker_step *))
{
    struct worker_step *own = CONTAINER_OF(step, struct worker_step, step);

    own->workers = workers;
    own->perform = perform;
    own->in_pieces = false;
    return own;
}

#endif
