/* Gives a task to an asynchronous device: its waits, its body, and a marker after it. Every task
 * gets a marker, since a later chain may have to wait for exactly this one. Runs on the submitter.
 */
#include "exec/exec.h"

#include "base/clock.h"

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

    struct be_marker *marker = timeline_slot(wait->timeline, wait->point)->marker->handle;

    if (LIKELY(!backend->wait(timeline->stream, marker).status))
        return;
    /* The order has to hold even if the driver will not see to it. */
    for (uint64_t since = clock_now(); !engine_lost(engine);)
        if (!ask_again(engine, backend->query(marker), since))
            return;
}

static void run(struct timeline *timeline, struct task *task)
{
    struct engine *engine = timeline->engine;
    bool native = task->command.kind == BE_NATIVE;
    struct be_result result = task_run(task, native ? evg_task_begin_call(task) : task_admit(task));

    if (native && evg_task_end_call(task))
        evg_engine_nudge(engine);
    task_conclude(task, result);
}

static void drop(struct timeline *timeline, struct marker *marker)
{
    pthread_mutex_lock(&timeline->lock);
    evg_marker_unref(timeline, marker);
    pthread_mutex_unlock(&timeline->lock);
}

/* NULL if the driver refuses. */
static struct marker *mark(struct timeline *timeline, enum be_marker_kind kind)
{
    struct engine *engine = timeline->engine;
    struct marker *marker;

    if (engine_dead(engine) || evg_marker_take(timeline, kind, &marker).status)
        return NULL;
    if (LIKELY(!engine_note(engine, engine->dev->backend->mark(timeline->stream, marker->handle))
                    .status))
        return marker;
    drop(timeline, marker);
    return NULL;
}

/* With no marker, the only way to learn that a task has ended is to see its stream run dry.
 * The waiter must be idle too, or publishing would overtake the spans that it owes. */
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

    if (atomic_load(&watch->submitter->tail) != watch->submitter->head)
        return true;

    struct be_result result = engine->dev->backend->query(watch->marker);

    if (result.status < 0)
        evg_engine_lose(engine, result);
    watch->finished = !result.status;
    return result.status != BE_PENDING;
}

/* With nothing else to do or to wait for, a submitter that polls saves two wake-ups: the waiter's
 * and the driver's. */
static bool finishes_soon(struct submitter *submitter, struct marker *marker)
{
    struct watch watch = {submitter, marker->handle, false};

    if (marker->kind == BE_MARKER_SLEEP && !polling_mode(submitter->engine) &&
        !atomic_load(&submitter->engine->awaited) &&
        atomic_load(&submitter->tail) == submitter->head)
        evg_spin(&submitter->waiting, watch_is_over, &watch);
    return watch.finished;
}

/* The loop may free the task and the timeline as soon as this has unlocked. */
static void let_go(struct timeline *timeline, uint64_t point, struct marker *marker, bool finished)
{
    struct slot *slot = timeline_slot(timeline, point);

    pthread_mutex_lock(&timeline->lock);
    evg_marker_unref(timeline, slot->marker);
    slot->marker = marker;
    if (marker)
        marker->point = point;
    atomic_store(&timeline->issued, point);
    if (finished)
        evg_timeline_publish(timeline, point);
    if (!polling_mode(timeline->engine)) {
        timeline->given = point;
        if (!finished && marker && marker->kind != BE_MARKER_ORDER)
            evg_waiter_add(timeline->waiter, marker);
    }
    pthread_mutex_unlock(&timeline->lock);
}

static void enter(struct submitter *submitter)
{
    struct be_result result = be_enter(submitter->engine->dev, &submitter->visit);

    submitter->entered = true;
    if (result.status)
        evg_engine_lose(submitter->engine, result);
}

void evg_issue(struct submitter *submitter, struct task *task)
{
    struct engine *engine = submitter->engine;
    struct timeline *timeline = task->timeline;
    struct slot *slot = timeline_slot(timeline, task->point);
    struct marker *marker = NULL;

    if (UNLIKELY(!submitter->entered))
        enter(submitter);
    evg_polling_before(submitter, task);
    for (uint8_t i = 0; i < task->wait_count; i++)
        join(timeline, &slot->waits[i]);

    struct marker *start = task->timed ? mark(timeline, BE_MARKER_TIMED) : NULL;

    run(timeline, task);
    if (!task->timed)
        marker = mark(timeline, atomic_load(&task->report) ? BE_MARKER_SLEEP : BE_MARKER_ORDER);
    else if (start)
        marker = mark(timeline, BE_MARKER_TIMED);

    if (LIKELY(marker)) {
        marker->start = start;
    } else {
        slot->span.start = clock_now();
        drain(timeline, slot->span.start);
        slot->span.end = clock_now();
        drop(timeline, start);
    }

    bool reported = marker && marker->kind == BE_MARKER_SLEEP;

    if (reported)
        timeline->last_reported = task->point;
    let_go(timeline, task->point, marker,
           marker ? finishes_soon(submitter, marker) : !engine_lost(engine));
    if (engine_lost(engine))
        doorbell_ring(&engine->mailbox->bell);
    else
        evg_watchdog_arm(engine);
    evg_polling_after(submitter, reported);
}
