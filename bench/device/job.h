/* A request, as the harness hands it to a peer. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include <stdbool.h>
#include <stdint.h>

/* One of the depth requests that can be in flight. Only the loop writes it, but for next. */
struct job {
    _Alignas(64) struct job *next; /* the peer's while it has the job */
    void (*done)(struct job *job, bool served);
    struct load *load;
    void *own;          /* the peer's */
    uint32_t *in, *out; /* host memory of the trial's size, from the peer, if the work needs it */
    uint64_t started;   /* 0 if this one is not timed */
    uint32_t stamp;
    bool in_flight;
};

/* The peer may be given the job again before these return. */
static inline void job_done(struct job *job)
{
    job->done(job, true);
}

/* For a job with a deadline: it was refused, or its time ran out. */
static inline void job_dropped(struct job *job)
{
    job->done(job, false);
}

#endif
