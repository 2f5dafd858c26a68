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
    /* Mail to the loop, which sets their open functions. Each is posted at most once, in this
     * order. retired is the reply to close, and after it the hub never touches the connection. */
    struct mail opened, lost, retired;
    int status; /* these two are written before lost is posted */
    char sentence[ADDRESS_TEXT + 200];
    struct mail begin, close; /* from the loop */

    /* An accepted connection belongs to its acceptor until it has proved that it has the key. judge
     * is called once with the outcome, and may free a connection that has failed. */
    void (*judge)(struct connection *connection, bool proven);
    struct acceptor *acceptor;
    struct list link;
    uint64_t accepted_at;

    struct chore on_socket, on_wire, on_start;
    bool dialling, announced;
    bool watching; /* the hub is watching the wire's descriptor */
    bool parted;   /* it has said goodbye */
    bool released; /* the loop has let go of it */
    uint64_t heard_at, beat_at;
    uint64_t wired_by;    /* 0, or the deadline for the first message through UCX */
    uint64_t stuck_since; /* 0, or since when UCX has made no progress but cannot be armed */
    void *other_address;  /* the peer's UCX address, until the endpoint has been made */
    struct dial dial;
    struct control control;
    struct exchange exchange;
};

/* Any thread. */
void evg_connection_init(struct connection *connection, struct hub *hub, struct evgpu_device *dev,
                         const struct terms *terms);
/* The open functions of the loop's two mails. The loop sets dial.address before it posts begin. */
void evg_connection_begin(struct mail *begin);
void evg_connection_close(struct mail *close);
void evg_connection_accept(struct connection *connection, int fd);
/* Drops a connection that has yet to prove that it has the key. It calls judge. */
void evg_connection_reject(struct connection *connection);

#endif
