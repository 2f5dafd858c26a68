/* A connection's life on the hub's thread: its handshake, its heartbeats and its end. */
#ifndef EVG_UCX_CONNECTION_H
#define EVG_UCX_CONNECTION_H

#include "ucx/control.h"
#include "ucx/dial.h"
#include "ucx/exchange.h"

#define WAS_FREED "the peer has been freed at this end"

struct connection {
    struct hub *hub;
    struct terms terms;
    char name[ADDRESS_TEXT]; /* of the other end */
    /* To the loop, which sets their open. Each is posted at most once, in this order. The last
     * answers close, and the hub then has no more use for the connection. */
    struct mail opened, lost, retired;
    int status; /* these two are written before lost is posted */
    char sentence[ADDRESS_TEXT + 200];
    struct mail begin, close; /* from the loop */

    /* Until an accepted one has shown the key, it is its acceptor's. That is told the verdict
     * once, and may free a connection that has failed. */
    void (*judge)(struct connection *connection, bool proven);
    struct acceptor *acceptor;
    struct list link;
    uint64_t accepted_at;

    struct chore on_socket, on_wire, on_start;
    bool dialling, announced;
    bool watching; /* the wire's descriptor */
    bool parted;   /* it has said goodbye */
    bool released; /* by the loop */
    uint64_t heard_at, beat_at;
    uint64_t wired_by;    /* 0, or when the first note has to have come */
    uint64_t stuck_since; /* 0, or since when UCX could neither move nor sleep */
    void *other_address;  /* UCX's, until the endpoint has been made */
    struct dial dial;
    struct control control;
    struct exchange exchange;
};

/* Any thread. */
void evg_connection_init(struct connection *connection, struct hub *hub, struct evgpu_device *dev,
                         const struct terms *terms);
/* These open the loop's two messages. Before the first, the loop has given dial its address. */
void evg_connection_begin(struct mail *begin);
void evg_connection_close(struct mail *close);
void evg_connection_accept(struct connection *connection, int fd);
/* For one that has yet to show the key. It calls judge. */
void evg_connection_reject(struct connection *connection);

#endif
