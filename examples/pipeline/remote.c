/* Chunk n is two transfers: its length, with tag 2n, and its whole buffer, with tag 2n + 1. A
 * stream's chain is built before its length is known. The first chunk that is not full is the last.
 */
#include "remote.h"

#include <endian.h>
#include <errno.h>
#include <evgpu/peer.h>
#include <poll.h>
#include <stdio.h>

static struct evgpu_peer_opts opts_for(const char *key)
{
    return (struct evgpu_peer_opts){
        .size = sizeof(struct evgpu_peer_opts), .key = key, .trusted_network = key != NULL};
}

static void turn(struct evgpu *gpu)
{
    poll(&(struct pollfd){evgpu_fd(gpu), POLLIN, 0}, 1, -1);
    evgpu_dispatch(gpu);
}

static bool refuse(struct evgpu *gpu)
{
    fprintf(stderr, "pipeline: %s\n", evgpu_last_error(gpu));
    return false;
}

static void accepted(struct evgpu_peer *peer, void *arg)
{
    struct end *end = arg;

    if (end->peer)
        evgpu_peer_free(peer);
    else
        end->peer = peer;
}

bool remote_listen(struct end *end, struct evgpu *gpu, struct evgpu_device *dev, const char *key)
{
    struct evgpu_peer_opts opts = opts_for(key);
    struct evgpu_listener *listener;

    if (evgpu_listen(dev, end->name, &opts, accepted, end, &listener))
        return refuse(gpu);
    fprintf(stderr, "pipeline: listening at %s\n", evgpu_listener_address(listener));
    while (!end->peer)
        turn(gpu);
    evgpu_listener_free(listener);
    return true;
}

static void connected(int status, void *gpu)
{
    if (status)
        refuse(gpu);
}

bool remote_connect(struct end *end, struct evgpu *gpu, struct evgpu_device *dev, const char *key)
{
    struct evgpu_peer_opts opts = opts_for(key);

    if (evgpu_connect(dev, end->name, &opts, &end->peer, connected, gpu) < 0)
        return refuse(gpu);
    while (evgpu_pending(gpu))
        turn(gpu);
    return end->peer;
}

void remote_close(struct end *end)
{
    evgpu_peer_free(end->peer);
    end->peer = NULL;
}

static uint64_t tag_of(const struct chunk *chunk)
{
    return 2 * (chunk->offset / evgpu_buf_size(chunk->device));
}

static int take_length(void *const *args, void *arg)
{
    struct chunk *chunk = arg;
    uint64_t length = le64toh(*(const uint64_t *)args[0]);

    if (length > evgpu_buf_size(chunk->device))
        return EPROTO;
    chunk->length = length;
    return 0;
}

static int put_length(void *const *args, void *chunk)
{
    *(uint64_t *)args[0] = htole64(((const struct chunk *)chunk)->length);
    return 0;
}

void remote_add_receive(struct evgpu_chain *chain, struct chunk *chunk)
{
    struct evgpu_buf *length = evgpu_scratch(chain, EVGPU_BUF_HOST, sizeof(uint64_t));

    evgpu_receive(chain, chunk->io->in.peer, tag_of(chunk), length, NULL, 0);
    evgpu_receive(chain, chunk->io->in.peer, tag_of(chunk) + 1, chunk->device, NULL, 0);
    evgpu_call(chain, &EVGPU_IN(length), 1, take_length, chunk);
}

void remote_add_send(struct evgpu_chain *chain, struct chunk *chunk)
{
    struct evgpu_buf *length = evgpu_scratch(chain, EVGPU_BUF_HOST, sizeof(uint64_t));

    evgpu_call(chain, &EVGPU_OUT(length), 1, put_length, chunk);
    evgpu_send(chain, chunk->io->out.peer, tag_of(chunk), length, NULL, 0);
    evgpu_send(chain, chunk->io->out.peer, tag_of(chunk) + 1, chunk->device, NULL, 0);
}
