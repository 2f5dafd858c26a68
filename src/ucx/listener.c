/* The public calls on listeners. Loop only. */
#include "ucx/ends.h"

#include <errno.h>

static void hang_up(struct end *end)
{
    evg_acceptor_close(&CONTAINER_OF(end, struct evgpu_listener, end)->acceptor);
}

static void open_retired(struct mail *mail)
{
    evg_end_retire(&CONTAINER_OF(mail, struct evgpu_listener, acceptor.retired)->end);
}

static int status_of(int error)
{
    if (error == EADDRINUSE)
        return EVGPU_EBUSY;
    return error == ENOMEM || error == ENOBUFS || error == EMFILE || error == ENFILE ? EVGPU_ENOMEM
                                                                                     : EVGPU_EINVAL;
}

static int open_listener(struct evgpu_listener *listener, const char *text,
                         const struct addrinfo *addresses)
{
    struct evgpu *gpu = listener->dev->gpu;
    struct acceptor *acceptor = &listener->acceptor;

    if (!listener->terms.trusted_network && !evg_address_is_loopback(addresses))
        return evg_hook()->fail(&gpu->loop.why, EVGPU_EINVAL, "%s " NOT_LOOPBACK, text);

    int status = evg_hub_of(gpu, &acceptor->hub);

    if (status)
        return status;
    acceptor->make = evg_peer_for_listener;
    acceptor->retired.open = open_retired;
    errno = evg_acceptor_open(acceptor, addresses);
    if (errno)
        return evg_hook()->fail(&gpu->loop.why, status_of(errno), "cannot listen at %s: %m", text);
    evg_socket_name(acceptor->fd, false, listener->address);
    evg_end_init(&listener->end, gpu, listener, hang_up);
    return 0;
}

int evgpu_listen(struct evgpu_device *dev, const char *address, const struct evgpu_peer_opts *opts,
                 evgpu_peer_fn accepted, void *arg, struct evgpu_listener **out)
{
    const struct hook *hook = evg_hook();
    struct evgpu_listener model = {.dev = dev, .accepted = accepted, .arg = arg};
    struct addrinfo *addresses;
    struct address parsed;

    if (out)
        *out = NULL;

    int status = evg_check_call(dev, address, opts, &parsed, &model.terms);

    if (status)
        return status;
    if (!out || !accepted)
        return hook->fail(device_why(dev), EVGPU_EINVAL, "%s is NULL", out ? "accepted" : "out");

    int code = evg_address_look_up(&parsed, false, &addresses);

    if (code)
        return hook->fail(device_why(dev), code == EAI_MEMORY ? EVGPU_ENOMEM : EVGPU_EINVAL,
                          "cannot find %s: %s", parsed.host, gai_strerror(code));

    struct evgpu_listener *listener = malloc(sizeof *listener);

    if (listener)
        *listener = model;
    status = listener ? open_listener(listener, address, addresses)
                      : hook->fail(device_why(dev), EVGPU_ENOMEM, "no memory for a listener");
    freeaddrinfo(addresses);
    if (status)
        free(listener);
    else
        *out = listener;
    return status;
}

const char *evgpu_listener_address(const struct evgpu_listener *listener)
{
    return listener ? listener->address : "";
}

void evgpu_listener_free(struct evgpu_listener *listener)
{
    if (listener && !forked(&listener->end.gpu->loop.fork))
        evg_end_disown(&listener->end);
}
