/* A server with several loops opens its GPU once on each. Those devices are siblings: they all draw
 * on one GPU's memory, and a driver call by one can stall the work of all. */
#ifndef EVG_SIBLINGS_H
#define EVG_SIBLINGS_H

#include "exec/engine.h"

#include <sys/types.h>

/* One open device. */
struct sibling {
    struct engine *engine;
    struct idle_slabs *idle[2]; /* of its two pools */
    pid_t process;              /* a forked child inherits its parent's list */
    struct list link;           /* under the list's lock, as the next two */
    unsigned visitors;
    bool leaving;
};

void evg_sibling_join(struct sibling *sibling);
/* Blocks until no other device's worker is visiting it. */
void evg_sibling_leave(struct sibling *sibling);
/* On one of self's workers. Calls visit for self and for each sibling, which stays open meanwhile.
 * Returns whether any call returned true. */
bool evg_siblings_visit(struct sibling *self, bool (*visit)(struct sibling *sibling));

#endif
