/* When reported tasks come thick and fast, waking a waiter for each costs more than the task does.
 * In such a storm the port keeps their markers, and now and then sweeps the lanes itself to see
 * how far they have got. The watchdog steps in if it is stuck in the driver. Runs on the port. */
#include "exec/exec.h"

#include "base/clock.h"

#define ONSET 8 /* reported tasks with no pause between them */
/* Between sweeps: at least both of these while there are tasks to issue, and else a nap. */
#define STRIDE 16
#define SWEEP (50 * MICROSECOND)
#define NAP (10 * MICROSECOND)
/* A storm lasts while so many tasks end in each such period, or more are waiting to be issued. */
#define ENOUGH 16
#define PERIOD (300 * MICROSECOND)

static void give_markers_to_waiter(struct lane *lane)
{
    uint64_t issued = atomic_load(&lane->issued);

    pthread_mutex_lock(&lane->lock);
    for (uint64_t point = max_u64(lane_known(lane), lane->given) + 1; point <= issued; point++) {
        struct marker *marker = lane_slot(lane, point)->marker;

        if (marker && marker->kind != BE_MARKER_ORDER)
            evg_waiter_add(lane->waiter, marker);
    }
    pthread_mutex_unlock(&lane->lock);
    lane->given = issued;
}

void evg_storm_end(struct port *port)
{
    struct engine *engine = port->engine;

    port->storm.onset = 0;
    if (!storm_rages(engine))
        return;
    evg_lanes_lock(engine);
    LIST_EACH (link, &engine->lanes) {
        give_markers_to_waiter(CONTAINER_OF(link, struct lane, link));
    }
    pthread_mutex_unlock(&engine->lanes_lock);
    atomic_store(&engine->swept_at, 0);
}

/* Finds the last finished point in strides that double and then halve, so that a lane that has not
 * moved costs one query. Returns how many points that adds. */
static uint64_t sweep_lane(struct lane *lane)
{
    struct engine *engine = lane->engine;
    uint64_t known = lane_known(lane), low = known, high = lane->last_reported;
    uint64_t growth = engine->dev->may_hide_failures ? 1 : 2;

    if (atomic_load(&lane->finished) < lane->last_timed)
        return 0; /* its waiter still owes a span */
    for (uint64_t stride = 1; low < high && !engine_lost(engine); stride *= growth) {
        uint64_t point = low + min_u64(stride, (high - low + 1) / 2);
        struct be_marker *marker = lane_slot(lane, point)->marker->handle;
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
    pthread_mutex_lock(&lane->lock);
    lane_raise(lane, low);
    pthread_mutex_unlock(&lane->lock);
    return low - known;
}

static void judge(struct port *port, uint64_t now)
{
    struct storm *storm = &port->storm;
    bool brisk = storm->ended >= ENOUGH;

    if (!brisk && now - storm->since < PERIOD)
        return;
    storm->ended = 0;
    storm->since = now;
    if (!brisk && !port_has_news(port))
        evg_storm_end(port);
}

static void sweep(struct port *port)
{
    struct engine *engine = port->engine;
    uint64_t ended = 0;

    evg_lanes_lock(engine);
    LIST_EACH (link, &engine->lanes) {
        ended += sweep_lane(CONTAINER_OF(link, struct lane, link));
    }
    pthread_mutex_unlock(&engine->lanes_lock);
    if (ended)
        doorbell_ring(&engine->mailbox->bell);

    uint64_t now = clock_now();

    atomic_store_explicit(&engine->swept_at, now, memory_order_relaxed);
    port->storm.issued = 0;
    port->storm.ended += ended;
    judge(port, now);
}

void evg_storm_before(struct port *port, const struct task *task)
{
    if (UNLIKELY(task->timed))
        task->lane->last_timed = task->point;
    /* Only a waiter measures, and the caller's function may take any time. */
    if (UNLIKELY(task->timed || task->op.kind == BE_NATIVE))
        evg_storm_end(port);
}

void evg_storm_after(struct port *port, bool reported)
{
    struct engine *engine = port->engine;
    struct storm *storm = &port->storm;
    uint64_t swept_at = atomic_load_explicit(&engine->swept_at, memory_order_relaxed);

    if (swept_at) {
        if (++storm->issued >= STRIDE && clock_now() - swept_at >= SWEEP)
            sweep(port);
    } else if (!port_has_news(port) || engine->policy->mode == EVGPU_WAIT_SPIN) {
        storm->onset = 0;
    } else if (reported && ++storm->onset >= ONSET) {
        *storm = (struct storm){.since = clock_now()};
        evg_watchdog_stand_by(engine, storm->since);
    }
}

void evg_storm_idle(struct port *port)
{
    sweep(port);
    if (storm_rages(port->engine))
        evg_port_rest(port, NAP);
}
