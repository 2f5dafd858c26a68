/* Both ends of a connection, on the fixture's handle. $PEERS_OVER is "tcp", or else they share
 * memory. evgpu_free() frees what a test leaves. */
#ifndef TESTS_PEERS_PAIR_H
#define TESTS_PEERS_PAIR_H

#include <evgpu/peer.h>

#include "support/harness.h"

extern struct evgpu_listener *listener;
extern struct evgpu_peer *near, *far; /* far is the last that the listener accepted */
extern unsigned accepted_count;

#define PAIR(suite, name) HARNESS_TEST(suite, name, (fixture_open(NULL, NULL), pair_open()))
#define PEER_OPTS(...) \
    (&(struct evgpu_peer_opts){.size = sizeof(struct evgpu_peer_opts), __VA_ARGS__})

bool over_tcp(void);
struct evgpu_peer_opts *pair_opts(void);
void keep_peer(struct evgpu_peer *peer, void *arg);
void pair_listen(void);
/* Into near. */
struct outcome *connecting(const char *address, const struct evgpu_peer_opts *opts);
void pair_connect(void);
void pair_open(void);
struct outcome *peer_lost(struct evgpu_peer *peer, bool expected);
/* A new gate, at which the hub stops before it sends a fragment. */
struct gate *fragment_gate(void);

/* Each adds one step on all of buf, and returns chain. near sends, and far receives. */
struct evgpu_chain *step_send(struct evgpu_chain *chain, uint64_t tag, struct evgpu_buf *buf);
struct evgpu_chain *step_receive(struct evgpu_chain *chain, uint64_t tag, struct evgpu_buf *buf);
#define sending(tag, buf) submit(step_send(chain_new(), tag, buf))
#define receiving(tag, buf) submit(step_receive(chain_new(), tag, buf))
/* A transfer each way. So the connection lives, and each end has heard what the other had said. */
void round_trip(void);

#endif
