/* The public calls on peers, and their callbacks. Loop only. */
#include "ucx/ends.h"

#include <stdio.h>
#include <string.h>

static struct evgpu_peer *peer_of(struct connection *connection)
{
    return CONTAINER_OF(connection, struct evgpu_peer, connection);
}

static void hang_up(struct end *end)
{
    struct connection *connection = &CONTAINER_OF(end, struct evgpu_peer, end)->connection;

    post_to_hub(connection->hub, &connection->close, evg_connection_close);
}

static int tell_loss(const struct evgpu_peer *peer)
{
    return evg_hook()->fail(&peer->end.gpu->loop.why, peer->connection.status, "%s",
                            peer->connection.sentence);
}

/* ---- Callbacks ---- */

static void greet_listener(int status, void *arg)
{
    struct evgpu_peer *peer = arg;
    struct evgpu_listener *listener = peer->listener;

    (void)status;
    peer->greeted = true;
    if (listener->end.hung_up || peer->end.gpu->loop.closing)
        evg_end_disown(&peer->end);
    else
        listener->accepted(peer, listener->arg);
    evg_end_unref(&listener->end);
}

static void greet_caller(int status, void *arg)
{
    struct evgpu_peer *peer = arg;
    evgpu_cb done = peer->done;

    arg = peer->arg;
    peer->greeted = true;
    if (!status && !peer->opened)
        status = tell_loss(peer);
    if (status)
        evg_end_disown(&peer->end);
    else
        *peer->out = peer;
    done(status, arg);
}

static void deliver_notice(int status, void *arg)
{
    struct evgpu_peer *peer = arg;
    evgpu_cb cb = peer->on_lost;

    (void)status;
    peer->on_lost = NULL;
    if (cb && peer->end.owned && !peer->end.gpu->loop.closing)
        cb(tell_loss(peer), peer->lost_arg);
    evg_end_unref(&peer->end);
}

static void queue_notice(struct evgpu_peer *peer)
{
    if (!peer->lost || !peer->on_lost || peer->notice.next_due || peer->end.gpu->loop.closing)
        return;
    peer->end.refs++;
    peer->notice = (struct op){.done = deliver_notice, .arg = peer};
    evg_hook()->call(peer->end.gpu, &peer->notice);
}

/* ---- Mail from the hub ---- */

static void open_opened(struct mail *mail)
{
    struct evgpu_peer *peer = peer_of(CONTAINER_OF(mail, struct connection, opened));
    struct evgpu *gpu = peer->connection.hub->gpu;

    peer->opened = true;
    if (peer->listener) {
        evg_end_init(&peer->end, gpu, peer, hang_up);
        if (gpu->loop.closing) {
            evg_end_disown(&peer->end);
            return;
        }
        peer->listener->end.refs++;
    }
    if (!peer->greeted)
        evg_hook()->call(gpu, &peer->greeting);
}

static void open_lost(struct mail *mail)
{
    struct evgpu_peer *peer = peer_of(CONTAINER_OF(mail, struct connection, lost));

    peer->lost = true;
    evg_end_hang_up(&peer->end);
    if (!peer->greeted && !peer->opened)
        evg_hook()->call(peer->end.gpu, &peer->greeting);
    queue_notice(peer);
}

static void open_retired(struct mail *mail)
{
    evg_end_retire(&peer_of(CONTAINER_OF(mail, struct connection, retired))->end);
}

/* Any thread. */
static struct evgpu_peer *new_peer(struct hub *hub, struct evgpu_device *dev,
                                   const struct terms *terms, evgpu_cb greet)
{
    struct evgpu_peer *peer = calloc(1, sizeof *peer);

    if (!peer)
        return NULL;
    evg_connection_init(&peer->connection, hub, dev, terms);
    peer->connection.opened.open = open_opened;
    peer->connection.lost.open = open_lost;
    peer->connection.retired.open = open_retired;
    peer->greeting = (struct op){.done = greet, .arg = peer};
    return peer;
}

struct connection *evg_peer_for_listener(struct acceptor *acceptor)
{
    struct evgpu_listener *listener = CONTAINER_OF(acceptor, struct evgpu_listener, acceptor);
    struct evgpu_peer *peer =
        new_peer(acceptor->hub, listener->dev, &listener->terms, greet_listener);

    if (!peer)
        return NULL;
    peer->listener = listener;
    return &peer->connection;
}

/* ---- The public calls ---- */

/* A numeric address is checked here, so that a wrong one is refused at once. The hub looks up
 * names. */
static int aim(struct connection *connection, const struct address *address, struct why *why)
{
    struct dial *dial = &connection->dial;

    dial->address = *address;
    (void)snprintf(connection->name, sizeof connection->name,
                   strchr(address->host, ':') ? "[%s]:%s" : "%s:%s", address->host, address->port);
    if (strcmp(address->port, "0") == 0)
        return evg_hook()->fail(why, EVGPU_EINVAL,
                                "%s has port 0; evgpu_listener_address() gives the real one",
                                connection->name);
    if (evg_address_look_up(address, true, &dial->addresses) == 0 && dial->loopback_only &&
        !evg_address_is_loopback(dial->addresses))
        return evg_hook()->fail(why, EVGPU_EINVAL, "%s " NOT_LOOPBACK, connection->name);
    return 0;
}

evgpu_id evgpu_connect(struct evgpu_device *dev, const char *address,
                       const struct evgpu_peer_opts *opts, struct evgpu_peer **out, evgpu_cb done,
                       void *arg)
{
    const struct hook *hook = evg_hook();
    struct address parsed;
    struct terms terms;
    struct hub *hub;
    evgpu_id id = evg_check_call(dev, address, opts, &parsed, &terms);

    if (id)
        return id;
    if (!out || !done)
        return hook->fail(device_why(dev), EVGPU_EINVAL, "%s is NULL", out ? "done" : "out");
    id = evg_hub_of(dev->gpu, &hub);
    if (id)
        return id;

    struct evgpu_peer *peer = new_peer(hub, dev, &terms, greet_caller);

    if (!peer)
        return hook->fail(device_why(dev), EVGPU_ENOMEM, "no memory for a peer");
    id = aim(&peer->connection, &parsed, device_why(dev));
    if (!id)
        id = hook->begin(dev->gpu, &peer->greeting);
    if (id < 0) {
        evg_dial_stop(&peer->connection.dial);
        free(peer);
        return id;
    }
    peer->done = done;
    peer->arg = arg;
    peer->out = out;
    evg_end_init(&peer->end, dev->gpu, peer, hang_up);
    post_to_hub(hub, &peer->connection.begin, evg_connection_begin);
    return id;
}

void evgpu_peer_on_lost(struct evgpu_peer *peer, evgpu_cb cb, void *arg)
{
    if (!peer || forked(&peer->end.gpu->loop.fork))
        return;
    peer->on_lost = cb;
    peer->lost_arg = arg;
    queue_notice(peer);
}

void evgpu_peer_free(struct evgpu_peer *peer)
{
    if (peer && !forked(&peer->end.gpu->loop.fork))
        evg_end_disown(&peer->end);
}
