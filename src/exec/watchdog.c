/* The watchdog's thread queries the oldest marker of each busy timeline. It finds a fault that
 * wakes no waiter, brings word of points that the loop came to want after they were marked, and
 * sees a lost device's last work out. */
#include "exec/exec.h"

#include "base/clock.h"

#define ROUND (100 * MILLISECOND)
#define POLLING_ROUND (2 * MILLISECOND)
#define MAX_FAILED_ENTRIES 3

/* Returns whether the timeline has moved on. */
static bool query_oldest(struct timeline *timeline)
{
    struct engine *engine = timeline->engine;

    pthread_mutex_lock(&timeline->lock);
    uint64_t point = timeline_known(timeline) + 1;
    bool issued = point <= atomic_load(&timeline->issued);
    struct marker *marker = issued ? timeline_slot(timeline, point)->marker : NULL;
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
        evg_timeline_publish(timeline, point);
    evg_marker_unref(timeline, marker);
    pthread_mutex_unlock(&timeline->lock);
    return moved;
}

static bool owes_word(const struct timeline *timeline)
{
    return timeline_known(timeline) < atomic_load(&timeline->wanted);
}

static bool is_busy(const struct timeline *timeline)
{
    return timeline_known(timeline) < atomic_load(&timeline->issued);
}

static bool submitter_is_stuck(const struct engine *engine)
{
    uint64_t swept_at = atomic_load(&engine->swept_at);

    return swept_at && clock_now() > swept_at + POLLING_ROUND / 2;
}

void evg_timelines_lock(struct engine *engine)
{
    pthread_mutex_lock(&engine->timelines_lock);
    for (struct timeline *timeline = atomic_exchange(&engine->newcomers, NULL); timeline;
         timeline = timeline->next_newcomer)
        list_append(&engine->timelines, &timeline->link);
}

bool evg_engine_busy(struct engine *engine)
{
    bool busy = false;

    if (be_synchronous(engine->dev) || engine_dead(engine))
        return false;
    evg_timelines_lock(engine);
    LIST_EACH (link, &engine->timelines) {
        busy |= is_busy(CONTAINER_OF(link, struct timeline, link));
    }
    pthread_mutex_unlock(&engine->timelines_lock);
    return busy;
}

/* Without its context a query fails, which would be taken for the end of a task. So it leaves that
 * to a later round, unless it can never enter. */
static bool enter(struct engine *engine, struct be_visit *visit)
{
    bool failed = engine_note(engine, be_enter(engine->dev, visit)).status;

    engine->failed_entries = failed ? engine->failed_entries + 1 : 0;
    return !failed || engine->failed_entries > MAX_FAILED_ENTRIES;
}

static void do_round(struct job *job)
{
    struct engine *engine = CONTAINER_OF(job, struct engine, round);
    bool entered = false, may_query = false, busy = false, owed = false;
    struct be_visit visit;

    atomic_store(&engine->watching, false); /* before issued is read: see evg_watchdog_arm() */
    evg_timelines_lock(engine);
    LIST_EACH (link, &engine->timelines) {
        struct timeline *timeline = CONTAINER_OF(link, struct timeline, link);

        if (is_busy(timeline) && !engine_dead(engine)) {
            if (!entered)
                may_query = enter(engine, &visit);
            entered = true;
            while (may_query && query_oldest(timeline) &&
                   (owes_word(timeline) || submitter_is_stuck(engine)))
                continue;
        }
        busy |= is_busy(timeline);
        owed |= owes_word(timeline);
    }
    pthread_mutex_unlock(&engine->timelines_lock);
    if (entered)
        be_leave(engine->dev, &visit);
    if (engine_dead(engine))
        return;

    uint64_t swept_at = atomic_load(&engine->swept_at);
    uint64_t since = atomic_load(&engine->wanted_at), now = clock_now();

    if (owed)
        evg_workers_post(&engine->watchdog, job, now + clock_backoff(now - since));
    if (swept_at)
        evg_workers_post(&engine->watchdog, job,
                         now + max_u64(POLLING_ROUND, clock_backoff(now - swept_at)));
    if (busy)
        evg_watchdog_arm(engine);
}

void evg_watchdog_stand_by(struct engine *engine, uint64_t now)
{
    atomic_store(&engine->swept_at, now);
    evg_workers_post(&engine->watchdog, &engine->round, now + POLLING_ROUND);
}

void evg_watchdog_arm(struct engine *engine)
{
    if (!atomic_load(&engine->watching) && !atomic_exchange(&engine->watching, true))
        evg_workers_post(&engine->watchdog, &engine->round, clock_now() + ROUND);
}

void evg_timeline_want(struct timeline *timeline, uint64_t point)
{
    struct engine *engine = timeline->engine;
    uint64_t now = clock_now();

    if (point > atomic_load(&timeline->wanted))
        atomic_store(&timeline->wanted, point);
    atomic_store(&engine->wanted_at, now);
    evg_workers_post(&engine->watchdog, &engine->round, now + clock_backoff(0));
}

/* Takes no lock, since the loop may be the caller. */
void evg_watchdog_add(struct timeline *timeline)
{
    timeline->next_newcomer = atomic_load(&timeline->engine->newcomers);
    while (!atomic_compare_exchange_weak(&timeline->engine->newcomers, &timeline->next_newcomer,
                                         timeline))
        continue;
}

void evg_watchdog_remove(struct timeline *timeline)
{
    evg_timelines_lock(timeline->engine);
    list_remove(&timeline->link);
    pthread_mutex_unlock(&timeline->engine->timelines_lock);
}

int evg_watchdog_start(struct engine *engine)
{
    engine->round.run = do_round;
    list_init(&engine->timelines);
    pthread_mutex_init(&engine->timelines_lock, NULL);
    evg_workers_init(&engine->watchdog, "evgpu-watchdog", 1);
    return evg_workers_start(&engine->watchdog);
}

void evg_watchdog_stop(struct engine *engine)
{
    evg_workers_stop(&engine->watchdog);
    pthread_mutex_destroy(&engine->timelines_lock);
}
