/* Matches a connection's sends and receives by their tags. The hub's thread only. */
#ifndef EVG_UCX_EXCHANGE_H
#define EVG_UCX_EXCHANGE_H

#include "ucx/transfer.h"

/* Any thread. Transfers may start before its wire is connected. */
void evg_exchange_init(struct exchange *exchange, struct hub *hub, struct chore *chore,
                       struct evgpu_device *dev);
/* The open functions of a transfer's two mails. */
void evg_exchange_start(struct mail *start);
void evg_exchange_stop(struct mail *stop);
/* One round of UCX's work and our own. Returns whether there was any. */
bool evg_exchange_serve(struct exchange *exchange);
/* Once the wire is closed: completes the sends whose fragments, the goodbye says, had all
 * landed. */
void evg_exchange_take_goodbye(struct exchange *exchange, const struct goodbye *goodbye);
/* The wire is closed. Fails every transfer with that error message, now and from now on. Those that
 * are being staged end later, in evg_exchange_serve(). */
void evg_exchange_close(struct exchange *exchange, const char *sentence);

static inline bool exchange_is_idle(const struct exchange *exchange)
{
    return !exchange->windows[SENDS].used && !exchange->windows[RECEIVES].used;
}

#endif
