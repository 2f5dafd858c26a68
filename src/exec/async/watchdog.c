/* The watchdog's thread queries the oldest marker of each busy timeline. It finds a fault that
 * wakes no waiter, publishes points that the loop came to await after they were marked, and sees a
 * lost device's last work out. */
#include "exec/async/watchdog.h"

#include "exec/async/marker.h"

/* Returns whether the timeline has moved on. */
static bool query_oldest(struct timeline *timeline)
{
    struct engine *engine = timeline->engine;

    pthread_mutex_lock(&timeline->lock);
    uint64_t point = timeline_known(timeline) + 1;
    bool issued = point <= atomic_load(&timeline->issued);
    struct marker *marker = issued ? point_data(timeline, point)->marker : NULL;
    if (marker)
        marker->refs++;
    pthread_mutex_unlock(&timeline->lock);
    if (!issued)
        return false;

    /* The submitter has seen a task with no marker to its end. */
    struct be_result result = marker ? engine->dev->backend->query(marker->handle) : BE_OK;

    if (result.status < 0)
        evg_engine_lose(engine, result);

    /* A timed point is the waiter's to publish, as long as there is a waiter. */
    bool moved = result.status != BE_PENDING && (!marker || !marker->start || engine_lost(engine));

    pthread_mutex_lock(&timeline->lock);
    if (moved)
        timeline_publish(timeline, point);
    evg_marker_unref(timeline, marker);
    pthread_mutex_unlock(&timeline->lock);
    return moved;
}

static bool owes_completion(const struct timeline *timeline)
{
    return timeline_known(timeline) < atomic_load(&timeline->requested);
}

static bool is_busy(const struct timeline *timeline)
{
    return timeline_known(timeline) < atomic_load(&timeline->issued);
}

static bool submitter_is_stuck(const struct engine *engine)
{
    uint64_t polled_at = atomic_load(&engine->watchdog.polled_at);

    return polled_at && clock_now() > polled_at + POLLING_ROUND / 2;
}

void evg_watchdog_lock(struct engine *engine)
{
    pthread_mutex_lock(&engine->watchdog.lock);
    for (struct timeline *timeline = atomic_exchange(&engine->watchdog.newcomers, NULL); timeline;
         timeline = timeline->next_newcomer)
        list_append(&engine->watchdog.timelines, &timeline->link);
}

bool evg_watchdog_sees_work(struct engine *engine)
{
    bool busy = atomic_load(&engine->direct_count);

    if (engine_dead(engine))
        return false;
    evg_watchdog_lock(engine);
    LIST_EACH (link, &engine->watchdog.timelines) {
        busy |= is_busy(CONTAINER_OF(link, struct timeline, link));
    }
    pthread_mutex_unlock(&engine->watchdog.lock);
    return busy;
}

static void do_round(struct job *job)
{
    struct engine *engine = CONTAINER_OF(job, struct engine, watchdog.round);
    bool entered = false, may_query = false, busy = false, owed = false;
    struct be_visit visit;

    atomic_store(&engine->watchdog.armed,
                 false); /* before issued is read: see evg_watchdog_arm() */
    evg_watchdog_lock(engine);
    LIST_EACH (link, &engine->watchdog.timelines) {
        struct timeline *timeline = CONTAINER_OF(link, struct timeline, link);

        if (is_busy(timeline) && !engine_dead(engine)) {
            if (!entered)
                may_query = evg_enter_to_query(engine, &visit, &engine->watchdog.failed_entries);
            entered = true;
            while (may_query && query_oldest(timeline) &&
                   (owes_completion(timeline) || submitter_is_stuck(engine)))
                continue;
        }
        busy |= is_busy(timeline);
        owed |= owes_completion(timeline);
    }
    pthread_mutex_unlock(&engine->watchdog.lock);
    if (entered)
        be_leave(engine->dev, &visit);
    if (engine_dead(engine))
        return;

    uint64_t polled_at = atomic_load(&engine->watchdog.polled_at);
    uint64_t since = atomic_load(&engine->watchdog.requested_at), now = clock_now();

    if (owed)
        evg_workers_post(&engine->watchdog.thread, job, now + clock_backoff(now - since));
    if (polled_at)
        evg_workers_post(&engine->watchdog.thread, job,
                         now + max_u64(POLLING_ROUND, clock_backoff(now - polled_at)));
    if (busy)
        evg_watchdog_arm(engine);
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

void evg_watchdog_stand_by(struct engine *engine, uint64_t now)
{
    atomic_store(&engine->watchdog.polled_at, now);
    evg_workers_post(&engine->watchdog.thread, &engine->watchdog.round, now + POLLING_ROUND);
}

void evg_watchdog_arm(struct engine *engine)
{
    if (!atomic_load(&engine->watchdog.armed) && !atomic_exchange(&engine->watchdog.armed, true))
        evg_workers_post(&engine->watchdog.thread, &engine->watchdog.round,
                         clock_now() + WATCHDOG_ROUND);
}

void evg_watchdog_request(struct timeline *timeline, uint64_t point)
{
    struct engine *engine = timeline->engine;
    uint64_t now = clock_now();

    if (point > atomic_load(&timeline->requested))
        atomic_store(&timeline->requested, point);
    atomic_store(&engine->watchdog.requested_at, now);
    evg_workers_post(&engine->watchdog.thread, &engine->watchdog.round, now + clock_backoff(0));
}

/* Takes no lock, since the loop may be the caller. */
void evg_watchdog_add(struct timeline *timeline)
{
    timeline->next_newcomer = atomic_load(&timeline->engine->watchdog.newcomers);
    while (!atomic_compare_exchange_weak(&timeline->engine->watchdog.newcomers,
                                         &timeline->next_newcomer, timeline))
        continue;
}

void evg_watchdog_remove(struct timeline *timeline)
{
    evg_watchdog_lock(timeline->engine);
    list_remove(&timeline->link);
    pthread_mutex_unlock(&timeline->engine->watchdog.lock);
}

int evg_watchdog_start(struct engine *engine)
{
    engine->watchdog.round.run = do_round;
    engine->watchdog.probe.run = do_probe;
    list_init(&engine->watchdog.timelines);
    pthread_mutex_init(&engine->watchdog.lock, NULL);
    evg_workers_init(&engine->watchdog.thread, "evgpu-watchdog", 1);
    return evg_workers_start(&engine->watchdog.thread);
}

void evg_watchdog_stop(struct engine *engine)
{
    atomic_store(&engine->watchdog.probing, false);
    evg_workers_stop(&engine->watchdog.thread);
    pthread_mutex_destroy(&engine->watchdog.lock);
}
