/* Ended jobs on their way from any thread to the loop, with no lock and no allocation. Only the
 * job that finds it empty has to wake the loop. */
#ifndef BENCH_INBOX_H
#define BENCH_INBOX_H

#include "peers/peer.h"

#include <stdatomic.h>

struct inbox {
    _Atomic(struct job *) newest;
    int bell;
};

/* True if the caller must wake the loop. Pairs with the exchange in inbox_deliver(). */
static inline bool inbox_push(struct inbox *inbox, struct job *job)
{
    struct job *newest = atomic_load_explicit(&inbox->newest, memory_order_relaxed);

    do
        job->next = newest;
    while (!atomic_compare_exchange_weak_explicit(&inbox->newest, &newest, job,
                                                  memory_order_release, memory_order_relaxed));
    return !newest;
}

/* Calls job_done() for each, oldest first. */
static inline void inbox_deliver(struct inbox *inbox)
{
    struct job *job = atomic_exchange_explicit(&inbox->newest, NULL, memory_order_acquire);
    struct job *oldest = NULL;

    while (job) {
        struct job *older = job->next;

        job->next = oldest;
        oldest = job;
        job = older;
    }
    while (oldest) {
        job = oldest;
        oldest = job->next;
        job_done(job);
    }
}

static inline void inbox_on_bell(void *arg)
{
    struct inbox *inbox = arg;

    bell_hush(inbox->bell);
    inbox_deliver(inbox);
}

/* For the peers that wake the loop through an eventfd. */
static inline void inbox_attach(struct inbox *inbox, struct loop *loop)
{
    inbox->bell = loop_bell(loop, inbox_on_bell, inbox);
}

static inline void inbox_post(struct inbox *inbox, struct job *job)
{
    if (inbox_push(inbox, job))
        bell_ring(inbox->bell);
}

#endif
