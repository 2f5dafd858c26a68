/* Lets go of what an ended step held, and wakes what waited for it. A chain's steps are retired in
 * order, and so are a stream's. */
#include "sched/retire.h"

#include "object/room.h"
#include "sched/barrier.h"
#include "sched/failure.h"
#include "sched/order.h"
#include "sched/pace.h"
#include "sched/slots.h"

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
    chains_remove(chain);
    device_freed_room(dev);
}

void evg_chain_end(struct evgpu_chain *chain)
{
    end_chain(chain);
}

static inline void count_work(const struct step *step)
{
    struct evgpu_device_stats *stats = &step->dev->stats;
    const struct be_command *command = &step->task.command;

    if (command->kind == BE_LAUNCH) {
        stats->launches += step->kind == STEP_STREAM;
    } else if (step_is_copy(step)) {
        uint64_t *totals[] = {&stats->bytes_uploaded, &stats->bytes_downloaded,
                              &stats->bytes_copied};

        *totals[step->role] += command->where[0].size;
        stats->bytes_staged += step->staged ? command->where[0].size : 0;
    } else if (type_of(step)->count) {
        type_of(step)->count(step, stats);
    }
}

static ALWAYS_INLINE void retire(struct step *step)
{
    struct evgpu_chain *chain = chain_of(step);

    INVARIANT(chain->oldest == step && (step->state == STEP_HANDED || step->state == STEP_RUNNING));
    if (UNLIKELY(step->task.result))
        evg_note_failure(step);
    else
        count_work(step);
    step->state = STEP_RETIRED;
    chain->oldest = step->next;
    chain->dev->stats.steps_running--;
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

static void note_time(const struct step *step, const struct interval *ran)
{
    struct evgpu_chain *chain = chain_of(step);
    struct trace *trace = device_loop(step->dev)->trace;

    if (chain->extras && !step->staged)
        chain->extras->measured += ran->end - ran->start;
    if (trace)
        evg_trace_span(trace, step->stream->track, evg_step_name(step), chain_label(chain),
                       ran->start, ran->end);
}

/* Returns the units of work that it took. */
static inline int leave_stream(struct step *step)
{
    struct evgpu_stream *stream = step->stream;
    struct task *task = &step->task;
    int units = step_units(step);

    INVARIANT(task->point == stream->retired + 1);
    stream->retired++;
    stream->heavy -= !task->quick;
    stream->timed -= task->timed;
    for (uint8_t i = 0; i < task->wait_count; i++)
        stream_unref(point_data(stream->timeline, task->point)->waits[i].owner);
    if (UNLIKELY(step->dev->loss.seen)) {
        /* Nobody knows which of the steps in flight came to an end. */
        evg_step_taint(step);
        evg_task_fail(task, (struct be_result){EVGPU_ELOST, 0});
    } else if (UNLIKELY(task->timed) && !task->result) {
        note_time(step, &point_data(stream->timeline, task->point)->ran);
    }
    if (step_loads_stream(step))
        evg_load_remove(step);
    if (UNLIKELY(step->staged)) {
        evg_give_back_slots(step);
        units += step_ends_on_loop(step) ? (int)(task->command.where[0].size / SLOT_SIZE) : 0;
    }
    retire(step);
    return units;
}

/* That a step has ended shows that its chain's earlier steps have too, awaited or not. But a timed
 * step's interval is not known before its own stream is heard from, and on a lost device a step may
 * fail while those before it still run. */
/* NOLINTNEXTLINE(misc-no-recursion): never deeper than there are streams */
static bool retire_earlier_steps(const struct step *step, int *units)
{
    for (struct step *earlier; (earlier = chain_of(step)->oldest) != step;) {
        struct evgpu_stream *stream = earlier->stream;
        uint64_t point = earlier->task.point;

        if ((stream->timed || stream->dev->loss.seen) &&
            timeline_reached(stream->timeline) < point) {
            if (!stream->dev->loss.seen) /* else the sweep asks for it */
                timeline_request_completion(stream->timeline, point);
            return false;
        }
        if (!evg_retire_up_to(stream, point, units))
            return false;
    }
    return true;
}

/* Its submitter has read it, so the writes to come would each wait for the other core. */
static inline void prefetch_step(const struct step *step)
{
    const char *start = (const char *)step;

    prefetch_to_write(start);
    prefetch_to_write(start + 64);
    prefetch_to_write(start + 128);
    prefetch_to_write(start + sizeof *step + sizeof(struct be_launch) - 1);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
bool evg_retire_up_to(struct evgpu_stream *stream, uint64_t point, int *units)
{
    struct evgpu *gpu = stream->dev->gpu;
    uint64_t before = stream->retired, fetched = before;

    while (*units > 0 && stream->retired < point) {
        struct step *step = stream->steps[(stream->retired + 1) & stream->mask];

        while (fetched < min_u64(point, stream->retired + LOOK_AHEAD))
            prefetch_step(stream->steps[++fetched & stream->mask]);
        if (chain_of(step)->oldest != step && !retire_earlier_steps(step, units))
            break;
        *units -= leave_stream(step);
    }
    if (stream->retired != before) {
        stream->moved_at = gpu->loop.now;
        gpu->schedule.may_refill = true;
        timeline_retire(stream->timeline, stream->retired);
    }
    return stream->retired >= point;
}
