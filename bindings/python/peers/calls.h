/* libevgpu-ucx's functions, which evgpu._peers gives to evgpu._core in a capsule. Loading UCX
 * patches munmap(), and it may not be installed, so only a program that wants peers imports that.
 */
#ifndef EVGPU_PYTHON_CALLS_H
#define EVGPU_PYTHON_CALLS_H

#include <evgpu/peer.h>

#define PEER_CAPSULE "evgpu._peers.calls"
#define PEER_CALLS(X) \
    X(listen)         \
    X(listener_address) X(listener_free) X(connect) X(peer_on_lost) X(peer_free) X(send) X(receive)
#define PEER_DECLARE(name) __typeof__(evgpu_##name) *name;

struct peer_calls {
    PEER_CALLS(PEER_DECLARE)
    /* Where pip has compiled the libraries in, no linker gives the one the other's hook. */
    const struct hook *hook;
};

const struct hook *evg_hook(void);

#endif
