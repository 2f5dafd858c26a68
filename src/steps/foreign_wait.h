/* A host step that waits for the caller's own stream or event. */
#ifndef EVG_FOREIGN_WAIT_H
#define EVG_FOREIGN_WAIT_H

#include "exec/async/foreign.h"

/* can_add() must have succeeded. */
void evg_foreign_wait_add(struct evgpu_chain *chain, struct foreign foreign);

#endif
