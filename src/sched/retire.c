/* Lets go of what an ended step held, and wakes what waited for it. A chain's steps are retired in
 * order, and so are a stream's. */
#include "sched/retire.h"

#include "object/device_loss.h"
#include "object/room.h"
#include "sched/barrier.h"
#include "sched/failure.h"
#include "sched/hand_over.h"

#define LOOK_AHEAD 6

static ALWAYS_INLINE void end_chain(struct evgpu_chain *chain)
{
    struct evgpu_device *dev = chain->dev;

    INVARIANT(chain->started && !chain->ended && !chain->barred && !chain->cursor);
    if (UNLIKELY(dev->loss.seen)) {
        chain_halt(&chain->status, EVGPU_ELOST); /* the sweep may not have got to it */
        if (dev->loss.unswept == &chain->order)
            dev->loss.unswept = chain->order.next;
    }
    chain->ended = true;
    chain_make_due(chain);
    if (UNLIKELY(chain->own))
        return;
    chains_remove(chain);
    device_freed_room(dev);
}

void evg_chain_end(struct evgpu_chain *chain)
{
    end_chain(chain);
}

static ALWAYS_INLINE void retire(struct step *step)
{
    struct evgpu_chain *chain = chain_of(step);

    INVARIANT(chain->oldest == step && (step->state == STEP_HANDED || step->state == STEP_RUNNING));
    if (UNLIKELY(step->task.result))
        evg_note_failure(step);
    else if (step->type->count)
        step->type->count(step, &step->dev->stats);
    step->state = STEP_RETIRED;
    chain->oldest = step->next;
    chain->dev->stats.steps_running -= !chain->own;
    if (step->task.access_count)
        evg_uses_unlink(step);
    step_drop(step);
    step_wake_parked(step);
    if (!step->next)
        end_chain(chain);
    else if (chain->op.verdict || (chain->extras && chain->extras->report_count))
        chain_make_due(chain);
}

void evg_step_retire(struct step *step)
{
    retire(step);
}

void evg_step_return(struct step *step, struct interval ran)
{
    struct trace *trace = device_loop(step->dev)->trace;

    if (trace && !step->task.result)
        evg_trace_span(trace, TRACE_ANY_TRACK, evg_step_name(step), chain_label(chain_of(step)),
                       ran.start, ran.end);
    if (step->work && !step->task.result)
        evg_estimate_learn(step->dev->gpu->estimates, step->work, ran, ran.end - ran.start);
    device_is_lost(step->dev); /* so that the loss's callback comes before the chain's */
    retire(step);
}

static void note_time(const struct step *step, const struct interval *ran)
{
    struct evgpu_chain *chain = chain_of(step);
    struct trace *trace = device_loop(step->dev)->trace;

    if (chain->extras && !step->begins_on_host && !step->ends_on_host)
        chain->extras->measured += ran->end - ran->start;
    if (trace)
        evg_trace_span(trace, step->stream->track, evg_step_name(step), chain_label(chain),
                       ran->start, ran->end);
}

/* Updates the step's estimate. Steps that completed under one marker divide its time in proportion
 * to their estimates. Only the first of them can have waited for another stream, and that wait is
 * left out. */
static void learn(const struct step *step, const struct point_data *data)
{
    const struct task *task = &step->task;
    struct evgpu_stream *stream = step->stream;
    struct interval ran = data->ran;

    for (uint32_t i = 0; i < task->wait_count; i++) {
        const struct evgpu_stream *other = data->waits[i].owner;
        uint64_t point = data->waits[i].point;
        bool on_record = other->handed - point <= other->timeline->mask;

        stream->unblocked_at =
            max_u64(stream->unblocked_at,
                    on_record ? point_data(other->timeline, point)->ran.end : ran.end);
    }
    if (!task->timed)
        ran.start = max_u64(ran.start, stream->unblocked_at);
    if (step->work && ran.start < ran.end)
        evg_estimate_learn(step->dev->gpu->estimates, step->work, ran,
                           (uint64_t)((double)(ran.end - ran.start) * (double)task->expected /
                                      (double)data->all_expected));
}

/* Returns the units of work that it took. */
static inline int end_on_stream(struct step *step)
{
    struct evgpu_stream *stream = step->stream;
    struct task *task = &step->task;

    INVARIANT(task->point == stream->retired + 1);
    stream->retired++;
    if (UNLIKELY(step->dev->loss.seen)) {
        /* After a loss there is no telling which steps in flight completed, so all of them fail. */
        evg_step_taint(step);
        evg_task_fail(task, (struct be_result){EVGPU_ELOST, 0});
    } else if (task->sampled && !task->result) {
        learn(step, point_data(stream->timeline, task->point));
        if (UNLIKELY(task->timed))
            note_time(step, &point_data(stream->timeline, task->point)->ran);
    }

    int units = step_units(step) + step_leave_stream(step);

    retire(step);
    return units;
}

/* NOLINTNEXTLINE(misc-no-recursion): never deeper than there are streams */
static bool retire_other(struct evgpu_stream *stream, uint64_t point, int *units)
{
    return stream->retired >= point ||
           (timeline_reached(stream->timeline) >= point && evg_retire_up_to(stream, point, units));
}

/* Retires the step's predecessors on other streams first. They have ended too, but this returns
 * false if their streams have yet to publish that. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static inline bool retire_predecessors(const struct step *step, int *units)
{
    const struct wait *waits = point_data(step->stream->timeline, step->task.point)->waits;

    for (uint32_t i = 0; i < step->task.wait_count; i++)
        if (!retire_other(waits[i].owner, waits[i].point, units))
            return false;
    for (struct step *earlier; (earlier = chain_of(step)->oldest) != step;)
        if (!retire_other(earlier->stream, earlier->task.point, units))
            return false;
    return true;
}

/* The submitter's core has read the step, so each of the loop's writes would wait for a cache
 * line. */
static inline void prefetch_step(const struct step *step)
{
    const char *start = (const char *)step;

    prefetch_to_write(start);
    prefetch_to_write(start + 64);
    prefetch_to_write(start + 128);
    prefetch_to_write(start + 191);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
bool evg_retire_up_to(struct evgpu_stream *stream, uint64_t point, int *units)
{
    struct evgpu *gpu = stream->dev->gpu;
    uint64_t before = stream->retired, fetched = before;

    device_is_lost(stream->dev); /* a loss is stored before any point that it cut short */
    while (*units > 0 && stream->retired < point) {
        struct step *step = step_at(stream, stream->retired + 1);

        while (fetched < min_u64(point, stream->retired + LOOK_AHEAD))
            prefetch_step(step_at(stream, ++fetched));
        if (!retire_predecessors(step, units))
            break;
        *units -= end_on_stream(step);
    }
    if (stream->retired != before) {
        stream->moved_at = gpu->loop.now;
        gpu->schedule.may_refill = true;
    }
    return stream->retired >= point;
}
