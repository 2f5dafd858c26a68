/* Markers, and each waiter's queue of them. The markers in one queue complete in order. */
#ifndef EVG_MARKER_H
#define EVG_MARKER_H

#include "exec/engine_loss.h"

/* What a listener is told of its marker. */
struct heard {
    struct be_result result; /* of the wait */
    struct interval ran;
    bool alone; /* no other marker completed in the same wake-up, so ran is its own */
};

/* A callback for a marker that stands for no point: a flow's piece, or a wait for the caller's
 * stream or event. */
struct listener {
    /* Called once, unless the listener leaves: on the waiter's thread, inside the device's
     * context, with no lock held. */
    void (*ended)(struct listener *listener);
    const atomic_int *halt; /* NULL, or a flag that keeps the listener from being added */
    /* evg_waiter_add() stores this and then loads halt. So a thread that sets halt and then calls
     * evg_listener_leave() either finds the waiter, or keeps the listener from being added. */
    _Atomic(struct waiter *) waiter;
    struct marker *marker; /* guarded by the waiter's lock; NULL unless it is listening */
    struct listener *next;
    struct heard heard;
};

/* A driver's event, which its waiter recycles. */
struct marker {
    struct be_marker *handle;
    enum be_marker_kind kind;
    /* The thread that records the marker sets these, before evg_waiter_add(). */
    struct marker *start;        /* NULL, or a timed marker from before its work */
    uint64_t first_point, point; /* the tasks that it stands for; 0 if there are none */
    uint64_t queued_at;          /* when the work since the last marker began to be queued */
    uint64_t expected;           /* how long that work should take; not 0 */
    struct interval ran;         /* the waiter's thread writes this */
    /* These are guarded by the waiter's lock. */
    struct listener *listener;
    struct marker *next; /* in the queue, or among the spares */
    uint32_t refs;       /* it is not recorded again while a thread holds it */
};

struct waiter {
    struct engine *engine;
    struct timeline *timeline; /* NULL if it waits for the caller's work */
    struct list link;          /* in the watchdog's waiters, once started */
    pthread_t thread;
    bool started;         /* used only by a thread that may call evg_mark() */
    pthread_mutex_t lock; /* no driver call is made under it */
    pthread_cond_t wake;
    _Atomic(struct marker *) first; /* written under the lock, as the next three are */
    struct marker *last, *spare[BE_MARKER_KINDS];
    atomic_uint length; /* how many of its markers marker_counts(); written under the lock */
    atomic_bool stopping;
    atomic_int state; /* settles who frees this struct if the driver never wakes the thread */
    /* The thread's own. */
    struct spinner idling, asking;
    uint64_t last_end; /* when the last work that it waited for ended */
};

/* A flow's pieces do not count. Their own limit keeps them within what MAX_MARKERS leaves over. */
static inline bool marker_counts(const struct waiter *waiter, const struct marker *marker)
{
    return marker->point || !waiter->timeline;
}

/* Whether recording another marker on its stream could block. When that ends, the waiter wakes the
 * submitter. */
static inline bool waiter_is_full(const struct waiter *waiter)
{
    return atomic_load(&waiter->length) >= waiter->engine->dev->max_markers;
}

/* A spare marker, or a new one. Inside the device's context. */
struct be_result evg_marker_take(struct waiter *waiter, enum be_marker_kind kind,
                                 struct marker **out);
/* Queues the marker, and takes over the reference to it. listener may be NULL. Returns whether a
 * listener was added, which it is not if its halt is set. */
bool evg_waiter_add(struct waiter *waiter, struct marker *marker, struct listener *listener);
/* Any thread. True if it was listening, and now will not be called. */
bool evg_listener_leave(struct listener *listener);
bool evg_waiter_is_idle(struct waiter *waiter);
/* Whether somebody listens to the newest marker. */
bool evg_waiter_is_listened_to(struct waiter *waiter);

/* Takes a reference to the marker that covers point, or to the oldest if point is 0. Returns NULL
 * if that has completed. */
struct marker *evg_marker_hold(struct waiter *waiter, uint64_t point);
void evg_marker_drop(struct waiter *waiter, struct marker *marker);  /* accepts NULL */
void evg_marker_unref(struct waiter *waiter, struct marker *marker); /* the same, under the lock */
/* Returns the result of a query or a wait on a marker, and loses the device if that is a fault. */
struct be_result evg_waiter_heed(struct waiter *waiter, struct be_result result);
/* Queries a marker. The calling thread must hold a reference to it. */
struct be_result evg_marker_query(struct waiter *waiter, const struct marker *marker);
/* Before these points are published: fills in when their tasks ran. */
void evg_note_ran(struct timeline *timeline, uint64_t first, uint64_t last, struct interval ran,
                  uint64_t all_expected);

/* Call this after raising busy_waiters. The watchdog clears armed and then loads busy_waiters, so
 * either it sees the work or this posts another round. */
static inline void engine_arm_watchdog(struct engine *engine)
{
    struct watchdog *watchdog = &engine->watchdog;

    if (!atomic_load(&watchdog->armed) && !atomic_exchange(&watchdog->armed, true))
        evg_workers_post(&watchdog->thread, &watchdog->round, clock_now() + WATCHDOG_ROUND);
}

#endif
