/* Queues waits, commands and markers on a stream. A task gets a marker only if its point is
 * awaited; a wait for any other point uses the next marker after it. */
#include "exec/async/feed.h"

#include "exec/command.h"

#include <string.h>

bool evg_can_issue(const struct timeline *timeline, const struct task *task)
{
    const struct wait *waits = point_data(timeline, task->point)->waits;

    if (UNLIKELY(waiter_is_full(timeline->waiter)) && !engine_dead(timeline->engine))
        return false;
    for (uint32_t i = 0; i < task->wait_count; i++)
        if (atomic_load(&waits[i].timeline->marked) < waits[i].point)
            return false;
    return true;
}

static void join(struct timeline *timeline, const struct wait *wait)
{
    struct engine *engine = timeline->engine;
    struct waiter *other = wait->timeline->waiter;
    struct marker *marker = engine_lost(engine) ? NULL : evg_marker_hold(other, wait->point);

    if (!marker)
        return;
    /* If the driver refuses the wait, this thread polls the marker instead, to keep the order. */
    if (UNLIKELY(engine->dev->backend->wait(timeline->stream, marker->handle).status))
        for (uint64_t since = clock_now();
             evg_marker_query(other, marker).status == BE_PENDING && !engine_lost(engine);)
            clock_sleep(clock_backoff(clock_now() - since));
    evg_marker_drop(other, marker);
}

static void gather(const struct be_command *upload)
{
    const struct be_arg *source = &upload->where[2];

    if (source->slab->segments)
        evg_segments_read(source->slab->segments, source->offset, upload->args[1], source->size);
    else
        memcpy(upload->args[1], upload->args[2], source->size);
}

static void run(struct timeline *timeline, struct task *task)
{
    if (UNLIKELY(task->command.calls)) {
        task_conclude(task, evg_task_call(timeline, task));
        return;
    }

    struct be_result admitted = task_admit(task);

    if (task->gather && !admitted.status)
        gather(&task->command);
    task_conclude(task, task_run(timeline, task, admitted));
}

/* With no marker, the only way to learn that work has ended is to poll its stream until that is
 * empty. The waiter must have no markers left either, so that points are published in order. */
static void drain(struct timeline *timeline)
{
    struct engine *engine = timeline->engine;

    for (uint64_t since = clock_now(); !engine_dead(engine);) {
        struct be_result result = engine->dev->backend->stream_query(timeline->stream);

        if (result.status < 0)
            evg_engine_lose(engine, result);
        if (result.status != BE_PENDING && evg_waiter_is_idle(timeline->waiter))
            return;
        clock_sleep(clock_backoff(clock_now() - since));
    }
}

/* NULL if the work is not to be timed, or the driver refuses. */
static struct marker *mark_start(struct timeline *timeline, bool timed)
{
    struct marker *start = NULL;

    if (timed)
        evg_mark(timeline->waiter, timeline->stream, BE_MARKER_START, &start);
    return start;
}

/* Records the marker that ends some work, and gives it start. If the driver refuses, this waits for
 * the stream's work to end and returns NULL. */
static struct marker *mark_end(struct timeline *timeline, struct marker *start)
{
    struct marker *marker;

    if (LIKELY(!evg_mark(timeline->waiter, timeline->stream,
                         start ? BE_MARKER_TIMED : BE_MARKER_PLAIN, &marker)
                    .status)) {
        marker->start = start;
        return marker;
    }
    drain(timeline);
    evg_marker_drop(timeline->waiter, start);
    return NULL;
}

/* Has the waiter publish the points up to point when marker completes. With no marker their work
 * has ended already, so they are published here. */
static void cover(struct timeline *timeline, uint64_t point, struct marker *marker)
{
    uint64_t first = atomic_load_explicit(&timeline->marked, memory_order_relaxed) + 1;

    if (LIKELY(marker)) {
        marker->first_point = first;
        marker->point = point;
        marker->queued_at = timeline->unmarked_since;
        marker->expected = timeline->unmarked_time;
        evg_waiter_add(timeline->waiter, marker, NULL);
    } else if (!engine_dead(timeline->engine)) {
        evg_note_ran(timeline, first, point,
                     (struct interval){timeline->unmarked_since, clock_now()},
                     timeline->unmarked_time);
        atomic_store(&timeline->finished, point);
        doorbell_ring(&timeline->engine->mailbox->bell);
    }
    timeline->unmarked_time = 0;
    atomic_store(&timeline->marked, point);
}

void evg_issue(struct timeline *timeline, struct task *task)
{
    struct engine *engine = timeline->engine;
    uint64_t point = task->point;
    bool needs_marker = task->awaited || engine->dev->marks_every_command;

    pthread_mutex_lock(&timeline->feeding);
    for (uint32_t i = 0; i < task->wait_count; i++)
        join(timeline, &point_data(timeline, point)->waits[i]);

    struct marker *start = mark_start(timeline, task->timed);

    if (!timeline->unmarked_time)
        timeline->unmarked_since = clock_now();
    timeline->unmarked_time += task_expected(task);
    run(timeline, task);
    if (needs_marker)
        cover(timeline, point, mark_end(timeline, start));
    pthread_mutex_unlock(&timeline->feeding);
    atomic_store(&timeline->issued, point);
    if (engine_lost(engine))
        doorbell_ring(&engine->mailbox->bell);
}

enum interjected evg_interject(struct timeline *timeline, struct interjection *work,
                               struct listener *listener)
{
    if (pthread_mutex_trylock(&timeline->feeding) != 0)
        return STREAM_TAKEN;

    struct marker *start = mark_start(timeline, work->timed);
    uint64_t queued_at = clock_now();

    work->result =
        evg_commands_run(timeline->engine, timeline->stream, work->commands, work->count);

    struct marker *marker = mark_end(timeline, start);

    if (marker) {
        marker->queued_at = queued_at;
        marker->expected = PIECE_TIME;
        evg_waiter_add(timeline->waiter, marker, listener);
    } else {
        listener->heard = (struct heard){.ran = {queued_at, clock_now()}, .alone = true};
    }
    pthread_mutex_unlock(&timeline->feeding);
    return marker ? LISTENER_ADDED : ALREADY_ENDED;
}
