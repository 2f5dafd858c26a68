/* What the files of this folder share. */
#ifndef EVG_EXEC_H
#define EVG_EXEC_H

#include "exec/engine.h"

/* A back end's marker, recycled by its lane. All but handle are guarded by the lane's lock. */
struct marker {
    struct be_marker *handle;
    struct marker *next;  /* among the spares, or in the waiter's queue */
    struct marker *start; /* of a timed task: marked before it */
    uint64_t point;
    uint32_t refs; /* its slot, the waiter, the watchdog: it is not marked again under them */
    enum be_marker_kind kind;
};

/* Sleeps on a lane's oldest reported marker. Its queue is guarded by the lane's lock. */
struct waiter {
    struct lane *lane;
    pthread_t thread;
    pthread_cond_t wake;
    struct marker *first, *last;
    bool stopping;
    atomic_int state;  /* settles who frees this struct if the driver never wakes the thread */
    uint64_t span_end; /* its thread's own: where the last span ended */
};

/* The last point that anybody knows to have ended. */
static inline uint64_t lane_known(const struct lane *lane)
{
    return max_u64(atomic_load(&lane->finished), atomic_load(&lane->retired));
}

/* On the port's thread. */
static inline bool port_has_news(const struct port *port)
{
    return atomic_load(&port->tail) != port->head || atomic_load(&port->stopping);
}

static inline bool storm_rages(const struct engine *engine)
{
    return atomic_load_explicit(&engine->swept_at, memory_order_relaxed) != 0;
}

/* Under the lane's lock. If it returns true the doorbell has to be rung. */
static inline bool lane_raise(struct lane *lane, uint64_t point)
{
    if (point <= atomic_load_explicit(&lane->finished, memory_order_relaxed))
        return false;
    atomic_store(&lane->finished, point);
    return true;
}

/* Gives a task to the back end, if it was admitted, and returns what to conclude it with. */
static inline struct be_result task_run(const struct task *task, struct be_result admitted)
{
    struct engine *engine = task->lane->engine;
    struct be_device *dev = engine->dev;

    if (engine_lost(engine))
        return (struct be_result){EVGPU_ELOST, 0};
    if (admitted.status || task->op.kind == BE_NOTHING)
        return admitted;
    return engine_note(engine, dev->backend->run(dev, task->lane->stream, &task->op));
}

/* 0 or an errno value. */
int evg_port_new(struct engine *engine, uint64_t capacity, struct port **out);
void evg_port_free(struct port *port);
/* On the port's thread, as all up to evg_storm_end(). Waits for news, but for no longer than limit.
 */
void evg_port_rest(struct port *port, uint64_t limit);
/* Gives one task to an asynchronous device. */
void evg_issue(struct port *port, struct task *task);

/* For each task: before anything is queued, and once it has been let go of. */
void evg_storm_before(struct port *port, const struct task *task);
void evg_storm_after(struct port *port, bool reported);
/* In a storm, when there is no task. */
void evg_storm_idle(struct port *port);
void evg_storm_end(struct port *port);

struct be_result evg_marker_take(struct lane *lane, enum be_marker_kind kind, struct marker **out);
/* These three are called under the lane's lock. */
void evg_marker_unref(struct lane *lane, struct marker *marker);
void evg_lane_publish(struct lane *lane, uint64_t point);
void evg_waiter_add(struct waiter *waiter, struct marker *marker);
void evg_markers_free(struct lane *lane);

int evg_waiter_start(struct lane *lane);
void evg_waiter_stop(struct lane *lane);

int evg_watchdog_start(struct engine *engine);
void evg_watchdog_stop(struct engine *engine);
void evg_watchdog_add(struct lane *lane);
void evg_watchdog_remove(struct lane *lane);
/* After a lane's issued has been raised. */
void evg_watchdog_arm(struct engine *engine);
/* Starts a storm. Until that ends, it looks often whether the port still sweeps. */
void evg_watchdog_stand_by(struct engine *engine, uint64_t now);
/* Takes lanes_lock, and brings the engine's lanes up to date. */
void evg_lanes_lock(struct engine *engine);

#endif
