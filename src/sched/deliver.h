/* A chain as an op: its callbacks, and cancelling it. */
#ifndef EVG_DELIVER_H
#define EVG_DELIVER_H

#include "sched/chain.h"

extern const struct op_type evg_chain_type;

/* Its device is lost. */
void evg_chain_lose(struct evgpu_chain *chain);
/* Has each cancelled chain whose done waits for a function look again. */
void evg_recall_lingering(struct evgpu *gpu);
/* Nobody is waiting for it. It runs on, but is cancelled where it would wait for something outside.
 */
void evg_chain_desert(struct evgpu_chain *chain);
/* Ends the done of a chain that stays open. */
void evg_chain_close(struct evgpu_chain *chain);

#endif
