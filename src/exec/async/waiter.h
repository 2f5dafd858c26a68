/* A waiter: the thread that sleeps in the driver until a timeline's awaited tasks have ended. */
#ifndef EVG_WAITER_H
#define EVG_WAITER_H

#include "exec/async/marker.h"

/* Its queue and stopping are guarded by the timeline's lock. */
struct waiter {
    struct timeline *timeline;
    pthread_t thread;
    pthread_cond_t wake;
    struct marker *first, *last;
    bool stopping;
    atomic_int state;  /* settles who frees this struct if the driver never wakes the thread */
    uint64_t last_end; /* its thread's own: where the last timed task ended */
};

int evg_waiter_start(struct timeline *timeline); /* 0 or an errno value */
void evg_waiter_stop(struct timeline *timeline);
/* Under the timeline's lock. */
void evg_waiter_add(struct waiter *waiter, struct marker *marker);

#endif
