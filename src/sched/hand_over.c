/* Gives a step its point on a stream, with the waits that it needs there, and decides which points
 * are awaited. Each of those costs a GPU an event. They are:
 *
 *   - those that the loop or another stream is known to wait for, such as a chain's end;
 *   - the last that a stream has been given;
 *   - the one before a step that waits for another stream, or is not known to be quick;
 *   - one in each quarter of a full stream, so that it is refilled in time.
 *
 * So nobody has to ask for a point later, and none hides behind a slow kernel. */
#include "sched/hand_over.h"

/* Reading the clock twice would add a tenth or more to a step that is quicker than this, so only
 * one in SAMPLE_EVERY of those is sampled. */
#define WORTH_SAMPLING MICROSECOND
#define SAMPLE_EVERY 64

static void add_waits(struct step *step, const struct predecessors *predecessors)
{
    struct evgpu_stream *stream = step->stream;
    struct task *task = &step->task;
    struct wait *waits = point_data(stream->timeline, task->point)->waits;

    for (uint32_t i = 0; i < predecessors->count; i++) {
        struct evgpu_stream *other = predecessors->steps[i]->stream;
        uint64_t point = predecessors->steps[i]->task.point;
        bool counts = !chain_of(step)->own && !chain_of(predecessors->steps[i])->own;

        if (other == stream || stream->waited[other->index] >= point ||
            atomic_load(&other->timeline->finished) >= point) {
            step->dev->stats.waits_skipped += counts;
            continue;
        }
        step_await(predecessors->steps[i]);
        while (!step_at(other, point)->task.awaited &&
               !engine_marks_every_point(&step->dev->engine))
            point++;
        stream->waited[other->index] = point;
        if (other->head && other->head != stream->head)
            stream->tied_until = task->point;
        stream_ref(other);
        waits[task->wait_count] = (struct wait){other->timeline, point, other};
        task->wait_count = (task->wait_count + 1U) & 7;
        step->dev->stats.waits_issued += counts;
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
        stream->next_unflushed = gpu->schedule.unflushed;
        gpu->schedule.unflushed = stream;
    }
}

/* Whether to ask for a completion here, as is done after each quarter of a full stream. Otherwise
 * finished steps would still count as in flight, and the stream would not be refilled in time. Work
 * below the default priority gets only a quarter of the stream, so each of its steps asks. */
static bool ends_a_quarter(const struct step *step)
{
    const struct evgpu_stream *stream = step->stream;
    const struct device_streams *limits = &step->dev->streams;
    uint64_t steps = 4 * stream->unawaited;

    return steps >= limits->max_depth ||
           (steps >= limits->min_depth && 4 * stream->unawaited_time >= STREAM_TIME) ||
           chain_priority(chain_of(step)) < 0 || step->task.command.entries > MAX_COMMANDS / 4;
}

void evg_hand_over(struct step *step, struct evgpu_stream *stream,
                   const struct predecessors *predecessors)
{
    struct evgpu_device *dev = step->dev;
    struct task *task = &step->task;
    const struct extras *extras = chain_of(step)->extras;
    bool staged = step->begins_on_host || step->ends_on_host;
    bool timed = (dev->gpu->loop.trace || (extras && extras->measure && !staged)) &&
                 step->place == ON_STREAM;
    uint64_t expected = task_expected(task);

    INVARIANT(stream_load(stream) < dev->streams.max_depth && stream->dev == dev);
    occupy(dev->gpu, stream);
    step->stream = stream;
    step->after_uploads = step->role == ROLE_UPLOAD && !predecessors->beyond_uploads;
    task->point = stream->handed + 1;
    task->timed = timed;
    if (predecessors->count)
        add_waits(step, predecessors);
    task->sampled = timed || task->wait_count ||
                    (step->work && (expected >= WORTH_SAMPLING || task->point % SAMPLE_EVERY == 0));
    if (expected >= QUICK_TIME || task->wait_count)
        stream->slow = task->point;
    if (stream->unawaited && (stream->slow == task->point || timed))
        step_await(step_at(stream, stream->handed));
    stream->handed++;
    stream->unawaited++;
    stream->unawaited_time += expected;
    if (task->awaited || timed || step->ends_on_host || ends_a_quarter(step)) {
        task->awaited = true;
        stream->unawaited = stream->unawaited_time = 0;
    }
    stream->backlog += expected;
    stream->entries += entries_in_flight(step);
    timeline_put(stream->timeline, task);
}

void evg_flush(struct evgpu *gpu)
{
    for (struct evgpu_stream *stream; (stream = gpu->schedule.unflushed);) {
        gpu->schedule.unflushed = stream->next_unflushed;
        if (stream->unawaited)
            step_await(step_at(stream, stream->handed));
        stream->flushed = stream->handed;
        timeline_flush(stream->timeline, stream->flushed);
    }
}
