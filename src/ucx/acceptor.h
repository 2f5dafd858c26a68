/* A listening socket, and its strangers: connections that have yet to prove that they have the key.
 * The hub's thread only. */
#ifndef EVG_UCX_ACCEPTOR_H
#define EVG_UCX_ACCEPTOR_H

#include "ucx/connection.h"

struct acceptor {
    struct hub *hub;
    int fd;
    /* Returns a new connection, at the start of a block from malloc; or NULL. */
    struct connection *(*make)(struct acceptor *acceptor);
    struct mail begin, close; /* from the loop */
    struct mail retired;      /* the reply to close. The loop sets its open function */

    struct chore chore;
    bool watching;
    struct list strangers; /* oldest first */
    uint32_t stranger_count;
};

/* Loop. Binds the first of the addresses that it can, and listens. 0 or an errno value. */
int evg_acceptor_open(struct acceptor *acceptor, const struct addrinfo *addresses);
/* Loop. The port is free when this returns. */
void evg_acceptor_close(struct acceptor *acceptor);

#endif
