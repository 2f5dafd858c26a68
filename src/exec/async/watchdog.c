/* Nothing promises that a fault wakes a thread which sleeps in the driver, but any query reports
 * it. So the watchdog now and then queries each waiter's oldest marker, and probes an idle device
 * that has an evgpu_device_on_lost() callback. It only finds faults, and publishes no
 * completion. */
#include "exec/async/watchdog.h"

#include "exec/async/marker.h"

static void query_waiters(struct watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    LIST_EACH (link, &watchdog->waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        struct marker *oldest = evg_marker_hold(waiter, 0);

        if (oldest)
            evg_marker_query(waiter, oldest);
        evg_marker_drop(waiter, oldest);
    }
    pthread_mutex_unlock(&watchdog->lock);
}

static void do_round(struct job *job)
{
    struct engine *engine = CONTAINER_OF(job, struct engine, watchdog.round);
    struct watchdog *watchdog = &engine->watchdog;
    struct be_visit visit;

    atomic_store(&watchdog->armed, false);
    if (!atomic_load(&engine->busy_waiters) || engine_dead(engine) ||
        atomic_load(&watchdog->stopping))
        return;
    if (evg_enter_to_query(engine, &visit, &watchdog->failed_entries))
        query_waiters(watchdog);
    be_leave(engine->dev, &visit);
    engine_arm_watchdog(engine);
}

static void do_probe(struct job *job)
{
    struct engine *engine = CONTAINER_OF(job, struct engine, watchdog.probe);
    struct be_visit visit;

    if (!atomic_load(&engine->watchdog.probing) || engine_lost(engine))
        return;
    if (!engine_note(engine, be_enter(engine->dev, &visit)).status)
        engine_note(engine, engine->dev->backend->probe(engine->dev));
    be_leave(engine->dev, &visit);
    evg_workers_post(&engine->watchdog.thread, job, clock_now() + IDLE_PROBE);
}

void evg_watchdog_probe_when_idle(struct engine *engine, bool wanted)
{
    struct watchdog *watchdog = &engine->watchdog;

    atomic_store(&watchdog->probing, wanted);
    if (wanted && engine->dev->backend->probe)
        evg_workers_post(&watchdog->thread, &watchdog->probe, clock_now() + IDLE_PROBE);
}

int evg_watchdog_start(struct engine *engine)
{
    engine->watchdog.round.run = do_round;
    engine->watchdog.probe.run = do_probe;
    list_init(&engine->watchdog.waiters);
    pthread_mutex_init(&engine->watchdog.lock, NULL);
    evg_workers_init(&engine->watchdog.thread, "evgpu-watchdog", 1);
    return evg_workers_start(&engine->watchdog.thread);
}

void evg_watchdog_stop(struct engine *engine)
{
    atomic_store(&engine->watchdog.probing, false);
    atomic_store(&engine->watchdog.stopping, true);
    evg_workers_stop(&engine->watchdog.thread);
    pthread_mutex_destroy(&engine->watchdog.lock);
}
