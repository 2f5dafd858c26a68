/* A chain as an op: its callbacks, and cancelling it. */
#ifndef EVG_DELIVER_H
#define EVG_DELIVER_H

#include "sched/chain.h"

extern const struct op_type evg_chain_type;

/* Fails a chain whose device is lost. */
void evg_chain_lose(struct evgpu_chain *chain);
/* Makes due each cancelled chain whose done is waiting for a function of the caller's to return. */
void evg_recall_lingering(struct evgpu *gpu);
/* For a batch's chain that all its items have left. It runs on, but is cancelled at any step that
 * waits for something outside the library. */
void evg_chain_desert(struct evgpu_chain *chain);
/* For a chain with stays_open: lets go of what its done could use. */
void evg_chain_close(struct evgpu_chain *chain);

#endif
