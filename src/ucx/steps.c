/* evgpu_send() and evgpu_receive(): external steps that the hub runs. Loop only. */
#include "ucx/ends.h"

static struct evgpu_peer *peer_of(const struct transfer *transfer)
{
    return CONTAINER_OF(transfer->exchange, struct evgpu_peer, connection.exchange);
}

static void post(struct transfer *transfer, struct mail *mail, void (*open)(struct mail *mail))
{
    atomic_fetch_add(&transfer->refs, 1);
    post_to_hub(peer_of(transfer)->connection.hub, mail, open);
}

static void start(void *arg)
{
    struct transfer *transfer = arg;
    const struct evgpu_peer *peer = peer_of(transfer);

    if (!peer->end.hung_up) {
        post(transfer, &transfer->start, evg_exchange_start);
        return;
    }
    transfer->external->result = be_status(EVGPU_EPEER);
    transfer->external->cause = peer->lost ? peer->connection.sentence : WAS_FREED;
    post_to_loop(peer->connection.hub, &transfer->external->ended);
}

static void stop(void *arg, int status)
{
    struct transfer *transfer = arg;

    transfer->halt = status;
    if (!peer_of(transfer)->end.hung_up)
        post(transfer, &transfer->stop, evg_exchange_stop);
}

static void drop(void *arg)
{
    evg_end_unref(&peer_of(arg)->end);
    transfer_unref(arg);
}

/* What the hub will need is allocated now, so that telling the other end cannot fail later. */
static void add(struct evgpu_chain *chain, struct evgpu_peer *peer, uint64_t tag,
                struct external_plan plan)
{
    static const struct external_owner owner = {start, stop, drop};

    if (!building(chain))
        return;

    struct transfer *transfer = calloc(1, sizeof *transfer);

    plan.owner = &owner;
    plan.arg = transfer;
    if (!peer || peer->end.gpu != chain->dev->gpu) {
        plan.mistake = EVGPU_EINVAL;
        plan.sentence = peer ? "the peer belongs to another handle" : "the peer is NULL";
    } else if (!transfer) {
        plan.mistake = EVGPU_ENOMEM;
        plan.sentence = "no memory for it";
    }

    struct external *external = evg_hook()->add_step(chain, &plan);

    if (!peer || !transfer || !external) {
        free(transfer);
        return;
    }
    atomic_init(&transfer->refs, 1);
    transfer->exchange = &peer->connection.exchange;
    transfer->external = external;
    transfer->tag = tag;
    transfer->role = plan.writes ? RECEIVES : SENDS;
    peer->end.refs++;
}

void evgpu_send(struct evgpu_chain *chain, struct evgpu_peer *peer, uint64_t tag,
                struct evgpu_buf *src, const struct evgpu_extent *extents, size_t count)
{
    add(chain, peer, tag, (struct external_plan){.buf = src, .extents = extents, .count = count});
}

void evgpu_receive(struct evgpu_chain *chain, struct evgpu_peer *peer, uint64_t tag,
                   struct evgpu_buf *dst, const struct evgpu_extent *extents, size_t count)
{
    add(chain, peer, tag,
        (struct external_plan){.writes = true, .buf = dst, .extents = extents, .count = count});
}
