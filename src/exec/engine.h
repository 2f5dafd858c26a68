/* An engine and its timelines, as the layers above use them. Whether a device is synchronous is
 * settled here, and they need not know. */
#ifndef EVG_ENGINE_H
#define EVG_ENGINE_H

#include "exec/engine_loss.h"

/* All of these but evg_timeline_borrow() block. A failure gives a status and an error message. */
int evg_engine_start(struct engine *engine, struct be_device *dev, uint32_t depth,
                     struct mailbox *mailbox, struct spin_policy *policy, struct why *why);
/* After its timelines have been freed. */
void evg_engine_stop(struct engine *engine);
/* urgent: its tasks overtake other timelines' on their way to the driver. */
int evg_timeline_new(struct engine *engine, int priority, bool urgent, struct timeline **out,
                     struct why *why);
int evg_timeline_borrow(struct engine *engine, struct be_stream *stream, struct timeline **out,
                        struct why *why);
/* Once all its points have been retired, and those of the tasks that wait for it. */
void evg_timeline_free(struct timeline *timeline);

/* Loop. Whether to look for a fault now and then, even while there is no work. */
void evg_engine_probe_when_idle(struct engine *engine, bool wanted);

/* Loop, before it hands over a task that calls functions. 0 or an errno value. */
static inline int engine_expect_calls(struct engine *engine)
{
    return engine->type->expect_calls ? engine->type->expect_calls(engine) : 0;
}

/* Whether such tasks all run on the library thread, one at a time. */
static inline bool engine_calls_in_turn(const struct engine *engine)
{
    return engine->library;
}

/* Loop, when the device is lost. The submitter may be waiting for a marker that will never end. */
static inline void engine_see_loss(struct engine *engine)
{
    if (engine->submitter)
        eventcount_wake(&engine->submitter->wake);
}

/* Any thread. Whether the driver may still have work of this engine. */
static inline bool engine_busy(const struct engine *engine)
{
    return atomic_load(&engine->busy_waiters) && !engine_dead(engine);
}

/* Loop. The submitter sees the task once its point has been flushed. */
static inline void timeline_put(struct timeline *timeline, struct task *task)
{
    atomic_store_explicit(&timeline->tasks[task->point & timeline->mask], task,
                          memory_order_relaxed);
}

/* Loop. Publishes the tasks up to point to the submitter. The task at point must be awaited. */
static inline void timeline_flush(struct timeline *timeline, uint64_t point)
{
    atomic_store(&timeline->flushed, point);
    timeline->engine->type->flush(timeline);
}

/* Whether a stream can wait for any point of another. If not, it waits for the next awaited one. */
static inline bool engine_marks_every_point(const struct engine *engine)
{
    return be_synchronous(engine->dev) || engine->dev->marks_every_command;
}

static inline bool engine_gives_back(const struct engine *engine)
{
    return engine->type->withdraw;
}

/* Loop, and only if engine_gives_back(). Takes back the tasks after point keep, unless one of them
 * may have begun. Returns the last point that the timeline still has. */
static inline uint64_t timeline_withdraw(struct timeline *timeline, uint64_t keep)
{
    return timeline->engine->type->withdraw(timeline, keep);
}

/* Loop. The point up to which steps may be retired. A dead GPU completes nothing, so there it is
 * the last point that the submitter is done with. */
static inline uint64_t timeline_reached(const struct timeline *timeline)
{
    if (engine_dead(timeline->engine) && timeline->waiter)
        return atomic_load(&timeline->issued);
    return atomic_load(&timeline->finished);
}

#endif
