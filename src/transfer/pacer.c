/* The pacer's thread. In each round it takes the pieces that have ended off each channel, and
 * queues the next. It naps between rounds, and whoever readies a piece wakes it. */
#include "transfer/pacer.h"

/* The thread sees only that a piece ran for at least at_least and at most at_most, since it may
 * have been late itself. If the stream ran dry meanwhile, pieces are too small to hide that. */
static void learn_size(struct pacer *pacer, const struct piece *piece, uint64_t at_least,
                       uint64_t at_most, bool ran_dry)
{
    const struct flow *flow = piece->flow;
    size_t size = atomic_load_explicit(&pacer->piece_size[flow->link], memory_order_relaxed);
    uint64_t time = clamp_u64(PIECE_TIME, at_least, max_u64(at_most, 1));
    uint64_t ideal = ran_dry ? 2 * size : piece->stretch.size * PIECE_TIME / time;
    uint64_t largest = flow->link >= LINK_LOCAL ? MAX_PIECE * DEVICE_SPEEDUP : MAX_PIECE;

    if (flow->route != ROUTE_STREAM || flow->command->kind != BE_COPY ||
        piece->stretch.size < size / 2)
        return;
    size = clamp_u64(round_up((size + ideal) / 2, 64 * KIB), MIN_PIECE, largest);
    atomic_store_explicit(&pacer->piece_size[flow->link], size, memory_order_relaxed);
}

/* On the other device's threads. */
static void end_relay(struct flow *relay)
{
    struct piece *piece = CONTAINER_OF(relay, struct piece, relay);
    struct pacer *pacer = piece->supply->pacer;
    struct list ended;

    list_init(&ended);
    pthread_mutex_lock(&pacer->lock);
    evg_piece_leave_channel(piece, relay->result, &ended);
    evg_pacer_unlock(pacer, &ended);
}

/* Readies the flow that uploads the piece's chunk to the other device. */
static void plan_relay(struct piece *piece, struct list *relays)
{
    const struct flow *flow = piece->flow;

    piece->relay = (struct flow){.command = flow->command,
                                 .halt = flow->halt,
                                 .channel = flow->relay,
                                 .packed = chunk_of(piece),
                                 .ended = end_relay,
                                 .rest = piece->stretch,
                                 .route = ROUTE_UP,
                                 .ticket.rank = flow->ticket.rank};
    list_append(relays, &piece->link);
}

/* Both of the next two unlock for the driver. Meanwhile the piece keeps its flow from ending, and
 * that keeps the channel alive. */
static void collect(struct channel *channel, struct list *ended, struct list *relays)
{
    struct pacer *pacer = channel->supply.pacer;

    for (uint32_t count = 1; channel->in_flight_shares; count++) {
        struct piece *piece = CONTAINER_OF(channel->in_flight.next, struct piece, link);

        pthread_mutex_unlock(&pacer->lock);
        uint64_t asked_at = clock_now();
        bool over = evg_direct_poll(&piece->direct);
        pthread_mutex_lock(&pacer->lock);
        if (!over) {
            channel->last_pending = asked_at;
            return;
        }

        uint64_t start = max_u64(piece->direct.queued_at, channel->last_end);

        channel->last_end = clock_now();
        learn_size(pacer, piece, max_u64(channel->last_pending, start) - start,
                   channel->last_end - start,
                   count > 1 && channel->in_flight_shares == piece->flow->shares);
        list_remove(&piece->link);
        channel->in_flight_shares -= piece->flow->shares;
        piece->flow->nanoseconds += piece->direct.nanoseconds;
        if (piece->flow->route == ROUTE_RELAY && !piece->direct.result.status)
            plan_relay(piece, relays);
        else
            evg_piece_leave_channel(piece, piece->direct.result, ended);
    }
}

/* BE_PENDING if the stream is being fed just now. */
static struct be_result queue(struct channel *channel, struct piece *piece)
{
    struct pacer *pacer = channel->supply.pacer;
    const struct flow *flow = piece->flow;
    bool staged = flow->route != ROUTE_STREAM;
    struct be_arg chunk = {&pacer->staging.slab, piece->chunk, 0};
    struct be_result result = staged ? evg_staging_pin(&pacer->staging) : BE_OK;
    struct piece_commands made;

    if (result.status)
        return result;
    evg_piece_commands(channel->timeline->engine->dev, flow->command, piece->stretch,
                       staged ? &chunk : NULL, flow->route == ROUTE_UP, &made);
    if (evg_direct_queue(&piece->direct, channel->timeline, made.commands, made.count, flow->timed))
        return BE_OK;
    return (struct be_result){BE_PENDING, 0};
}

/* The first of the best class. A piece is as urgent as any flow that is waiting for its chunk. */
static struct piece *best_ready(const struct channel *channel)
{
    struct piece *best = NULL;
    uint64_t best_class = UINT64_MAX;

    LIST_EACH (link, &channel->ready) {
        struct piece *piece = CONTAINER_OF(link, struct piece, link);
        const struct flow *waiting = evg_supply_next(piece->supply);
        uint64_t class = flow_class(piece->flow, piece->overtaken);

        if (waiting)
            class = min_u64(class, flow_class(waiting, piece->supply->overtaken));
        if (class < best_class) {
            best = piece;
            best_class = class;
        }
    }
    return best;
}

/* The shares that the channel may be filled to. A copy engine is reported to stay with a stream
 * whose next copy is ready. So while another stream has a copy for it, this one gets a piece's
 * worth when it is empty, and the engine changes over after that. */
static uint32_t capacity(const struct channel *channel)
{
    const struct timeline *timeline = channel->timeline;

    if (atomic_load(&timeline->finished) < atomic_load(&channel->paused_until) &&
        !engine_lost(timeline->engine))
        return 0;
    if (channel->beside && atomic_load_explicit(channel->beside, memory_order_relaxed))
        return channel->in_flight_shares ? 0 : PIECE_SHARES;
    return CHANNEL_SHARES;
}

static void feed(struct channel *channel, struct list *ended)
{
    struct pacer *pacer = channel->supply.pacer;
    uint32_t limit = capacity(channel);

    for (struct piece *piece; (piece = best_ready(channel)) &&
                              channel->in_flight_shares + piece->flow->shares <= limit;) {
        struct flow *flow = piece->flow;
        struct be_result result;

        if (evg_flow_stops(flow)) {
            result = flow->result;
        } else {
            bool had_begun = flow->begun;

            flow->begun = true; /* already, or the loop could stop a graph under its first piece */
            pthread_mutex_unlock(&pacer->lock);
            result = queue(channel, piece);
            pthread_mutex_lock(&pacer->lock);
            flow->begun = had_begun || !result.status;
        }
        if (result.status == BE_PENDING && !flow->result.status)
            return;
        for (struct list *link = channel->ready.next; link != &piece->link; link = link->next)
            CONTAINER_OF(link, struct piece, link)->overtaken++;
        list_remove(&piece->link);
        if (result.status) {
            evg_piece_leave_channel(piece, result, ended);
            continue;
        }
        if (!flow->result.status)
            flow->result = piece->direct.result; /* so that no piece follows a refused one */
        list_append(&channel->in_flight, &piece->link);
        channel->in_flight_shares += flow->shares;
    }
}

/* When to look at the channel again. */
static uint64_t next_look(const struct channel *channel, uint64_t now)
{
    uint64_t since = channel->last_end;

    if (channel->in_flight_shares)
        since = max_u64(
            since, CONTAINER_OF(channel->in_flight.next, struct piece, link)->direct.queued_at);
    return now + clock_backoff(since ? now - since : 0);
}

static void serve_channels(struct pacer *pacer)
{
    struct list ended, relays;
    uint64_t next = NEVER;

    list_init(&ended);
    list_init(&relays);
    pthread_mutex_lock(&pacer->lock);
    for (struct list *link = pacer->channels.next; link != &pacer->channels;) {
        struct channel *channel = CONTAINER_OF(link, struct channel, link);

        collect(channel, &ended, &relays);
        feed(channel, &ended);
        link = link->next;
        if (!channel->in_flight_shares && list_empty(&channel->ready))
            list_remove(&channel->link);
        else
            next = min_u64(next, next_look(channel, clock_now()));
    }
    if (next != NEVER)
        evg_workers_post(&pacer->thread, &pacer->round, next);
    evg_pacer_unlock(pacer, &ended);
    for (struct list *link; (link = list_shift(&relays));) {
        struct flow *relay = &CONTAINER_OF(link, struct piece, link)->relay;

        evg_flow_start(relay->channel->supply.pacer, relay, relay->ticket.rank);
    }
}

static void do_round(struct job *job)
{
    struct pacer *pacer = CONTAINER_OF(job, struct pacer, round);
    struct engine *engine = pacer->staging.engine;
    struct be_visit visit;

    if (evg_enter_to_query(engine, &visit, &pacer->failed_entries))
        serve_channels(pacer);
    else
        evg_workers_post(&pacer->thread, job, clock_now() + MILLISECOND);
    be_leave(engine->dev, &visit);
}

/* Its pieces have the chunks from first_chunk on, if they need any. */
static void init_supply(struct supply *supply, struct pacer *pacer, struct workers *workers,
                        struct piece *pieces, uint32_t count, size_t first_chunk)
{
    *supply = (struct supply){.pacer = pacer, .workers = workers, .free_count = count};
    line_init(&supply->flows[ONE_PIECE]);
    line_init(&supply->flows[MANY_PIECES]);
    list_init(&supply->free);
    for (uint32_t i = 0; i < count; i++) {
        pieces[i] = (struct piece){.supply = supply, .chunk = chunk_offset(first_chunk + i)};
        list_append(&supply->free, &pieces[i].link);
    }
}

void evg_channel_init(struct channel *channel, struct pacer *pacer, struct timeline *timeline,
                      const atomic_uint *beside)
{
    *channel = (struct channel){.timeline = timeline, .beside = beside};
    init_supply(&channel->supply, pacer, NULL, channel->pieces, CHANNEL_SHARES, 0);
    list_init(&channel->ready);
    list_init(&channel->in_flight);
    list_init(&channel->link);
}

void evg_pacer_init(struct pacer *pacer, struct engine *engine)
{
    const struct {
        struct supply *supply;
        struct workers *workers;
        uint32_t count;
    } shares[] = {{&pacer->chunks[UP], &pacer->copiers, MEMORY_CHUNKS},
                  {&pacer->chunks[DOWN], &pacer->copiers, MEMORY_CHUNKS},
                  {&pacer->file_chunks, &pacer->file_workers, FILE_CHUNKS},
                  {&pacer->host_turns, &pacer->copiers, MEMORY_CHUNKS}};

    evg_staging_init(&pacer->staging, engine);
    for (int link = 0; link < LINK_COUNT; link++)
        atomic_init(&pacer->piece_size[link], engine->dev->host_memory ? CHUNK_SIZE
                                              : link >= LINK_LOCAL ? FIRST_PIECE * DEVICE_SPEEDUP
                                                                   : FIRST_PIECE);
    evg_workers_init(&pacer->thread, "evgpu-pacer", 1);
    evg_workers_init(&pacer->copiers, "evgpu-copy", MEMORY_CHUNKS);
    evg_workers_init(&pacer->file_workers, "evgpu-file", FILE_CHUNKS);
    pacer->round.run = do_round;
    pthread_mutex_init(&pacer->lock, NULL);
    list_init(&pacer->channels);
    for (size_t i = 0, first = 0; i < COUNT_OF(shares); first += shares[i++].count)
        init_supply(shares[i].supply, pacer, shares[i].workers, &pacer->pieces[first],
                    shares[i].count, first);
    pacer->file_chunks.reserve = FILE_CHUNKS / 2; /* so that a slow file leaves some for others */
}

int evg_pacer_start(struct pacer *pacer)
{
    int error = pacer->started ? 0 : evg_workers_start(&pacer->thread);

    pacer->started = !error;
    return error;
}

void evg_pacer_stop(struct pacer *pacer)
{
    evg_workers_stop(&pacer->file_workers);
    evg_workers_stop(&pacer->copiers);
    evg_workers_stop(&pacer->thread);
    evg_staging_free(&pacer->staging);
    pthread_mutex_destroy(&pacer->lock);
}
