/* When awaited tasks come thick and fast, waking a waiter for each costs more than the task does.
 * So the submitter keeps their markers, and now and then polls the timelines to see how far they
 * have got. The watchdog steps in if it is stuck in the driver. Runs on the submitter. */
#include "exec/async/polling.h"

#include "exec/async/waiter.h"
#include "exec/async/watchdog.h"

static void give_markers_to_waiter(struct timeline *timeline)
{
    uint64_t issued = atomic_load(&timeline->issued);

    pthread_mutex_lock(&timeline->lock);
    for (uint64_t point = max_u64(timeline_known(timeline), timeline->given) + 1; point <= issued;
         point++) {
        struct marker *marker = point_data(timeline, point)->marker;

        if (marker && marker->kind != BE_MARKER_ORDER)
            evg_waiter_add(timeline->waiter, marker);
    }
    pthread_mutex_unlock(&timeline->lock);
    timeline->given = issued;
}

void evg_polling_end(struct polling *polling)
{
    struct engine *engine = polling->submitter->engine;

    polling->onset = 0;
    if (!in_polling_mode(engine))
        return;
    evg_watchdog_lock(engine);
    LIST_EACH (link, &engine->watchdog.timelines) {
        give_markers_to_waiter(CONTAINER_OF(link, struct timeline, link));
    }
    pthread_mutex_unlock(&engine->watchdog.lock);
    atomic_store(&engine->watchdog.polled_at, 0);
}

/* Finds the last finished point in strides that double and then halve, so that a timeline that has
 * not moved costs one query. Returns how many points that adds. */
static uint64_t poll_timeline(struct timeline *timeline)
{
    struct engine *engine = timeline->engine;
    uint64_t known = timeline_known(timeline), low = known, high = timeline->last_awaited;
    uint64_t growth = engine->dev->may_hide_failures ? 1 : 2;

    if (atomic_load(&timeline->finished) < timeline->last_timed)
        return 0; /* its waiter has yet to time a task */
    for (uint64_t stride = 1; low < high && !engine_lost(engine); stride *= growth) {
        uint64_t point = low + min_u64(stride, (high - low + 1) / 2);
        struct be_marker *marker = point_data(timeline, point)->marker->handle;
        struct be_result result = engine->dev->backend->query(marker);

        if (result.status < 0)
            evg_engine_lose(engine, result);
        else if (result.status == BE_PENDING)
            high = point - 1;
        else
            low = point;
    }
    if (low == known)
        return 0;
    pthread_mutex_lock(&timeline->lock);
    timeline_raise(timeline, low);
    pthread_mutex_unlock(&timeline->lock);
    return low - known;
}

static void end_if_slack(struct polling *polling, uint64_t now)
{
    bool brisk = polling->ended >= POLLING_ENOUGH;

    if (!brisk && now - polling->since < POLLING_PERIOD)
        return;
    polling->ended = 0;
    polling->since = now;
    if (!brisk && !submitter_has_news(polling->submitter))
        evg_polling_end(polling);
}

static void poll_timelines(struct polling *polling)
{
    struct engine *engine = polling->submitter->engine;
    uint64_t ended = 0;

    evg_watchdog_lock(engine);
    LIST_EACH (link, &engine->watchdog.timelines) {
        ended += poll_timeline(CONTAINER_OF(link, struct timeline, link));
    }
    pthread_mutex_unlock(&engine->watchdog.lock);
    if (ended)
        doorbell_ring(&engine->mailbox->bell);

    uint64_t now = clock_now();

    atomic_store_explicit(&engine->watchdog.polled_at, now, memory_order_relaxed);
    polling->issued = 0;
    polling->ended += ended;
    end_if_slack(polling, now);
}

void evg_polling_before(struct polling *polling, const struct task *task)
{
    if (UNLIKELY(task->timed))
        task->timeline->last_timed = task->point;
    /* Only a waiter measures, and the caller's function may take any time. */
    if (UNLIKELY(task->timed || task->command.kind == BE_NATIVE))
        evg_polling_end(polling);
}

void evg_polling_after(struct polling *polling, bool awaited)
{
    struct submitter *submitter = polling->submitter;
    struct engine *engine = submitter->engine;
    uint64_t polled_at = atomic_load_explicit(&engine->watchdog.polled_at, memory_order_relaxed);

    if (polled_at) {
        if (++polling->issued >= POLLING_STRIDE && clock_now() - polled_at >= POLLING_INTERVAL)
            poll_timelines(polling);
    } else if (!submitter_has_news(submitter) || engine->policy->mode == EVGPU_WAIT_SPIN) {
        polling->onset = 0;
    } else if (awaited && ++polling->onset >= POLLING_ONSET) {
        *polling = (struct polling){.submitter = submitter, .since = clock_now()};
        evg_watchdog_stand_by(engine, polling->since);
    }
}

void evg_polling_idle(struct polling *polling)
{
    poll_timelines(polling);
    if (in_polling_mode(polling->submitter->engine) && !evg_submitter_spin(polling->submitter))
        evg_submitter_sleep(polling->submitter, POLLING_NAP);
}
