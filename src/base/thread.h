/* Starting a library thread, and the cores that it may use. */
#ifndef EVG_THREAD_H
#define EVG_THREAD_H

#include "base/base.h"

#include <pthread.h>
#include <sched.h>

/* A thread's affinity. A new thread inherits its creator's, and servers pin their loops to one
 * core, so whatever starts threads later keeps the affinity that it was made with. */
struct affinity {
    bool known;
    cpu_set_t cores;
};

/* The calling thread's. */
void evg_affinity_get(struct affinity *affinity);
/* Sets the calling thread's affinity to wanted, if the system allows. evg_affinity_set(before)
 * undoes that. */
void evg_affinity_swap(const struct affinity *wanted, struct affinity *before);
void evg_affinity_set(const struct affinity *affinity);

/* The thread gets name (at most 15 bytes) and blocks all signals but those of its own faults.
 * 0 or an errno value. */
int evg_thread_start(pthread_t *thread, const char *name, const struct affinity *affinity,
                     void *(*run)(void *), void *arg);

#endif
