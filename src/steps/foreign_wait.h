/* A host step that waits for the caller's own stream or event. */
#ifndef EVG_FOREIGN_WAIT_H
#define EVG_FOREIGN_WAIT_H

#include "exec/async/foreign.h"

/* A step can be added to the chain. */
void evg_foreign_wait_add(struct evgpu_chain *chain, struct foreign foreign);

#endif
