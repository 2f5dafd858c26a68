/* An asynchronous device has one submitter for all its timelines, a waiter for each, and a
 * watchdog. This file starts and stops them, and is the submitter's main loop.
 *
 * A flush brings a timeline to the submitter, which keeps it until it has issued all its tasks.
 * Timelines take short turns, the urgent one first, so a long chain delays no other stream. */
#include "exec/async/async.h"

#include "exec/async/feed.h"
#include "exec/async/foreign.h"
#include "exec/async/watchdog.h"
#include "exec/submitter.h"

#include <errno.h>

#define TURN_TASKS 16

static void flush(struct timeline *timeline)
{
    struct submitter *submitter = timeline->submitter;

    if (atomic_fetch_add(&timeline->flushes, 1))
        return;
    timeline->next_arrival = atomic_load(&submitter->arrivals);
    while (!atomic_compare_exchange_weak(&submitter->arrivals, &timeline->next_arrival, timeline))
        continue;
    eventcount_wake(&submitter->wake);
}

/* ---- On the submitter ---- */

static bool has_arrivals(void *submitter)
{
    return atomic_load(&((struct submitter *)submitter)->arrivals);
}

static void line_up(struct list *timelines, struct timeline *timeline)
{
    list_append(timeline->urgent ? timelines->next : timelines, &timeline->link);
}

static void take_arrivals(struct submitter *submitter, struct list *timelines)
{
    for (struct timeline *timeline = atomic_exchange(&submitter->arrivals, NULL); timeline;
         timeline = timeline->next_arrival)
        line_up(timelines, timeline);
}

/* False if its next task waits for a point that another timeline has yet to mark. Once the
 * timeline has left the list, it may be freed. */
static bool take_turn(struct list *timelines, struct timeline *timeline)
{
    unsigned flushes = atomic_load(&timeline->flushes);
    uint64_t flushed = atomic_load(&timeline->flushed);
    uint64_t first = atomic_load_explicit(&timeline->issued, memory_order_relaxed) + 1;
    uint64_t point = first;

    for (; point <= flushed && point < first + TURN_TASKS &&
           evg_can_issue(timeline, task_at(timeline, point));
         point++)
        evg_issue(timeline, task_at(timeline, point));
    if (point == first && point <= flushed)
        return false;
    list_remove(&timeline->link);
    if (point <= flushed || atomic_fetch_sub(&timeline->flushes, flushes) != flushes)
        line_up(timelines, timeline);
    return true;
}

static bool serve_one(struct list *timelines)
{
    LIST_EACH (link, timelines) {
        if (take_turn(timelines, CONTAINER_OF(link, struct timeline, link)))
            return true;
    }
    return false;
}

static void *serve(void *arg)
{
    struct engine *engine = arg;
    struct submitter *submitter = engine->submitter;
    struct list timelines;
    struct be_visit visit;
    bool entered = false;

    list_init(&timelines);
    while (!atomic_load(&submitter->stopping)) {
        if (has_arrivals(submitter))
            take_arrivals(submitter, &timelines);
        if (UNLIKELY(!entered) && !list_empty(&timelines)) {
            struct be_result result = be_enter(engine->dev, &visit);

            entered = true;
            if (result.status)
                evg_engine_lose(engine, result);
        }
        if (!serve_one(&timelines))
            evg_submitter_idle(submitter, has_arrivals, submitter);
    }
    if (entered)
        be_leave(engine->dev, &visit);
    return NULL;
}

/* ---- Starting and stopping ---- */

static int start(struct engine *engine)
{
    int error = evg_watchdog_start(engine);

    if (!error)
        error = evg_submitter_new(engine, serve, engine, &engine->submitter);
    if (error)
        evg_watchdog_stop(engine);
    return error;
}

static void stop(struct engine *engine)
{
    evg_submitter_free(engine->submitter);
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
};
