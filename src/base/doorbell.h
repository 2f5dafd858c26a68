/* The handle's eventfd. News is published in memory; the descriptor is written only when the
 * loop has armed it, so a busy loop costs the other threads no system call.
 *
 *     loop                                        any thread
 *     evg_doorbell_arm()                          store the news (seq_cst)
 *     news (seq_cst)? doorbell_ring()             doorbell_ring()
 */
#ifndef EVG_DOORBELL_H
#define EVG_DOORBELL_H

#include "base/base.h"

struct doorbell {
    atomic_bool armed; /* set by the loop; cleared by it, or by whoever then writes fd */
    int fd;
};

int evg_doorbell_open(struct doorbell *bell); /* 0 or an errno value */
void evg_doorbell_close(struct doorbell *bell);
/* Makes the descriptor readable anew, armed or not. */
void evg_doorbell_write(struct doorbell *bell);
/* Resets the eventfd, so that it is not readable, and then arms the doorbell. */
void evg_doorbell_arm(struct doorbell *bell);
/* Blocks until the descriptor is readable, or for a short while. */
void evg_doorbell_wait(struct doorbell *bell);

static inline void doorbell_disarm(struct doorbell *bell)
{
    if (atomic_load_explicit(&bell->armed, memory_order_relaxed))
        atomic_store(&bell->armed, false);
}

static inline void doorbell_ring(struct doorbell *bell)
{
    if (atomic_load(&bell->armed) && atomic_exchange(&bell->armed, false))
        evg_doorbell_write(bell);
}

#endif
