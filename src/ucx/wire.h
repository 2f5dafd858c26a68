/* A connection's UCX worker and endpoint. Each has a worker of its own, so no peer can reach
 * another's transfers, and destroying it makes UCX let go of all memory. The hub's thread only. */
#ifndef EVG_UCX_WIRE_H
#define EVG_UCX_WIRE_H

#include "ucx/context.h"
#include "ucx/protocol.h"

/* Bytes for UCX to read or write. They and the list stay valid until the request has ended. */
struct bytes {
    void *address; /* unless there is a list */
    size_t size;
    ucp_dt_iov_t *list;
    size_t count;
    bool on_device;
};

struct request {
    struct list link;
    struct wire *wire;
    void *handle;                           /* UCX's, while it runs */
    void (*ended)(struct request *request); /* called by evg_wire_collect() */
    bool failed;
};

/* Valid only in the call that gets it. */
struct message {
    enum message_id id;
    const void *header;
    size_t header_size;
    void *data; /* its bytes or, for an offer (a rendezvous), what evg_wire_fetch() takes */
    size_t size;
    bool is_offer;
};

struct wire {
    void (*receive)(struct wire *wire, const struct message *message);
    ucp_worker_h worker;
    ucp_ep_h endpoint; /* NULL unless it can receive */
    int fd;            /* readable once the armed worker has news */
    bool has_cuda;
    struct request connecting;
    bool connected;       /* connecting has succeeded */
    ucs_status_t failure; /* the first */
    struct list running, ended;
};

/* Makes the worker. *address is from malloc. */
ucs_status_t evg_wire_open(struct wire *wire, const struct context *context, void **address,
                           size_t *size);
ucs_status_t evg_wire_connect(struct wire *wire, const void *address);
/* Both act by force, and in any state. After evg_wire_disconnect() the wire sends and receives
 * nothing. After evg_wire_close() every request has also ended, and waits for
 * evg_wire_collect(). */
void evg_wire_disconnect(struct wire *wire);
void evg_wire_close(struct wire *wire);

void evg_wire_send(struct wire *wire, enum message_id id, const void *header, size_t header_size,
                   struct bytes bytes, struct request *request);
/* Inside receive. An offer that is not fetched there is declined. */
void evg_wire_fetch(struct wire *wire, const struct message *offer, struct bytes bytes,
                    struct request *request);
/* Each returns whether it did anything. The first calls receive. */
bool evg_wire_progress(struct wire *wire);
bool evg_wire_collect(struct wire *wire);
/* Returns false if UCX has more to do. The hub must not sleep on fd then. */
bool evg_wire_arm(struct wire *wire);

static inline bool wire_can_send(const struct wire *wire)
{
    return wire->endpoint && wire->connected;
}

static inline void wire_init(struct wire *wire,
                             void (*receive)(struct wire *wire, const struct message *message))
{
    *wire = (struct wire){.receive = receive, .fd = -1};
    list_init(&wire->running);
    list_init(&wire->ended);
}

#endif
