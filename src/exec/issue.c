/* Gives a task to an asynchronous device: its waits, its body, and a marker after it. Every task
 * gets a marker, since a later chain may have to wait for exactly this one. Runs on the port. */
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

static void join(struct lane *lane, const struct wait *wait)
{
    struct engine *engine = lane->engine;
    const struct backend *backend = engine->dev->backend;

    if (atomic_load(&wait->lane->finished) >= wait->point || engine_lost(engine))
        return;

    struct be_marker *marker = lane_slot(wait->lane, wait->point)->marker->handle;

    if (LIKELY(!backend->wait(lane->stream, marker).status))
        return;
    /* The order has to hold even if the driver will not see to it. */
    for (uint64_t since = clock_now(); !engine_lost(engine);)
        if (!ask_again(engine, backend->query(marker), since))
            return;
}

static void run(struct lane *lane, struct task *task)
{
    struct engine *engine = lane->engine;
    bool native = task->op.kind == BE_NATIVE;
    struct be_result result = task_run(task, native ? evg_task_begin_call(task) : task_admit(task));

    if (native && evg_task_end_call(task))
        evg_engine_nudge(engine);
    task_conclude(task, result);
}

static void drop(struct lane *lane, struct marker *marker)
{
    pthread_mutex_lock(&lane->lock);
    evg_marker_unref(lane, marker);
    pthread_mutex_unlock(&lane->lock);
}

/* NULL if the driver refuses. */
static struct marker *mark(struct lane *lane, enum be_marker_kind kind)
{
    struct engine *engine = lane->engine;
    struct marker *marker;

    if (engine_dead(engine) || evg_marker_take(lane, kind, &marker).status)
        return NULL;
    if (LIKELY(
            !engine_note(engine, engine->dev->backend->mark(lane->stream, marker->handle)).status))
        return marker;
    drop(lane, marker);
    return NULL;
}

/* With no marker, the only way to learn that a task has ended is to see its stream run dry.
 * The waiter must be idle too, or publishing would overtake the spans that it owes. */
static void drain(struct lane *lane, uint64_t since)
{
    struct engine *engine = lane->engine;

    while (!engine_dead(engine)) {
        pthread_mutex_lock(&lane->lock);
        bool waiter_busy = lane->waiter->first && !engine_lost(engine);
        pthread_mutex_unlock(&lane->lock);
        struct be_result result = engine->dev->backend->stream_query(lane->stream);

        if (!result.status && waiter_busy)
            result.status = BE_PENDING;
        if (!ask_again(engine, result, since))
            return;
    }
}

struct watch {
    struct port *port;
    struct be_marker *marker;
    bool finished;
};

static bool watch_is_over(void *arg)
{
    struct watch *watch = arg;
    struct engine *engine = watch->port->engine;

    if (atomic_load(&watch->port->tail) != watch->port->head)
        return true;

    struct be_result result = engine->dev->backend->query(watch->marker);

    if (result.status < 0)
        evg_engine_lose(engine, result);
    watch->finished = !result.status;
    return result.status != BE_PENDING;
}

/* With nothing else to do or to wait for, a port that polls saves two wake-ups: the waiter's and
 * the driver's. */
static bool finishes_soon(struct port *port, struct marker *marker)
{
    struct watch watch = {port, marker->handle, false};

    if (marker->kind == BE_MARKER_SLEEP && !storm_rages(port->engine) &&
        !atomic_load(&port->engine->awaited) && atomic_load(&port->tail) == port->head)
        evg_spin(&port->waiting, watch_is_over, &watch);
    return watch.finished;
}

/* The loop may free the task and the lane as soon as this has unlocked. */
static void let_go(struct lane *lane, uint64_t point, struct marker *marker, bool finished)
{
    struct slot *slot = lane_slot(lane, point);

    pthread_mutex_lock(&lane->lock);
    evg_marker_unref(lane, slot->marker);
    slot->marker = marker;
    if (marker)
        marker->point = point;
    atomic_store(&lane->issued, point);
    if (finished)
        evg_lane_publish(lane, point);
    if (!storm_rages(lane->engine)) {
        lane->given = point;
        if (!finished && marker && marker->kind != BE_MARKER_ORDER)
            evg_waiter_add(lane->waiter, marker);
    }
    pthread_mutex_unlock(&lane->lock);
}

static void enter(struct port *port)
{
    struct be_result result = be_enter(port->engine->dev, &port->visit);

    port->entered = true;
    if (result.status)
        evg_engine_lose(port->engine, result);
}

void evg_issue(struct port *port, struct task *task)
{
    struct engine *engine = port->engine;
    struct lane *lane = task->lane;
    struct slot *slot = lane_slot(lane, task->point);
    struct marker *marker = NULL;

    if (UNLIKELY(!port->entered))
        enter(port);
    evg_storm_before(port, task);
    for (uint8_t i = 0; i < task->wait_count; i++)
        join(lane, &slot->waits[i]);

    struct marker *start = task->timed ? mark(lane, BE_MARKER_TIMED) : NULL;

    run(lane, task);
    if (!task->timed)
        marker = mark(lane, atomic_load(&task->report) ? BE_MARKER_SLEEP : BE_MARKER_ORDER);
    else if (start)
        marker = mark(lane, BE_MARKER_TIMED);

    if (LIKELY(marker)) {
        marker->start = start;
    } else {
        slot->span.start = clock_now();
        drain(lane, slot->span.start);
        slot->span.end = clock_now();
        drop(lane, start);
    }

    bool reported = marker && marker->kind == BE_MARKER_SLEEP;

    if (reported)
        lane->last_reported = task->point;
    let_go(lane, task->point, marker, marker ? finishes_soon(port, marker) : !engine_lost(engine));
    if (engine_lost(engine))
        doorbell_ring(&engine->mailbox->bell);
    else
        evg_watchdog_arm(engine);
    evg_storm_after(port, reported);
}
