/* Telling a forked child from its parent, with no handler and no system call per check. */
#ifndef EVG_FORK_H
#define EVG_FORK_H

#include "base/base.h"

#include <unistd.h>

struct fork_guard {
    volatile bool *parent; /* on a page that Linux wipes in a child, where it can */
    pid_t pid;             /* compared instead if there is no such page */
};

void evg_fork_guard_init(struct fork_guard *guard);
void evg_fork_guard_free(struct fork_guard *guard);

static inline bool forked(const struct fork_guard *guard)
{
    return LIKELY(guard->parent) ? !*guard->parent : getpid() != guard->pid;
}

#endif
