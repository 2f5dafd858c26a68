/* Handing steps to streams, and publishing them to the streams' submitters. */
#ifndef EVG_HAND_OVER_H
#define EVG_HAND_OVER_H

#include "sched/order.h"

/* The stream must have room. The step's arguments must have their addresses, and task.expected be
 * set. */
void evg_hand_over(struct step *step, struct evgpu_stream *stream,
                   const struct predecessors *predecessors);
void evg_flush(struct evgpu *gpu);

/* Asks for a marker right after this step. That is too late if the step has been flushed to its
 * submitter. The loop then learns of its end with the next awaited step, and only quick steps lie
 * in between. */
static inline void step_await(struct step *step)
{
    struct evgpu_stream *stream = step->stream;

    /* A running host step reports its end anyway. Setting the flag would also race with its worker,
     * which reads the same word. */
    if (step->state == STEP_RUNNING)
        return;
    if (step->task.awaited || (step->state == STEP_HANDED && step->task.point <= stream->flushed))
        return;
    step->task.awaited = true;
    if (step->state != STEP_HANDED)
        return;
    stream->entries++;
    if (step_is_newest(step))
        stream->unawaited = stream->unawaited_time = 0;
}

static inline uint64_t entries_in_flight(const struct step *step)
{
    const struct task *task = &step->task;

    return (uint64_t)step->task.command.entries + task->wait_count + task->timed + task->awaited;
}

/* Undoes what handing it over did to its stream. Returns the units of work that this took. */
static inline int step_leave_stream(struct step *step)
{
    struct evgpu_stream *stream = step->stream;
    const struct task *task = &step->task;

    stream->backlog -= task_expected(task);
    stream->entries -= entries_in_flight(step);
    for (uint32_t i = 0; i < task->wait_count; i++)
        stream_unref(point_data(stream->timeline, task->point)->waits[i].owner);
    return step->type->alight ? step->type->alight(step) : 0;
}

#endif
