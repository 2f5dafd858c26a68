/* The loop's side of peers and listeners, and of the hub that serves them. Loop only. */
#ifndef EVG_UCX_ENDS_H
#define EVG_UCX_ENDS_H

#include "ucx/acceptor.h"

/* What a handle has once it has listened or connected. */
struct network {
    struct extension extension;
    struct hub hub;
    struct list ends;
    struct mail last; /* frees this, and the ends that are left */
};

/* What a peer and a listener have in common. block is freed with the last reference. */
struct end {
    struct evgpu *gpu;
    void *block;
    void (*hang_up)(struct end *end); /* tells the hub to let go of it */
    struct list link;                 /* in network->ends, while it is owned or served */
    bool owned, served;               /* by the caller; by the hub. Each holds a reference */
    bool hung_up;
    size_t refs;
};

struct evgpu_listener {
    struct end end;
    struct acceptor acceptor;
    struct evgpu_device *dev; /* the hub reads these two */
    struct terms terms;
    evgpu_peer_fn accepted;
    void *arg;
    char address[ADDRESS_TEXT];
};

struct evgpu_peer {
    struct connection connection;
    struct end end;
    bool opened, lost;
    /* Runs its first callback: its listener's accepted, or else evgpu_connect()'s done. */
    struct op greeting;
    bool greeted;
    struct evgpu_listener *listener;
    evgpu_cb done;
    void *arg;
    struct evgpu_peer **out;
    /* For evgpu_peer_on_lost(). */
    struct op notice;
    evgpu_cb on_lost;
    void *lost_arg;
};

/* These two give a status, with an error message. The second starts the handle's hub, if need
 * be. */
int evg_check_call(struct evgpu_device *dev, const char *address,
                   const struct evgpu_peer_opts *opts, struct address *parsed, struct terms *terms);
int evg_hub_of(struct evgpu *gpu, struct hub **out);

/* It is owned and served from now on. */
void evg_end_init(struct end *end, struct evgpu *gpu, void *block,
                  void (*hang_up)(struct end *end));
void evg_end_hang_up(struct end *end);
/* evg_end_disown(): the caller has let go of it, which also hangs up. evg_end_retire(): the hub
 * has. */
void evg_end_disown(struct end *end);
void evg_end_retire(struct end *end);
void evg_end_unref(struct end *end);

/* On the hub's thread, for an acceptor. */
struct connection *evg_peer_for_listener(struct acceptor *acceptor);

#endif
