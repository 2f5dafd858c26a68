/* Creating a chain, and accepting it when it is submitted. */
#ifndef EVG_ACCEPT_H
#define EVG_ACCEPT_H

#include "sched/chain.h"

#include <string.h>

/* Consumes the chain either way. */
evgpu_id evg_chain_accept(struct evgpu_chain *chain, evgpu_cb done, void *arg);
/* Returns 0, or a status with an error message if the chain could not be accepted. It does not
 * check max_chains. */
int evg_chain_check(struct evgpu_chain *chain);

static inline struct evgpu_chain *chain_new(struct evgpu_device *dev)
{
    struct evgpu_chain *chain = cell_new(&dev->gpu->loop.cells);

    if (UNLIKELY(!chain)) {
        evg_fail(device_why(dev), EVGPU_ENOMEM, "no memory for a chain");
        return NULL;
    }
    chain->dev = dev;
    chain->op.verdict = 0;
    chain->room = (char *)(chain + 1);
    chain->room_left = CELL_SIZE - sizeof *chain;
    chain->mistake = chain->priority = 0;
    chain->has_settings = false;
    memset(&chain->oldest, 0, sizeof *chain - offsetof(struct evgpu_chain, oldest));
    dev->gpu->refs++;
    return chain;
}

/* Ends the building of the chain, and gives it its rank. */
static inline void chain_begin(struct evgpu_chain *chain, uint64_t rank)
{
    chain->cursor = chain->oldest;
    chain->last = NULL;
    list_init(&chain->ticket.link);
    chain->ticket.rank = rank;
}

#endif
