/* remote.h in a build without libevgpu-ucx. */
#include "remote.h"

#include <stdio.h>

bool remote_listen(struct end *end, struct evgpu *gpu, struct evgpu_device *dev, const char *key)
{
    (void)gpu, (void)dev, (void)key;
    fprintf(stderr, "pipeline: %s: this build has no peers, which need UCX\n", end->name);
    return false;
}

bool remote_connect(struct end *end, struct evgpu *gpu, struct evgpu_device *dev, const char *key)
{
    return remote_listen(end, gpu, dev, key);
}

void remote_close(struct end *end)
{
    (void)end;
}

void remote_add_receive(struct evgpu_chain *chain, struct chunk *chunk)
{
    (void)chain, (void)chunk;
}

void remote_add_send(struct evgpu_chain *chain, struct chunk *chunk)
{
    (void)chain, (void)chunk;
}
