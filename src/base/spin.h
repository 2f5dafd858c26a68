/* Deciding whether to spin before sleeping. Spinning pays only while waits are short and a core
 * is free, and each thread learns both from its own recent tries. */
#ifndef EVG_SPIN_H
#define EVG_SPIN_H

#include "base/base.h"

/* One for each handle. */
struct spin_policy {
    uint32_t mode; /* EVGPU_WAIT_* */
    uint32_t cores;
    atomic_uint invitations; /* counts the times that a thread has found spinning to pay again */
    CACHE_GAP(gap);
    atomic_uint spinning; /* library threads; one core is always left to the loop */
    CACHE_GAP(end);
};

/* One for each place where a thread waits. */
struct spinner {
    struct spin_policy *policy;
    bool uncounted;    /* the loop, or a thread in the middle of its work: it has a core anyway */
    uint64_t patience; /* added to each try */
    bool missed;       /* at its last try */
    unsigned invitations; /* the policy's, when it last looked */
    uint32_t skip;        /* waits to sleep through before the next try */
    uint32_t penalty;     /* what skip became after the last miss */
    uint64_t resume_at;   /* no tries before this time: the core was wanted */
};

/* Polls ready for a short while, if that has been paying off. Returns its last answer. */
bool evg_spin(struct spinner *spinner, bool (*ready)(void *arg), void *arg);

#endif
