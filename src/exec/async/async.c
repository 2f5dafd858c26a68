/* An asynchronous device has one submitter for all its timelines, a waiter for each, and a
 * watchdog. This file starts and stops them, and is the submitter's main loop. */
#include "exec/async/async.h"

#include "exec/async/issue.h"
#include "exec/async/polling.h"
#include "exec/async/waiter.h"
#include "exec/async/watchdog.h"

/* NULL if there is none. The urgent ring's tail is loaded after the other's, so that it includes
 * whatever that ring's tasks wait for. */
static struct task *next_task(struct submitter *submitter)
{
    uint64_t ordinary = atomic_load(&submitter->ordinary.tail);
    uint64_t urgent = atomic_load(&submitter->urgent.tail);

    if (urgent != submitter->urgent.head)
        return ring_take(&submitter->urgent, urgent);
    return ordinary != submitter->ordinary.head ? ring_take(&submitter->ordinary, ordinary) : NULL;
}

static void *serve(void *arg)
{
    struct submitter *submitter = arg;
    struct engine *engine = submitter->engine;
    struct polling polling = {.submitter = submitter};
    struct be_visit visit;
    bool entered = false;

    while (!atomic_load(&submitter->stopping)) {
        struct task *task = next_task(submitter);

        if (task && UNLIKELY(!entered)) {
            struct be_result result = be_enter(engine->dev, &visit);

            entered = true;
            if (result.status)
                evg_engine_lose(engine, result);
        }
        if (task) {
            evg_polling_before(&polling, task);
            evg_polling_after(&polling, evg_issue(submitter, task));
        } else if (in_polling_mode(engine)) {
            evg_polling_idle(&polling);
        } else if (!evg_submitter_spin(submitter)) {
            evg_submitter_sleep(submitter, 0);
        }
    }
    evg_polling_end(&polling);
    if (entered)
        be_leave(engine->dev, &visit);
    return NULL;
}

static int start(struct engine *engine)
{
    int error = evg_watchdog_start(engine);

    if (!error)
        error = evg_submitter_new(engine, (uint64_t)MAX_TIMELINES * engine->depth, engine->depth,
                                  serve, &engine->submitter);
    if (error)
        evg_watchdog_stop(engine);
    return error;
}

static void stop(struct engine *engine)
{
    evg_submitter_free(engine->submitter);
    evg_watchdog_stop(engine);
}

static int start_timeline(struct timeline *timeline, bool urgent)
{
    struct submitter *submitter = timeline->engine->submitter;

    timeline->submitter = submitter;
    timeline->ring = urgent ? &submitter->urgent : &submitter->ordinary;

    int error = evg_waiter_start(timeline);

    if (!error)
        evg_watchdog_add(timeline);
    return error;
}

static void stop_timeline(struct timeline *timeline)
{
    struct be_device *dev = timeline->engine->dev;
    struct be_visit visit;

    evg_watchdog_remove(timeline);
    evg_waiter_stop(timeline);
    be_enter(dev, &visit);
    evg_markers_free(timeline);
    be_leave(dev, &visit);
}

const struct engine_type evg_async_engine = {
    .start = start,
    .stop = stop,
    .start_timeline = start_timeline,
    .stop_timeline = stop_timeline,
    .request_completion = evg_watchdog_request,
    .probe_when_idle = evg_watchdog_probe_when_idle,
    .busy = evg_watchdog_sees_work,
};
