/* Moves a transfer's bytes, a fragment at a time. The hub's thread only. */
#ifndef EVG_UCX_FRAGMENT_H
#define EVG_UCX_FRAGMENT_H

#include "ucx/transfer.h"

/* Gives free window slots to the sends that are in line. Returns whether it started any
 * fragment. */
bool evg_fragments_send(struct exchange *exchange);
/* The other end has answered the fragment in that window slot. False if there is no such
 * fragment. */
bool evg_fragment_answered(struct exchange *exchange, uint64_t slot, uint64_t serial, bool landed);
/* transfer: NULL, or the receive with that tag. False if the message breaks the protocol. */
bool evg_fragment_receive(struct exchange *exchange, struct transfer *transfer,
                          struct fragment_header header, const struct message *message);
/* The wire is closed and every transfer has failed, so no answer is to be waited for. */
void evg_fragments_give_up(struct exchange *exchange);

#endif
