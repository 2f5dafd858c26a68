/* Deciding whether to spin before sleeping. Spinning pays only while waits are short and a core
 * is free, and each thread learns both from its own recent tries. */
#ifndef EVG_SPIN_H
#define EVG_SPIN_H

#include "base/base.h"

/* One for each handle. */
struct spin_policy {
    uint32_t mode; /* EVGPU_WAIT_* */
    uint32_t cores;
    atomic_uint invitations; /* raised when a thread finds that spinning pays again */
    CACHE_GAP(gap);
    atomic_uint spinning; /* library threads that are spinning; one core is left to the loop */
    CACHE_GAP(end);
};

/* One for each place where a thread waits. */
struct spinner {
    struct spin_policy *policy;
    bool uncounted;       /* left out of policy->spinning, since the thread has a core anyway */
    uint64_t patience;    /* nanoseconds added to each spin */
    bool missed;          /* its last spin ended with nothing ready */
    unsigned invitations; /* the policy's, when it last looked */
    uint32_t skip;        /* waits to sleep through before the next try */
    uint32_t penalty;     /* what skip became after the last miss */
    uint64_t resume_at;   /* no spins before this time, since the last was preempted */
};

/* Polls ready for a short while, if that has been paying off. Returns its last answer. */
bool evg_spin(struct spinner *spinner, bool (*ready)(void *arg), void *arg);

#endif
