/* The threads that drive one device. A timeline is a stream with a timeline: each task handed to it
 * gets the next point, and the engine publishes how far the timeline has finished. */
#ifndef EVG_ENGINE_H
#define EVG_ENGINE_H

#include "base/eventcount.h"
#include "base/mailbox.h"
#include "base/spin.h"
#include "base/workers.h"
#include "exec/task.h"

#define MAX_TIMELINES 256
#define MAX_WAITS 4 /* of one task */

/* See polling.c. */
struct polling {
    uint32_t onset;        /* before one: reported tasks since the submitter last had a pause */
    uint64_t since, ended; /* in one: when this period began, and the tasks seen to end in it */
    uint32_t issued;       /* since the last sweep */
};

/* A single-producer ring of tasks, and the thread that takes them in order. A synchronous device
 * has one for each timeline; any other has one for all. */
struct submitter {
    struct engine *engine;
    struct task **ring;
    uint64_t mask;
    pthread_t thread;
    CACHE_GAP(gap1);
    uint64_t staged, flushed; /* loop */
    CACHE_GAP(gap2);
    _Atomic uint64_t tail; /* the loop publishes flushed here, then wakes */
    atomic_bool stopping;
    CACHE_GAP(gap3);
    struct eventcount wake;
    /* The submitter clears this and then loads tail; the loop stores tail and then loads this. */
    atomic_bool dozing;
    CACHE_GAP(gap4);
    uint64_t head; /* the submitter's thread, as the rest */
    struct spinner idling, waiting;
    bool entered, in_demand;
    struct be_visit visit;
    struct polling polling;
    CACHE_GAP(gap5);
};

struct wait {
    struct timeline *timeline;
    uint64_t point;
    void *owner; /* the loop's own name for that timeline */
};

struct interval {
    uint64_t start, end; /* by clock_now() */
};

/* What goes with one point of a timeline. */
struct slot {
    struct wait waits[MAX_WAITS]; /* the loop writes these before it hands the task over */
    struct interval span;         /* of a timed task: written before the point is published */
    struct marker *marker;        /* the submitter writes it, under the timeline's lock */
};

struct timeline {
    struct engine *engine;
    struct submitter *submitter;
    struct be_stream *stream;
    bool borrowed;
    struct slot *slots;
    uint64_t mask;
    CACHE_GAP(gap1);
    _Atomic uint64_t retired; /* loop: it has dealt with every point up to this one */
    _Atomic uint64_t wanted;  /* loop: the watchdog is to poll up to this point */
    CACHE_GAP(gap2);
    _Atomic uint64_t finished; /* published before the doorbell and progress are rung */
    CACHE_GAP(gap3);
    struct eventcount progress; /* synchronous timelines sleep here for each other */
    CACHE_GAP(gap4);

    /* Only for an asynchronous device. No driver call is made under lock. */
    pthread_mutex_t lock;
    _Atomic uint64_t issued; /* the submitter has let go of every task up to this point */
    uint64_t given; /* submitter: the waiter has been given every reported point up to this */
    uint64_t last_timed, last_reported; /* submitter */
    struct marker *spare[BE_MARKER_KINDS];
    struct waiter *waiter;
    struct list link;               /* in the engine's timelines */
    struct timeline *next_newcomer; /* until then */
};

struct engine {
    struct be_device *dev;
    struct mailbox *mailbox;
    struct spin_policy *policy;
    uint32_t depth;
    struct submitter *submitter; /* the shared one */
    atomic_int lost;     /* 0, or the driver's code; set before any point that it explains */
    atomic_bool stopped; /* by a fault, with all its work; if that is what loses it, set first */
    /* Posted when the device is lost, and when a halted chain's function has returned. Its owner
     * sets open, and clears nudged there before it looks round. */
    struct mail nudge;
    atomic_bool nudged;
    CACHE_GAP(gap);

    /* Only for an asynchronous device. */
    atomic_uint awaited;   /* markers that waiters have */
    atomic_bool abandoned; /* a waiter never came back from the driver */
    /* The submitter writes this in polling mode; otherwise it is 0. */
    _Atomic uint64_t swept_at;
    struct workers watchdog;
    struct job round;
    uint64_t failed_entries;        /* the watchdog's own: in a row */
    atomic_bool watching;           /* a round is due */
    _Atomic uint64_t wanted_at;     /* when the loop last raised a timeline's wanted */
    pthread_mutex_t timelines_lock; /* held for a whole round, so never taken by a running loop */
    struct list timelines;
    _Atomic(struct timeline *)
        newcomers; /* timelines that the next holder of timelines_lock will list */
};

/* All of these but evg_timeline_borrow() block. A failure gives a status and a sentence. */
int evg_engine_start(struct engine *engine, struct be_device *dev, uint32_t depth,
                     struct mailbox *mailbox, struct spin_policy *policy, struct why *why);
/* After its timelines have been freed. */
void evg_engine_stop(struct engine *engine);
int evg_timeline_new(struct engine *engine, int priority, struct timeline **out, struct why *why);
int evg_timeline_borrow(struct engine *engine, struct be_stream *stream, struct timeline **out,
                        struct why *why);
/* Once all its points have been retired, and those of the tasks that wait for it. */
void evg_timeline_free(struct timeline *timeline);

/* Any thread but the loop. Whether the driver may still have work of this engine. */
bool evg_engine_busy(struct engine *engine);

/* Any thread. */
void evg_engine_lose(struct engine *engine, struct be_result cause);
void evg_engine_nudge(struct engine *engine);

/* Loop. Asks for word of a point that the submitter may have passed without being told to report.
 */
void evg_timeline_want(struct timeline *timeline, uint64_t point);

static inline bool engine_lost(const struct engine *engine)
{
    return UNLIKELY(atomic_load(&engine->lost) != 0);
}

/* Lost, with all its work stopped: nothing more will be heard of it. On any other lost device,
 * failures overtake work that still runs, so only the watchdog publishes them, point by point. */
static inline bool engine_dead(const struct engine *engine)
{
    return engine_lost(engine) && atomic_load(&engine->stopped);
}

/* Passes a result on, losing the device if that is what it says. */
static inline struct be_result engine_note(struct engine *engine, struct be_result result)
{
    if (UNLIKELY(result.status == EVGPU_ELOST && result.code))
        evg_engine_lose(engine, result);
    return result;
}

static inline struct slot *timeline_slot(const struct timeline *timeline, uint64_t point)
{
    return &timeline->slots[point & timeline->mask];
}

/* The point up to which the loop may retire. On a dead GPU it is whatever the submitter has let go
 * of.
 */
static inline uint64_t timeline_reached(const struct timeline *timeline)
{
    if (timeline->waiter && engine_dead(timeline->engine))
        return atomic_load(&timeline->issued);
    return atomic_load(&timeline->finished);
}

/* Loop. The submitter sees the task after submitter_flush(). A timeline holds at most the engine's
 * depth. */
static inline void submitter_stage(struct submitter *submitter, struct task *task)
{
    submitter->ring[submitter->staged++ & submitter->mask] = task;
}

/* Loop. If it is not urgent a dozing submitter is left to doze, and the result is false. */
static inline bool submitter_flush(struct submitter *submitter, bool urgent)
{
    if (submitter->flushed != submitter->staged) {
        submitter->flushed = submitter->staged;
        atomic_store(&submitter->tail, submitter->staged);
    }
    if (!urgent && atomic_load(&submitter->dozing))
        return false;
    eventcount_wake(&submitter->wake);
    return true;
}

#endif
