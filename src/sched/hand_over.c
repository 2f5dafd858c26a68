/* Gives a step its point on a stream, with the waits that it needs there. */
#include "sched/hand_over.h"

#include "sched/pace.h"

static void add_waits(struct step *step, const struct predecessors *predecessors)
{
    struct evgpu_stream *stream = step->stream;
    struct task *task = &step->task;
    struct wait *waits = point_data(stream->timeline, task->point)->waits;

    for (uint32_t i = 0; i < predecessors->count; i++) {
        struct evgpu_stream *other = predecessors->steps[i]->stream;
        uint64_t point = predecessors->steps[i]->task.point;

        /* A wait that is skipped rests on an earlier task's. */
        task->follows = other == stream && point + 1 == task->point && predecessors->count == 1 &&
                                !predecessors->merged
                            ? FOLLOWS_PREVIOUS
                            : FOLLOWS_ANY;
        if (other == stream || stream->waited[other->index] >= point ||
            atomic_load(&other->timeline->finished) >= point) {
            step->dev->stats.waits_skipped++;
            continue;
        }
        stream->waited[other->index] = point;
        if (other->head && other->head != stream->head)
            stream->tied_until = task->point;
        stream_ref(other);
        waits[task->wait_count++] = (struct wait){other->timeline, point, other};
        step->dev->stats.waits_issued++;
    }
}

static void occupy(struct evgpu *gpu, struct evgpu_stream *stream)
{
    if (UNLIKELY(!stream_load(stream))) {
        stream->moved_at = loop_now(&gpu->loop);
        if (list_empty(&stream->busy_link)) {
            list_append(&gpu->schedule.busy_streams, &stream->busy_link);
            stream_ref(stream);
        }
    }
    if (stream->flushed == stream->handed) {
        stream->next_unflushed = gpu->flushing.unflushed;
        gpu->flushing.unflushed = stream;
    }
}

/* A stream must be heard from, whatever its steps' chains are waiting for: steps that have ended
 * unheard may not fill even the share of it that background work has. That work refills the share
 * step by step. */
static bool is_checkpoint(const struct step *step)
{
    const struct evgpu_stream *stream = step->stream;

    return chain_priority(chain_of(step)) < 0 || stream->draining ||
           stream->handed - max_u64(stream->awaited, stream->retired) >= background_share(stream);
}

void evg_hand_over(struct step *step, struct evgpu_stream *stream,
                   const struct predecessors *predecessors)
{
    struct evgpu_device *dev = step->dev;
    struct task *task = &step->task;
    const struct extras *extras = chain_of(step)->extras;
    bool timed = (dev->gpu->loop.trace || (extras && extras->measure && !step->staged)) &&
                 step->kind == STEP_STREAM;
    bool quick = engine_finds_quick(&dev->engine, &task->command);

    INVARIANT(stream_load(stream) < dev->streams.depth && stream->dev == dev);
    occupy(dev->gpu, stream);
    step->stream = stream;
    task->timeline = stream->timeline;
    task->point = ++stream->handed;
    task->follows = FOLLOWS_NONE;
    task->timed = timed;
    task->quick = quick;
    task->gather = UNLIKELY(step->staged) && step->role == ROLE_UPLOAD;
    stream->steps[task->point & stream->mask] = step;
    stream->heavy += !quick;
    stream->timed += timed;
    if (step->role != ROLE_UPLOAD || first_mixed(predecessors))
        stream->mixed_until = task->point;
    if (predecessors->count)
        add_waits(step, predecessors);
    if (step_loads_stream(step))
        evg_load_add(step);
    if (atomic_load_explicit(&task->awaited, memory_order_relaxed) || timed ||
        step_ends_on_loop(step) || is_checkpoint(step)) {
        atomic_store_explicit(&task->awaited, true, memory_order_relaxed);
        stream->awaited = task->point;
    }
    ring_stage(stream->timeline->ring, task);
}

void evg_flush(struct evgpu *gpu, bool more_to_come)
{
    struct flushing *flushing = &gpu->flushing;

    for (struct evgpu_stream *stream = flushing->unflushed; stream;
         stream = stream->next_unflushed) {
        bool must_wake = !more_to_come || stream->heavy || stream == stream->dev->streams.urgent;

        stream->flushed = stream->handed;
        flushing->owes_wakes |= !submitter_flush(stream->timeline->submitter, must_wake);
    }
    flushing->unflushed = NULL;
    if (!flushing->owes_wakes)
        return;
    if (more_to_come) {
        loop_wake(&gpu->loop);
        return;
    }
    flushing->owes_wakes = false;
    LIST_EACH (link, &gpu->schedule.busy_streams) {
        submitter_flush(CONTAINER_OF(link, struct evgpu_stream, busy_link)->timeline->submitter,
                        true);
    }
}

void evg_flush_submitted(struct evgpu *gpu)
{
    struct flushing *flushing = &gpu->flushing;

    evg_flush(gpu, flushing->submitted || flushing->in_bursts);
    flushing->in_bursts = flushing->submitted;
    flushing->submitted = true;
}
