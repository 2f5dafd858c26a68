/* Looks a name up on a worker, and tries its addresses in turn. The hub's thread only. */
#ifndef EVG_UCX_DIAL_H
#define EVG_UCX_DIAL_H

#include "ucx/address.h"
#include "ucx/hub.h"

#define NOT_LOOPBACK "is not a loopback address; other machines take trusted_network and a key"

struct dial {
    /* The connection sets these. If it sets addresses there is no lookup, and evg_dial_stop() frees
     * them. */
    struct hub *hub;
    struct chore *chore; /* that calls evg_dial_advance() */
    struct address address;
    struct addrinfo *addresses;
    bool loopback_only;

    bool looking_up; /* while set, a worker may write found and code, and post looked_up */
    struct job lookup;
    struct addrinfo *found;
    int code;
    struct mail looked_up;
    const struct addrinfo *next;
    int fd, error;
    uint64_t deadline, attempt_ends;
    /* Why it has failed, as the end of a sentence that starts with the peer. */
    int status;
    char cause[160];
};

void evg_dial_start(struct dial *dial, uint64_t deadline);
/* Hands over a connected socket. Otherwise gives -1, and sets status unless it is still trying. */
int evg_dial_advance(struct dial *dial);
/* A lookup that has begun goes on, and runs the chore when it ends. Call this again then. */
void evg_dial_stop(struct dial *dial);

#endif
