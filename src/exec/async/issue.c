/* Gives a task to an asynchronous device: its waits, its body, and a marker after it. Every task
 * gets a marker, since a later chain may have to wait for exactly this one. Runs on the submitter.
 */
#include "exec/async/issue.h"

#include "exec/async/waiter.h"
#include "exec/async/watchdog.h"
#include "exec/command.h"

#include <string.h>

/* If result is BE_PENDING, pauses and returns true. A failure loses the device. */
static bool ask_again(struct engine *engine, struct be_result result, uint64_t since)
{
    if (result.status < 0)
        evg_engine_lose(engine, result);
    if (result.status != BE_PENDING)
        return false;
    clock_sleep(clock_backoff(clock_now() - since));
    return true;
}

static void join(struct timeline *timeline, const struct wait *wait)
{
    struct engine *engine = timeline->engine;
    const struct backend *backend = engine->dev->backend;

    if (atomic_load(&wait->timeline->finished) >= wait->point || engine_lost(engine))
        return;

    struct be_marker *marker = point_data(wait->timeline, wait->point)->marker->handle;

    if (LIKELY(!backend->wait(timeline->stream, marker).status))
        return;
    /* The order has to hold even if the driver will not see to it. */
    for (uint64_t since = clock_now(); !engine_lost(engine);)
        if (!ask_again(engine, backend->query(marker), since))
            return;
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
    bool native = task->command.kind == BE_NATIVE;
    struct be_result result = native ? evg_task_begin_call(task) : task_admit(task);

    if (task->gather && !result.status)
        gather(&task->command);
    result = task_run(task, timeline->stream, result);
    if (native && evg_task_end_call(task))
        evg_engine_nudge(timeline->engine);
    task_conclude(task, result);
}

/* With no marker, the only way to learn that a task has ended is to see its stream run dry.
 * The waiter must be idle too, or publishing would overtake the tasks that it has yet to time. */
static void drain(struct timeline *timeline, uint64_t since)
{
    struct engine *engine = timeline->engine;

    while (!engine_dead(engine)) {
        pthread_mutex_lock(&timeline->lock);
        bool waiter_busy = timeline->waiter->first && !engine_lost(engine);
        pthread_mutex_unlock(&timeline->lock);
        struct be_result result = engine->dev->backend->stream_query(timeline->stream);

        if (!result.status && waiter_busy)
            result.status = BE_PENDING;
        if (!ask_again(engine, result, since))
            return;
    }
}

struct watch {
    struct submitter *submitter;
    struct be_marker *marker;
    bool finished;
};

static bool watch_is_over(void *arg)
{
    struct watch *watch = arg;
    struct engine *engine = watch->submitter->engine;

    if (submitter_has_news(watch->submitter))
        return true;

    struct be_result result = engine->dev->backend->query(watch->marker);

    if (result.status < 0)
        evg_engine_lose(engine, result);
    watch->finished = !result.status;
    return result.status != BE_PENDING;
}

/* Whether it is sure to outlast a spin. */
static bool is_long(const struct be_command *command)
{
    bool is_copy = command->kind == BE_COPY || command->kind == BE_SPANS;

    return command->kind == BE_GRAPH || (is_copy && command->where[0].size > MIN_PIECE);
}

/* With nothing else to do or to wait for, a submitter that polls saves two wake-ups: the waiter's
 * and the driver's. */
static bool finishes_soon(struct submitter *submitter, struct marker *marker)
{
    struct watch watch = {submitter, marker->handle, false};

    if (marker->kind == BE_MARKER_SLEEP && !in_polling_mode(submitter->engine) &&
        !atomic_load(&submitter->engine->sleeping_markers) && !submitter_has_news(submitter))
        evg_spin(&submitter->waiting, watch_is_over, &watch);
    return watch.finished;
}

/* The loop may free the task and the timeline as soon as this has unlocked. */
static void let_go(struct timeline *timeline, uint64_t point, struct marker *marker, bool finished)
{
    struct point_data *data = point_data(timeline, point);

    pthread_mutex_lock(&timeline->lock);
    evg_marker_unref(timeline, data->marker);
    data->marker = marker;
    if (marker)
        marker->point = point;
    atomic_store(&timeline->issued, point);
    if (finished)
        timeline_publish(timeline, point);
    if (!in_polling_mode(timeline->engine)) {
        timeline->given = point;
        if (!finished && marker && marker->kind != BE_MARKER_ORDER)
            evg_waiter_add(timeline->waiter, marker);
    }
    pthread_mutex_unlock(&timeline->lock);
}

/* Returns the task's marker. If the driver refuses one, it returns NULL once the task has ended. */
static struct marker *feed(struct timeline *timeline, struct task *task)
{
    struct point_data *data = point_data(timeline, task->point);
    struct marker *start = NULL, *marker = NULL;

    for (uint8_t i = 0; i < task->wait_count; i++)
        join(timeline, &data->waits[i]);
    if (task->timed) {
        data->ran.start = clock_now();
        start = evg_mark(timeline, BE_MARKER_TIMED);
    }
    run(timeline, task);
    if (!task->timed)
        marker =
            evg_mark(timeline, atomic_load(&task->awaited) ? BE_MARKER_SLEEP : BE_MARKER_ORDER);
    else if (start)
        marker = evg_mark(timeline, BE_MARKER_TIMED);

    if (LIKELY(marker)) {
        marker->start = start;
    } else {
        data->ran.start = clock_now();
        drain(timeline, data->ran.start);
        data->ran.end = clock_now();
        evg_marker_drop(timeline, start);
    }
    return marker;
}

bool evg_issue(struct submitter *submitter, struct task *task)
{
    struct engine *engine = submitter->engine;
    struct timeline *timeline = task->timeline;

    pthread_mutex_lock(&timeline->feeding);
    struct marker *marker = feed(timeline, task);
    pthread_mutex_unlock(&timeline->feeding);
    bool awaited = marker && marker->kind == BE_MARKER_SLEEP;

    if (awaited)
        timeline->last_awaited = task->point;
    let_go(timeline, task->point, marker,
           marker ? !is_long(&task->command) && finishes_soon(submitter, marker)
                  : !engine_lost(engine));
    if (engine_lost(engine))
        doorbell_ring(&engine->mailbox->bell);
    else
        evg_watchdog_arm(engine);
    return awaited;
}
