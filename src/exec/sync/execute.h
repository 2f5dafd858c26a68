/* Doing one task of a synchronous device. Runs on its submitter, or on a thread that helps it. */
#ifndef EVG_EXECUTE_H
#define EVG_EXECUTE_H

#include "base/clock.h"
#include "exec/command.h"

/* What it waits for has finished. */
static ALWAYS_INLINE void task_execute(struct task *task, struct be_stream *stream)
{
    if (UNLIKELY(task->timed))
        point_data(task->timeline, task->point)->ran.start = clock_now();

    struct be_result result = task_run(task, stream, task_admit(task));

    if (UNLIKELY(task->timed))
        point_data(task->timeline, task->point)->ran.end = clock_now();
    task_conclude(task, result);
}

/* From here on the loop may free the tasks up to point. */
static inline void timeline_finish(struct timeline *timeline, uint64_t point)
{
    atomic_store(&timeline->finished, point);
    eventcount_wake(&timeline->progress);
    doorbell_ring(&timeline->engine->mailbox->bell);
}

#endif
