/* Looks a name up on a worker, and tries its addresses in turn. The hub's thread only. */
#ifndef EVG_UCX_DIAL_H
#define EVG_UCX_DIAL_H

#include "ucx/address.h"
#include "ucx/hub.h"

#define NOT_LOOPBACK "is not a loopback address; other machines take trusted_network and a key"

struct dial {
    /* Whoever dials sets these. It may know the addresses already, which are then the dial's. */
    struct hub *hub;
    struct chore *chore; /* that calls evg_dial_advance() */
    struct address address;
    struct addrinfo *addresses;
    bool loopback_only;

    bool
        looking_up; /* until that is false, a worker may write found and code, and post looked_up */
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
/* A connected socket, which is then the caller's; or -1, with a status unless it is still trying.
 */
int evg_dial_advance(struct dial *dial);
/* A lookup that has begun goes on, and runs the chore when it ends. Call this again then. */
void evg_dial_stop(struct dial *dial);

#endif
