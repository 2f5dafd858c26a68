/* Every peer, whether or not this build has it. */
#ifndef BENCH_CATALOG_H
#define BENCH_CATALOG_H

#include "peers/peer.h"

enum {
    PEER_EVGPU,
    PEER_BASELINE,
    PEER_GRAPH,
    PEER_LIBUV,
    PEER_LIBEVENT,
    PEER_STARPU,
    PEER_CUDA_HOSTFUNC,
    PEER_CUDA_POLL,
    PEER_CUDA_SYNC,
    PEER_CUDA_GRAPH,
    PEER_OPENCL_CALLBACK,
    PEER_FIRST_COME,
    PEER_FIXED_DELAY,
    PEER_ECHO,
    PEER_BY_HAND,
    PEER_UCX,
    PEER_PERFTEST,
    PEER_NIXL,
    PEERS
};

extern const struct peer peers[PEERS];

const struct peer_ops *peer_ops(const struct trial *trial);

#endif
