/* Chains that cross processes and machines, over UCX. This is a library of its own: link with
 * "pkg-config evgpu-ucx". The five rules of <evgpu/evgpu.h> hold, and the loop never enters UCX.
 *
 * Signal handlers stay as they were. A child that is forked between a handle's first listen or
 * connect and its evgpu_free() gets EVGPU_ENOTSUP from both. */
#ifndef EVGPU_PEER_H
#define EVGPU_PEER_H

#include <evgpu/evgpu.h>

#ifdef __cplusplus
extern "C" {
#endif

struct evgpu_listener;
struct evgpu_peer; /* one end of a connection */

struct evgpu_peer_opts {
    uint32_t size;
    /* This end loses a peer that answers nothing for this long, while idle or connecting too. One
     * whose loop is busy still answers. Default 10,000. */
    uint32_t silence_ms;
    /* Both ends need the same. It is never sent, and is not used after the call. */
    const char *key;
    /* Both ends need the same. 0: peers are this user's processes on this machine, bytes go through
     * shared memory, and UCX opens no port; an address that is not loopback is EVGPU_EINVAL. 1,
     * which needs a key: peers may be anywhere. UCX then opens ports at both ends, on the
     * connection's interface alone. Nothing is encrypted, and whoever reaches those ports can write
     * this process's memory. */
    uint32_t trusted_network, reserved;
};

/* address: "host:port" or "[IPv6]:port"; port 0 takes a free one, and one in use is EVGPU_EBUSY.
 * accepted runs on the loop for each peer that has shown the key, and owns it. Listeners and peers
 * do not count as pending, but an attached loop that runs hears of them. Blocks. */
typedef void (*evgpu_peer_fn)(struct evgpu_peer *peer, void *arg);
int evgpu_listen(struct evgpu_device *dev, const char *address, const struct evgpu_peer_opts *opts,
                 evgpu_peer_fn accepted, void *arg, struct evgpu_listener **out);
const char *evgpu_listener_address(const struct evgpu_listener *listener); /* with its real port */
void evgpu_listener_free(struct evgpu_listener *listener);                 /* its peers live on */

/* Writes *out only just before done(0). The id takes a cancel and a timeout. */
evgpu_id evgpu_connect(struct evgpu_device *dev, const char *address,
                       const struct evgpu_peer_opts *opts, struct evgpu_peer **out, evgpu_cb done,
                       void *arg);
/* Called once, with EVGPU_EPEER, if the peer is or gets lost, or frees its end; never once this end
 * is freed. Its steps then fail with EVGPU_EPEER. */
void evgpu_peer_on_lost(struct evgpu_peer *peer, evgpu_cb cb, void *arg);
/* Safe at any time: its unfinished steps, submitted or not, fail with EVGPU_EPEER. It does not fail
 * a send whose receive has ended with 0. evgpu_free() frees the peers and listeners still left. */
void evgpu_peer_free(struct evgpu_peer *peer);

struct evgpu_extent {
    size_t offset, size;
};

/* A send and a receive with the same tag are one transfer, whichever comes first. Use a tag once in
 * each direction of a connection; a request's id will do. The buffer is device or host memory of
 * the chain's handle, and is ordered and spoiled as by evgpu_copy_list(). The extents are copied,
 * and NULL means all of it. The two sides may cut the bytes differently, but if the totals differ
 * both fail with EVGPU_EINVAL. A receive's extents may not overlap.
 *
 * A send ends with 0 only when the receive has all the bytes, so two chains that each send before
 * they receive wait for each other. One that fails may have delivered them. A transfer that waits
 * holds up no other, and no stream.
 *
 * Failure travels with the data. If one side's step is skipped, cancelled, timed out or reads a
 * spoiled buffer, the other's fails with EVGPU_EDEPEND, unless all the bytes had arrived, and the
 * connection lives on. If it comes 65,536 such failures later, it may wait instead. A chain that is
 * refused uses no tag and tells nobody. After a cancel or a timeout, done does not wait for the
 * peer. Memory is held until UCX has let go: for a silent peer, at most until it is lost. */
void evgpu_send(struct evgpu_chain *chain, struct evgpu_peer *peer, uint64_t tag,
                struct evgpu_buf *src, const struct evgpu_extent *extents, size_t count);
void evgpu_receive(struct evgpu_chain *chain, struct evgpu_peer *peer, uint64_t tag,
                   struct evgpu_buf *dst, const struct evgpu_extent *extents, size_t count);

#ifdef __cplusplus
}
#endif
#endif
