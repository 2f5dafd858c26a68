/* What the files of this folder share. */
#ifndef EVG_EXEC_H
#define EVG_EXEC_H

#include "exec/engine.h"

/* A back end's marker, recycled by its timeline. All but handle are guarded by the timeline's lock.
 */
struct marker {
    struct be_marker *handle;
    struct marker *next;  /* among the spares, or in the waiter's queue */
    struct marker *start; /* of a timed task: marked before it */
    uint64_t point;
    uint32_t refs; /* its slot, the waiter, the watchdog: it is not marked again under them */
    enum be_marker_kind kind;
};

/* Sleeps on a timeline's oldest reported marker. Its queue is guarded by the timeline's lock. */
struct waiter {
    struct timeline *timeline;
    pthread_t thread;
    pthread_cond_t wake;
    struct marker *first, *last;
    bool stopping;
    atomic_int state;  /* settles who frees this struct if the driver never wakes the thread */
    uint64_t span_end; /* its thread's own: where the last span ended */
};

/* The last point that anybody knows to have ended. */
static inline uint64_t timeline_known(const struct timeline *timeline)
{
    return max_u64(atomic_load(&timeline->finished), atomic_load(&timeline->retired));
}

/* On the submitter's thread. */
static inline bool submitter_has_news(const struct submitter *submitter)
{
    return atomic_load(&submitter->tail) != submitter->head || atomic_load(&submitter->stopping);
}

static inline bool polling_mode(const struct engine *engine)
{
    return atomic_load_explicit(&engine->swept_at, memory_order_relaxed) != 0;
}

/* Under the timeline's lock. If it returns true the doorbell has to be rung. */
static inline bool timeline_raise(struct timeline *timeline, uint64_t point)
{
    if (point <= atomic_load_explicit(&timeline->finished, memory_order_relaxed))
        return false;
    atomic_store(&timeline->finished, point);
    return true;
}

/* Gives a task to the back end, if it was admitted, and returns what to conclude it with. */
static inline struct be_result task_run(const struct task *task, struct be_result admitted)
{
    struct engine *engine = task->timeline->engine;
    struct be_device *dev = engine->dev;

    if (engine_lost(engine))
        return (struct be_result){EVGPU_ELOST, 0};
    if (admitted.status || task->command.kind == BE_NOTHING)
        return admitted;
    return engine_note(engine, dev->backend->run(dev, task->timeline->stream, &task->command));
}

/* 0 or an errno value. */
int evg_submitter_new(struct engine *engine, uint64_t capacity, struct submitter **out);
void evg_submitter_free(struct submitter *submitter);
/* On the submitter's thread, as all up to evg_polling_end(). Waits for news, but for no longer than
 * limit.
 */
void evg_submitter_rest(struct submitter *submitter, uint64_t limit);
/* Gives one task to an asynchronous device. */
void evg_issue(struct submitter *submitter, struct task *task);

/* For each task: before anything is queued, and once it has been let go of. */
void evg_polling_before(struct submitter *submitter, const struct task *task);
void evg_polling_after(struct submitter *submitter, bool reported);
/* in polling mode, when there is no task. */
void evg_polling_idle(struct submitter *submitter);
void evg_polling_end(struct submitter *submitter);

struct be_result evg_marker_take(struct timeline *timeline, enum be_marker_kind kind,
                                 struct marker **out);
/* These three are called under the timeline's lock. */
void evg_marker_unref(struct timeline *timeline, struct marker *marker);
void evg_timeline_publish(struct timeline *timeline, uint64_t point);
void evg_waiter_add(struct waiter *waiter, struct marker *marker);
void evg_markers_free(struct timeline *timeline);

int evg_waiter_start(struct timeline *timeline);
void evg_waiter_stop(struct timeline *timeline);

int evg_watchdog_start(struct engine *engine);
void evg_watchdog_stop(struct engine *engine);
void evg_watchdog_add(struct timeline *timeline);
void evg_watchdog_remove(struct timeline *timeline);
/* After a timeline's issued has been raised. */
void evg_watchdog_arm(struct engine *engine);
/* Starts a polling. Until that ends, it looks often whether the submitter still sweeps. */
void evg_watchdog_stand_by(struct engine *engine, uint64_t now);
/* Takes timelines_lock, and brings the engine's timelines up to date. */
void evg_timelines_lock(struct engine *engine);

#endif
