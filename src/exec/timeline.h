/* The state that the loop and a device's threads both use.
 *
 * A timeline is a stream as those threads see it. Each task handed to it gets the next number,
 * called a point, and the threads publish the last point that has finished. An engine is a device
 * as they see it. */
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

/* For a task that calls functions. */
struct call_data {
    char *reason; /* from evgpu_fail(), set by the runner. The loop takes it, and leaves NULL */
    bool slow;    /* loop only: it is counted in the device's slow_calls */
};

/* What goes with one point of a timeline. */
struct point_data {
    struct wait waits[MAX_WAITS]; /* the loop writes these before it hands the task over */
    /* Written before the point is published, if its task is sampled. The task ran within ran,
     * perhaps along with others. all_expected is the sum of all their estimates. */
    struct interval ran;
    uint64_t all_expected;
    struct call_data call;
    struct marker *marker; /* the first at or after this point; under the waiter's lock */
};

/* A thread that gives tasks to the back end. A synchronous device has one for each timeline; any
 * other has one for all, and one more for the tasks that call functions of the caller's. */
struct submitter {
    struct engine *engine;
    pthread_t thread;
    atomic_bool stopping;
    struct eventcount wake;
    /* See async/async_engine.c for these two. */
    _Atomic(struct timeline *) arrivals;
    atomic_bool held_up;
    CACHE_GAP(gap1);
    struct spinner idling, waiting; /* the thread's own */
    CACHE_GAP(gap2);
};

struct timeline {
    struct engine *engine;
    struct submitter *submitter;
    struct be_stream *stream;
    bool borrowed, urgent;
    /* Two rings, indexed by point & mask. tasks is atomic because the loop may replace a withdrawn
     * task while the submitter prefetches it. */
    _Atomic(struct task *) *tasks;
    struct point_data *points;
    uint64_t mask;
    CACHE_GAP(gap1);
    _Atomic uint64_t flushed; /* loop: the submitter may take the tasks up to this point */
    CACHE_GAP(gap2);
    _Atomic uint64_t finished; /* stored before the doorbell is rung and progress is woken */
    CACHE_GAP(gap3);
    struct eventcount progress; /* a synchronous device's threads sleep here for each other */
    CACHE_GAP(gap4);

    /* The rest is only for an asynchronous device. */
    struct waiter *waiter;
    pthread_mutex_t feeding; /* held by the thread that is queueing work on stream */
    /* The loop adds one for each flush, and a submitter subtracts those that it has served. The
     * timeline belongs to a submitter while this is not 0. */
    atomic_uint flushes;
    struct timeline *next_arrival;
    /* The submitter writes the rest. */
    struct list link;
    _Atomic uint64_t issued; /* the submitter is done with every task up to this point */
    _Atomic uint64_t marked; /* other streams can wait for every point up to this one */
    uint64_t unmarked_since, unmarked_time; /* of the tasks after marked: see struct marker */
};

/* Owned by engine_loss.c. Any thread. */
struct engine_loss {
    /* 0, or the driver's code. Stored before a timeline's finished, so the loop sees the loss when
     * it sees a point that the loss cut short. */
    atomic_int code;
    atomic_bool stopped; /* a fault stopped all work. Stored before code, if it is the cause */
    /* Posted when the device is lost, when a halted chain's function has returned, and when a
     * pool's room has changed. The loop sets its open function, which clears nudged before it
     * looks. */
    struct mail nudge;
    atomic_bool nudged;
};

/* Owned by async/watchdog.c. */
struct watchdog {
    struct workers thread;
    struct job round, probe;
    uint32_t failed_entries; /* be_enter() failures in a row; the watchdog's thread only */
    atomic_bool armed;       /* a round is queued */
    atomic_bool probing;     /* loop: an idle device is to be probed too */
    atomic_bool stopping;
    pthread_mutex_t lock; /* held for a whole round, so never taken by a running loop */
    struct list waiters;  /* those that have a thread */
};

/* Owned by async/foreign.c: a waiter for one of the caller's own streams or events. */
struct lookout {
    struct waiter *waiter;
    struct be_stream *stream; /* made at its first wait for an event */
    const void *foreign;      /* what it last waited for */
};

struct engine {
    const struct engine_type *type;
    struct be_device *dev;
    struct mailbox *mailbox;
    struct spin_policy *policy;
    uint32_t depth; /* the most tasks that a timeline has at a time */
    struct engine_loss loss;
    struct affinity affinity; /* for its threads */
    CACHE_GAP(gap);

    /* The rest is only for an asynchronous device. */
    struct submitter *submitter;
    struct submitter *library; /* started by the loop before the first task that calls a function */
    atomic_uint busy_waiters;  /* those that have a marker to wait for */
    atomic_bool abandoned;     /* a waiter never came back from the driver */
    struct watchdog watchdog;
    struct lookout lookouts[MAX_LOOKOUTS];
};

/* How one kind of device is driven: sync.c or async/. Each int is 0 or an errno value. */
struct engine_type {
    int (*start)(struct engine *engine);
    void (*stop)(struct engine *engine);
    int (*start_timeline)(struct timeline *timeline);
    void (*stop_timeline)(struct timeline *timeline);
    /* See their namesakes in engine.h. The last three are optional. */
    void (*flush)(struct timeline *timeline);
    uint64_t (*withdraw)(struct timeline *timeline, uint64_t keep);
    void (*probe_when_idle)(struct engine *engine, bool wanted);
    int (*expect_calls)(struct engine *engine);
};

static inline struct point_data *point_data(const struct timeline *timeline, uint64_t point)
{
    return &timeline->points[point & timeline->mask];
}

static inline struct task *task_at(const struct timeline *timeline, uint64_t point)
{
    return atomic_load_explicit(&timeline->tasks[point & timeline->mask], memory_order_relaxed);
}

#endif
