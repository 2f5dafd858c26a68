/* When reported tasks come thick and fast, waking a waiter for each costs more than the task does.
 * In such a polling the submitter keeps their markers, and now and then sweeps the timelines itself
 * to see how far they have got. The watchdog steps in if it is stuck in the driver. Runs on the
 * submitter. */
#include "exec/exec.h"

#include "base/clock.h"

#define ONSET 8 /* reported tasks with no pause between them */
/* Between sweeps: at least both of these while there are tasks to issue, and else a nap. */
#define STRIDE 16
#define SWEEP (50 * MICROSECOND)
#define NAP (10 * MICROSECOND)
/* A polling lasts while so many tasks end in each such period, or more are waiting to be issued. */
#define ENOUGH 16
#define PERIOD (300 * MICROSECOND)

static void give_markers_to_waiter(struct timeline *timeline)
{
    uint64_t issued = atomic_load(&timeline->issued);

    pthread_mutex_lock(&timeline->lock);
    for (uint64_t point = max_u64(timeline_known(timeline), timeline->given) + 1; point <= issued;
         point++) {
        struct marker *marker = timeline_slot(timeline, point)->marker;

        if (marker && marker->kind != BE_MARKER_ORDER)
            evg_waiter_add(timeline->waiter, marker);
    }
    pthread_mutex_unlock(&timeline->lock);
    timeline->given = issued;
}

void evg_polling_end(struct submitter *submitter)
{
    struct engine *engine = submitter->engine;

    submitter->polling.onset = 0;
    if (!polling_mode(engine))
        return;
    evg_timelines_lock(engine);
    LIST_EACH (link, &engine->timelines) {
        give_markers_to_waiter(CONTAINER_OF(link, struct timeline, link));
    }
    pthread_mutex_unlock(&engine->timelines_lock);
    atomic_store(&engine->swept_at, 0);
}

/* Finds the last finished point in strides that double and then halve, so that a timeline that has
 * not moved costs one query. Returns how many points that adds. */
static uint64_t sweep_timeline(struct timeline *timeline)
{
    struct engine *engine = timeline->engine;
    uint64_t known = timeline_known(timeline), low = known, high = timeline->last_reported;
    uint64_t growth = engine->dev->may_hide_failures ? 1 : 2;

    if (atomic_load(&timeline->finished) < timeline->last_timed)
        return 0; /* its waiter still owes a span */
    for (uint64_t stride = 1; low < high && !engine_lost(engine); stride *= growth) {
        uint64_t point = low + min_u64(stride, (high - low + 1) / 2);
        struct be_marker *marker = timeline_slot(timeline, point)->marker->handle;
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

static void judge(struct submitter *submitter, uint64_t now)
{
    struct polling *polling = &submitter->polling;
    bool brisk = polling->ended >= ENOUGH;

    if (!brisk && now - polling->since < PERIOD)
        return;
    polling->ended = 0;
    polling->since = now;
    if (!brisk && !submitter_has_news(submitter))
        evg_polling_end(submitter);
}

static void sweep(struct submitter *submitter)
{
    struct engine *engine = submitter->engine;
    uint64_t ended = 0;

    evg_timelines_lock(engine);
    LIST_EACH (link, &engine->timelines) {
        ended += sweep_timeline(CONTAINER_OF(link, struct timeline, link));
    }
    pthread_mutex_unlock(&engine->timelines_lock);
    if (ended)
        doorbell_ring(&engine->mailbox->bell);

    uint64_t now = clock_now();

    atomic_store_explicit(&engine->swept_at, now, memory_order_relaxed);
    submitter->polling.issued = 0;
    submitter->polling.ended += ended;
    judge(submitter, now);
}

void evg_polling_before(struct submitter *submitter, const struct task *task)
{
    if (UNLIKELY(task->timed))
        task->timeline->last_timed = task->point;
    /* Only a waiter measures, and the caller's function may take any time. */
    if (UNLIKELY(task->timed || task->command.kind == BE_NATIVE))
        evg_polling_end(submitter);
}

void evg_polling_after(struct submitter *submitter, bool reported)
{
    struct engine *engine = submitter->engine;
    struct polling *polling = &submitter->polling;
    uint64_t swept_at = atomic_load_explicit(&engine->swept_at, memory_order_relaxed);

    if (swept_at) {
        if (++polling->issued >= STRIDE && clock_now() - swept_at >= SWEEP)
            sweep(submitter);
    } else if (!submitter_has_news(submitter) || engine->policy->mode == EVGPU_WAIT_SPIN) {
        polling->onset = 0;
    } else if (reported && ++polling->onset >= ONSET) {
        *polling = (struct polling){.since = clock_now()};
        evg_watchdog_stand_by(engine, polling->since);
    }
}

void evg_polling_idle(struct submitter *submitter)
{
    sweep(submitter);
    if (polling_mode(submitter->engine))
        evg_submitter_rest(submitter, NAP);
}
