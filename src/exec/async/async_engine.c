/* An asynchronous device has one submitter for all its timelines, a waiter for each, and a
 * watchdog. This file starts and stops them, and is the submitter's main loop.
 *
 * A flush sends a timeline to the submitter, which keeps it until it has issued all its tasks.
 * Timelines take short turns, the urgent one first, so a long chain delays no other stream.
 *
 * A function of the caller's may take long. So a timeline whose next task calls one moves to a
 * second submitter, the library thread. That thread also issues the tasks after the function, and
 * then sends the timeline back unless its next task calls a function too. */
#include "exec/async/async_engine.h"

#include "exec/async/feed.h"
#include "exec/async/foreign.h"
#include "exec/async/watchdog.h"
#include "exec/submitter.h"

#include <errno.h>
#include <stdlib.h>

#define TURN_TASKS 16

static void send_to(struct submitter *submitter, struct timeline *timeline)
{
    timeline->next_arrival = atomic_load(&submitter->arrivals);
    while (!atomic_compare_exchange_weak(&submitter->arrivals, &timeline->next_arrival, timeline))
        continue;
    eventcount_wake(&submitter->wake);
}

static void flush(struct timeline *timeline)
{
    if (!atomic_fetch_add(&timeline->flushes, 1))
        send_to(timeline->submitter, timeline);
}

/* ---- On a submitter ---- */

struct server {
    struct submitter *submitter;
    struct list timelines;
    bool calls; /* it is the library thread */
};

/* The timeline's next task, or NULL if none can be issued now. */
static struct task *next_task(const struct timeline *timeline, uint64_t flushed)
{
    uint64_t point = atomic_load_explicit(&timeline->issued, memory_order_relaxed) + 1;

    return point <= flushed && evg_can_issue(timeline, task_at(timeline, point))
               ? task_at(timeline, point)
               : NULL;
}

static bool has_work(void *arg)
{
    const struct server *server = arg;

    LIST_EACH (link, &server->timelines) {
        const struct timeline *timeline = CONTAINER_OF(link, struct timeline, link);

        if (next_task(timeline, atomic_load(&timeline->flushed)))
            return true;
    }
    return atomic_load(&server->submitter->arrivals);
}

static void line_up(struct list *timelines, struct timeline *timeline)
{
    list_append(timeline->urgent ? timelines->next : timelines, &timeline->link);
}

static void take_arrivals(struct server *server)
{
    for (struct timeline *timeline = atomic_exchange(&server->submitter->arrivals, NULL); timeline;
         timeline = timeline->next_arrival)
        line_up(&server->timelines, timeline);
}

/* Issues up to TURN_TASKS of the timeline's tasks. Returns false if the next one cannot be issued
 * yet. Once the timeline has left the list, another thread may free it. */
static bool take_turn(struct server *server, struct timeline *timeline)
{
    struct engine *engine = timeline->engine;
    unsigned flushes = atomic_load(&timeline->flushes);
    uint64_t flushed = atomic_load(&timeline->flushed);
    struct task *task = next_task(timeline, flushed);

    if (!task && atomic_load_explicit(&timeline->issued, memory_order_relaxed) < flushed)
        return false;
    for (int i = 0; task && i < TURN_TASKS && (!task->command.calls || (server->calls && !i));
         i++) {
        evg_issue(timeline, task);
        task = next_task(timeline, flushed);
    }
    /* The main submitter may be asleep, waiting for a marker that this thread has just recorded. It
     * stores held_up and then loads marked; this thread stores marked and then loads held_up. */
    if (server->calls && atomic_load(&engine->submitter->held_up))
        eventcount_wake(&engine->submitter->wake);
    list_remove(&timeline->link);
    if (atomic_load_explicit(&timeline->issued, memory_order_relaxed) == flushed &&
        atomic_fetch_sub(&timeline->flushes, flushes) == flushes)
        return true;

    struct submitter *next = task && task->command.calls ? engine->library : engine->submitter;

    if (next == server->submitter)
        line_up(&server->timelines, timeline);
    else
        send_to(next, timeline);
    return true;
}

static bool serve_one(struct server *server)
{
    LIST_EACH (link, &server->timelines) {
        if (take_turn(server, CONTAINER_OF(link, struct timeline, link)))
            return true;
    }
    return false;
}

static void serve(struct submitter *submitter, bool calls)
{
    struct engine *engine = submitter->engine;
    struct server server = {.submitter = submitter, .calls = calls};
    struct be_visit visit;
    bool entered = false;

    list_init(&server.timelines);
    while (!atomic_load(&submitter->stopping)) {
        if (atomic_load(&submitter->arrivals))
            take_arrivals(&server);
        if (UNLIKELY(!entered) && !list_empty(&server.timelines)) {
            struct be_result result = be_enter(engine->dev, &visit);

            entered = true;
            if (result.status)
                evg_engine_lose(engine, result);
        }
        if (serve_one(&server))
            continue;
        atomic_store(&submitter->held_up, !list_empty(&server.timelines));
        evg_submitter_idle(submitter, has_work, &server);
    }
    if (entered)
        be_leave(engine->dev, &visit);
}

static void *serve_tasks(void *engine)
{
    serve(((struct engine *)engine)->submitter, false);
    return NULL;
}

static void *serve_calls(void *engine)
{
    serve(((struct engine *)engine)->library, true);
    return NULL;
}

/* ---- Starting and stopping ---- */

static int start(struct engine *engine)
{
    int error = evg_watchdog_start(engine);

    if (!error)
        error = evg_submitter_new(engine, "evgpu-submit", serve_tasks, engine, &engine->submitter);
    if (error)
        evg_watchdog_stop(engine);
    return error;
}

static int expect_calls(struct engine *engine)
{
    return engine->library
               ? 0
               : evg_submitter_new(engine, "evgpu-library", serve_calls, engine, &engine->library);
}

/* Either thread may still be about to wake the other, for a timeline that has long been served. So
 * both end before either is freed. */
static void stop(struct engine *engine)
{
    if (engine->library)
        evg_submitter_stop(engine->library);
    evg_submitter_stop(engine->submitter);
    free(engine->library);
    free(engine->submitter);
    evg_lookouts_free(engine);
    evg_watchdog_stop(engine);
}

static int start_timeline(struct timeline *timeline)
{
    timeline->submitter = timeline->engine->submitter;
    timeline->waiter = evg_waiter_new(timeline->engine, timeline);
    return timeline->waiter ? 0 : ENOMEM;
}

static void stop_timeline(struct timeline *timeline)
{
    for (uint64_t since = clock_now(); atomic_load(&timeline->flushes);)
        clock_sleep(clock_backoff(clock_now() - since));
    evg_waiter_free(timeline->waiter);
}

const struct engine_type evg_async_engine = {
    .start = start,
    .stop = stop,
    .start_timeline = start_timeline,
    .stop_timeline = stop_timeline,
    .flush = flush,
    .probe_when_idle = evg_watchdog_probe_when_idle,
    .expect_calls = expect_calls,
};
