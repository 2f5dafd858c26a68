/* What the loop shares with the threads that drive a device.
 *
 * A timeline is a stream as they see it: each task handed to it gets the next point, and they
 * publish the last point that has finished. The engine is the device, as they see that. */
#ifndef EVG_TIMELINE_H
#define EVG_TIMELINE_H

#include "base/eventcount.h"
#include "base/mailbox.h"
#include "base/spin.h"
#include "base/workers.h"
#include "exec/task.h"

#define MAX_TIMELINES 256
#define MAX_WAITS 4 /* of one task */

struct wait {
    struct timeline *timeline;
    uint64_t point;
    void *owner; /* the loop's stream for that timeline */
};

struct interval {
    uint64_t start, end; /* by clock_now() */
};

/* What goes with one point of a timeline. */
struct point_data {
    struct wait waits[MAX_WAITS]; /* the loop writes these before it hands the task over */
    struct interval ran;          /* of a timed task: written before the point is published */
    struct marker *marker;        /* the submitter writes it, under the timeline's lock */
};

struct timeline {
    struct engine *engine;
    struct submitter *submitter;
    struct ring *ring; /* the one of the submitter's that its tasks go in */
    struct be_stream *stream;
    bool borrowed;
    struct point_data *points;
    uint64_t mask;
    CACHE_GAP(gap1);
    _Atomic uint64_t retired;   /* loop: it has dealt with every point up to this one */
    _Atomic uint64_t requested; /* loop: the watchdog is to poll up to this point */
    CACHE_GAP(gap2);
    _Atomic uint64_t finished; /* stored before the doorbell is rung and progress is woken */
    CACHE_GAP(gap3);
    struct eventcount progress; /* a synchronous device's threads sleep here for each other */
    CACHE_GAP(gap4);

    /* The rest is only for an asynchronous device. */
    pthread_mutex_t feeding; /* held by the thread that is queueing work on stream */
    pthread_mutex_t lock;    /* guards markers and the waiter; no driver call is made under it */
    _Atomic uint64_t issued; /* submitter: it has let go of every task up to this point */
    uint64_t given;          /* submitter: the waiter has every awaited marker up to this point */
    uint64_t last_timed, last_awaited; /* submitter */
    struct marker *spare[BE_MARKER_KINDS];
    struct waiter *waiter;
    struct list link;               /* in the watchdog's timelines */
    struct timeline *next_newcomer; /* until then */
};

/* Owned by loss.c. Any thread. */
struct engine_loss {
    /* 0, or the driver's code. Stored before a timeline's finished, so the loop sees the loss when
     * it sees a point that the loss cut short. */
    atomic_int code;
    atomic_bool stopped; /* a fault has stopped all work. Stored before code, if it is the cause */
    /* Posted when the device is lost, and when a halted chain's function has returned. The loop
     * sets its open function, which clears nudged before it looks for either. */
    struct mail nudge;
    atomic_bool nudged;
};

/* Owned by async/watchdog.c. */
struct watchdog {
    struct workers thread;
    struct job round, probe;
    uint32_t failed_entries;       /* its own thread's: into the context, in a row */
    atomic_bool armed;             /* a round is queued */
    atomic_bool probing;           /* loop: an idle device is to be probed too */
    _Atomic uint64_t requested_at; /* loop: when it last raised a timeline's requested */
    _Atomic uint64_t polled_at;    /* submitter: its last poll in polling mode; otherwise 0 */
    pthread_mutex_t lock;          /* held for a whole round, so never taken by a running loop */
    struct list timelines;
    _Atomic(struct timeline *) newcomers; /* the next holder of lock moves these to timelines */
};

struct engine {
    const struct engine_type *type;
    struct be_device *dev;
    struct mailbox *mailbox;
    struct spin_policy *policy;
    uint32_t depth;
    struct engine_loss loss;
    struct affinity affinity; /* for its threads */
    CACHE_GAP(gap);

    /* The rest is only for an asynchronous device. */
    struct submitter *submitter;
    atomic_uint sleeping_markers; /* those that waiters have */
    atomic_uint direct_count;     /* see async/direct.h */
    atomic_bool abandoned;        /* a waiter never came back from the driver */
    struct watchdog watchdog;
};

/* How one kind of device is driven: sync/ or async/. Each int is 0 or an errno value. */
struct engine_type {
    int (*start)(struct engine *engine);
    void (*stop)(struct engine *engine);
    int (*start_timeline)(struct timeline *timeline, bool urgent);
    void (*stop_timeline)(struct timeline *timeline);
    /* See their namesakes in engine.h. */
    void (*request_completion)(struct timeline *timeline, uint64_t point);
    void (*probe_when_idle)(struct engine *engine, bool wanted);
    bool (*busy)(struct engine *engine);
};

static inline struct point_data *point_data(const struct timeline *timeline, uint64_t point)
{
    return &timeline->points[point & timeline->mask];
}

#endif
