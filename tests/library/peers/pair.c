#include "pair.h"

#include <stdlib.h>
#include <string.h>

#include "spy.h"

struct evgpu_listener *listener;
struct evgpu_peer *near, *far;
unsigned accepted_count;

bool over_tcp(void)
{
    const char *over = getenv("PEERS_OVER");

    return over && strcmp(over, "tcp") == 0;
}

struct evgpu_peer_opts *pair_opts(void)
{
    static struct evgpu_peer_opts opts;

    opts = *PEER_OPTS(.key = over_tcp() ? "a test's key" : NULL, .trusted_network = over_tcp());
    return &opts;
}

void keep_peer(struct evgpu_peer *peer, void *arg)
{
    (void)arg;
    far = peer;
    accepted_count++;
}

void pair_listen(void)
{
    gives(evgpu_listen(dev, "127.0.0.1:0", pair_opts(), keep_peer, NULL, &listener), 0);
}

struct outcome *connecting(const char *address, const struct evgpu_peer_opts *opts)
{
    struct outcome *outcome = outcome_once();

    return accepted(outcome, evgpu_connect(dev, address, opts, &near, record, outcome));
}

void pair_connect(void)
{
    far = NULL;
    succeeds(connecting(evgpu_listener_address(listener), pair_opts()));
    RUN_UNTIL(far);
}

void pair_open(void)
{
    pair_listen();
    pair_connect();
}

struct outcome *peer_lost(struct evgpu_peer *peer, bool expected)
{
    struct outcome *outcome = expected ? outcome_once() : outcome_never();

    evgpu_peer_on_lost(peer, record, outcome);
    return outcome;
}

static struct gate *_Atomic gate_for_fragments;

static void pass_gate(void)
{
    gate_step(NULL, gate_for_fragments);
}

struct gate *fragment_gate(void)
{
    gate_for_fragments = gate_new();
    spy.before_fragment = pass_gate;
    return gate_for_fragments;
}

struct evgpu_chain *step_send(struct evgpu_chain *chain, uint64_t tag, struct evgpu_buf *buf)
{
    evgpu_send(chain, near, tag, buf, NULL, 0);
    return chain;
}

struct evgpu_chain *step_receive(struct evgpu_chain *chain, uint64_t tag, struct evgpu_buf *buf)
{
    evgpu_receive(chain, far, tag, buf, NULL, 0);
    return chain;
}

void round_trip(void)
{
    static uint64_t tag = (uint64_t)1 << 40;
    struct evgpu_buf *sent = host_words(64, (uint32_t)++tag), *between = host_buf(64);
    struct evgpu_buf *back = host_buf(64);
    struct evgpu_chain *there = step_send(chain_new(), tag, sent);
    struct evgpu_chain *echo = step_receive(chain_new(), tag, between);

    evgpu_receive(there, near, tag, back, NULL, 0);
    evgpu_send(echo, far, tag, between, NULL, 0);

    struct outcome *echoed = submit(echo);

    run(there);
    succeeds(echoed);
    holds(back, (uint32_t)tag);
}
