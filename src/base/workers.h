/* A queue of jobs that may block, and the threads that run them. Threads start on demand. The
 * lock is held only to queue and unqueue, so the loop may post and cancel. */
#ifndef EVG_WORKERS_H
#define EVG_WORKERS_H

#include "base/line.h"
#include "base/thread.h"

/* To set one up, zero it and set run. The queue does not touch it once run has been called. */
struct job {
    void (*run)(struct job *job);
    union ticket ticket; /* in the due line; or, while the job is delayed, in later, by time */
    uint64_t latest;     /* 0, or the time after which it is passed over: see RANK_LATE */
    enum { JOB_IDLE, JOB_DUE, JOB_LATER } state;
};

struct workers {
    const char *name;
    struct affinity affinity; /* of the thread that called evg_workers_init() */
    pthread_mutex_t lock;     /* guards all that follows, and the links of queued jobs */
    pthread_cond_t wake, drained;
    struct line due;
    uint64_t turns; /* serial numbers, for ranks that have none */
    struct tree later;
    atomic_size_t due_count; /* may also be read without the lock, as a hint */
    uint64_t wakes_at;       /* when a sleeping thread will look again by itself */
    pthread_t *threads;
    uint32_t count, capacity, limit, busy;
    uint32_t hurried; /* above 0 during a flush: delayed jobs run at once */
    bool stopping;
};

void evg_workers_init(struct workers *workers, const char *name, uint32_t limit);
/* Starts the first thread if there is none, so that posting can never fail. 0 or an errno value. */
int evg_workers_start(struct workers *workers);
/* Runs job at time, or at once if that is 0. A job that is queued already keeps the earlier time.
 * Returns an errno value if there is no thread and none can be started.
 *
 * A job that posts to its own workers must not block afterwards: no other thread is woken, since
 * its own is expected to run the new job next. */
int evg_workers_post(struct workers *workers, struct job *job, uint64_t time);
/* Runs job as soon as all jobs of a lower rank have begun. It must not be queued already. Jobs from
 * evg_workers_post() are first come, first served. */
int evg_workers_post_ranked(struct workers *workers, struct job *job, uint64_t rank);
/* Gives such a job another rank and latest, if it is still queued. */
void evg_workers_rerank(struct workers *workers, struct job *job, uint64_t rank, uint64_t latest);
/* Raises the limit on threads by one, to make up for a thread that is stuck. */
void evg_workers_widen(struct workers *workers);
/* True if job was queued and now will not run. */
bool evg_workers_cancel(struct workers *workers, struct job *job);
/* Blocks until every job, delayed ones included, has run. */
void evg_workers_flush(struct workers *workers);
/* Flushes, and ends the threads. */
void evg_workers_stop(struct workers *workers);

#endif
