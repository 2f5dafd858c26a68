/* Prints the address on which it could take peers. */
#include <evgpu/peer.h>

#include <stdio.h>

static void accepted(struct evgpu_peer *peer, void *arg)
{
    (void)arg;
    evgpu_peer_free(peer);
}

int main(void)
{
    struct evgpu *gpu;
    struct evgpu_device *dev;
    struct evgpu_listener *listener;

    if (evgpu_new(NULL, &gpu) || evgpu_device_open(gpu, "cpu", NULL, &dev) ||
        evgpu_listen(dev, "127.0.0.1:0", NULL, accepted, NULL, &listener))
        return 1;
    puts(evgpu_listener_address(listener));
    evgpu_free(gpu);
    return 0;
}
