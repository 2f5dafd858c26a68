/* The pacer's thread queues the pieces that are ready on each channel, since that can block. When a
 * piece completes, the stream's waiter moves it to its next stage and wakes this thread for
 * more. */
#include "transfer/pacer.h"

#include "transfer/stalls.h"

/* Whether a piece that has ended says how fast its link is. A short one may have spent most of its
 * time waiting to be heard of. So a chunk counts only if the link fell behind, or ran dry although
 * several were queued. */
static bool is_telling(const struct piece *piece, size_t size, uint64_t time)
{
    const struct flow *flow = piece->flow;
    bool alone = piece->listener.heard.alone, emptied = !flow->channel->in_flight_shares;

    if (flow->command->kind != BE_COPY || (!alone && !emptied))
        return false;
    if (flow->route != ROUTE_STREAM)
        return !alone || (!emptied && time > PIECE_TIME);
    return piece->stretch.size >= size / 2 || (alone && time > 4 * PIECE_TIME);
}

/* Adjusts the piece size so that a piece takes about PIECE_TIME. If several completed in one
 * wake-up and left the stream empty, they were too small to hide that wake-up. */
static void learn_size(struct pacer *pacer, const struct piece *piece)
{
    const struct flow *flow = piece->flow;
    const struct heard *heard = &piece->listener.heard;
    size_t size = atomic_load_explicit(&pacer->piece_size[flow->link], memory_order_relaxed);
    uint64_t time = max_u64(heard->ran.end - heard->ran.start, 1);
    uint64_t ideal = heard->alone ? piece->stretch.size * PIECE_TIME / time : 2 * size;
    uint64_t largest = flow->link >= LINK_LOCAL ? MAX_PIECE * DEVICE_SPEEDUP : MAX_PIECE;

    if (!is_telling(piece, size, time))
        return;
    size = clamp_u64(round_up((size + min_u64(ideal, 2 * size)) / 2, 64 * KIB), MIN_PIECE, largest);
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
                                 .link = LINK_STAGED_UP,
                                 .ticket.rank = rank_on_time(flow->ticket.rank)};
    list_append(relays, &piece->link);
}

/* What is left to do once the lock has been let go of. */
struct after {
    struct list ended, relays;
};

static void lock(struct pacer *pacer, struct after *after)
{
    list_init(&after->ended);
    list_init(&after->relays);
    pthread_mutex_lock(&pacer->lock);
}

static void unlock(struct pacer *pacer, struct after *after)
{
    evg_pacer_unlock(pacer, &after->ended);
    for (struct list *link; (link = list_shift(&after->relays));) {
        struct flow *relay = &CONTAINER_OF(link, struct piece, link)->relay;

        evg_flow_start(relay->channel->supply.pacer, relay, relay->ticket.rank);
    }
}

/* The device is done with the piece. */
static void land(struct piece *piece, struct after *after)
{
    struct pacer *pacer = piece->supply->pacer;
    struct flow *flow = piece->flow;
    struct be_result result =
        engine_lost(pacer->staging.engine) ? be_status(EVGPU_ELOST) : piece->queued;

    list_remove(&piece->link);
    flow->channel->in_flight_shares -= flow->shares;
    flow->nanoseconds += piece->listener.heard.ran.end - piece->listener.heard.ran.start;
    learn_size(pacer, piece);
    if (!list_empty(&flow->channel->ready))
        evg_workers_post(&pacer->thread, &pacer->round, 0);
    if (flow->route == ROUTE_RELAY && !result.status)
        plan_relay(piece, &after->relays);
    else
        evg_piece_leave_channel(piece, result, &after->ended);
}

/* On the waiter. */
static void hear(struct listener *listener)
{
    struct piece *piece = CONTAINER_OF(listener, struct piece, listener);
    struct pacer *pacer = piece->supply->pacer;
    struct after after;

    lock(pacer, &after);
    piece->over = true;
    if (!piece->queueing)
        land(piece, &after);
    unlock(pacer, &after);
}

/* Called without the lock. That is safe because a flow cannot end while it has a piece, and its
 * channel lasts as long as the flow. */
static enum interjected queue(struct channel *channel, struct piece *piece)
{
    const struct flow *flow = piece->flow;
    struct be_arg chunk = {&piece->staging->slab, piece->chunk, 0};
    struct piece_commands made;

    evg_piece_commands(channel->timeline->engine->dev, flow->command, piece->stretch,
                       flow->route != ROUTE_STREAM ? &chunk : NULL, flow->route == ROUTE_UP, &made);

    struct interjection work = {made.commands, made.count, flow->timed, BE_OK};
    enum interjected outcome = evg_interject(channel->timeline, &work, &piece->listener);

    piece->queued = work.result;
    return outcome;
}

/* The first ready piece with the lowest flow_class(). A piece inherits the class of a more urgent
 * flow that is waiting for its chunk. */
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

/* How much the channel may have in flight, in eighths of a piece. A copy engine stays with a
 * stream whose next copy is ready. So while another stream has a copy in the same direction, this
 * one gets one piece at a time, and the copy engine can switch streams after each. */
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

static void leave_ready(struct channel *channel, struct piece *piece)
{
    for (struct list *link = channel->ready.next; link != &piece->link; link = link->next)
        CONTAINER_OF(link, struct piece, link)->overtaken++;
    list_remove(&piece->link);
}

/* False if the submitter has the stream just now. */
static bool send_piece(struct channel *channel, struct piece *piece, struct after *after)
{
    struct pacer *pacer = channel->supply.pacer;
    struct flow *flow = piece->flow;
    struct be_result refusal = evg_flow_stops(flow) ? flow->result : BE_OK;
    enum interjected outcome = STREAM_TAKEN;
    bool had_begun = flow->begun;

    if (!refusal.status) {
        flow->begun = true; /* set first, or the loop could stop a graph during its first piece */
        piece->listener = (struct listener){.ended = hear};
        piece->queueing = true;
        piece->over = false;
        pthread_mutex_unlock(&pacer->lock);
        if (flow->route != ROUTE_STREAM)
            refusal = evg_staging_pin(piece->staging);
        if (!refusal.status)
            outcome = queue(channel, piece);
        pthread_mutex_lock(&pacer->lock);
        piece->queueing = false;
        flow->begun = had_begun || outcome != STREAM_TAKEN;
    }
    if (outcome == STREAM_TAKEN && !refusal.status)
        return false;
    leave_ready(channel, piece);
    if (refusal.status) {
        evg_piece_leave_channel(piece, refusal, &after->ended);
        return true;
    }
    if (!flow->result.status)
        flow->result = piece->queued; /* so that no piece follows a refused one */
    list_append(&pacer->in_flight, &piece->link);
    channel->in_flight_shares += flow->shares;
    if (piece->over || outcome == ALREADY_ENDED)
        land(piece, after);
    return true;
}

static void feed(struct channel *channel, struct after *after)
{
    struct pacer *pacer = channel->supply.pacer;
    uint32_t limit = capacity(channel);

    for (struct piece *piece; (piece = best_ready(channel)) &&
                              channel->in_flight_shares + piece->flow->shares <= limit &&
                              send_piece(channel, piece, after);)
        channel->held_since = 0;
    if (list_empty(&channel->ready)) {
        list_remove(&channel->link);
    } else if (!channel->in_flight_shares) {
        /* No piece's end will wake this thread. */
        uint64_t now = clock_now();

        if (!channel->held_since)
            channel->held_since = now;
        evg_workers_post(&pacer->thread, &pacer->round,
                         now + clock_backoff(now - channel->held_since));
    }
}

/* Only this thread takes a channel off the list, or adds a piece to those in flight. */
static void serve_channels(struct pacer *pacer)
{
    struct after after;

    lock(pacer, &after);
    LIST_EACH (link, &pacer->channels) {
        feed(CONTAINER_OF(link, struct channel, link), &after);
    }
    LIST_EACH (link, &pacer->in_flight) {
        struct piece *piece = CONTAINER_OF(link, struct piece, link);

        if (engine_dead(pacer->staging.engine) && evg_listener_leave(&piece->listener))
            land(piece, &after);
    }
    unlock(pacer, &after);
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
    *supply = (struct supply){.pacer = pacer, .workers = workers};
    line_init(&supply->flows[ONE_PIECE]);
    line_init(&supply->flows[MANY_PIECES]);
    list_init(&supply->free);
    for (uint32_t i = 0; i < count; i++) {
        pieces[i] =
            (struct piece){.staging = &pacer->staging, .chunk = chunk_offset(first_chunk + i)};
        evg_supply_add(supply, &pieces[i], NULL);
    }
}

void evg_channel_init(struct channel *channel, struct pacer *pacer, struct timeline *timeline,
                      const atomic_uint *beside)
{
    *channel = (struct channel){.timeline = timeline, .beside = beside};
    init_supply(&channel->supply, pacer, NULL, channel->pieces, CHANNEL_SHARES, 0);
    list_init(&channel->ready);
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

    evg_staging_init(&pacer->staging, engine, chunk_offset(STAGING_CHUNKS));
    for (int link = 0; link < LINK_COUNT; link++)
        atomic_init(&pacer->piece_size[link], engine->dev->host_memory ? CHUNK_SIZE
                                              : link >= LINK_LOCAL ? FIRST_PIECE * DEVICE_SPEEDUP
                                                                   : FIRST_PIECE);
    evg_workers_init(&pacer->thread, "evgpu-pacer", 1);
    evg_workers_init(&pacer->copiers, "evgpu-copy", MEMORY_CHUNKS);
    evg_workers_init(&pacer->file_workers, "evgpu-file", FILE_CHUNKS);
    pacer->round.run = do_round;
    pacer->stall_check.run = evg_check_stalls;
    pthread_mutex_init(&pacer->lock, NULL);
    list_init(&pacer->channels);
    list_init(&pacer->in_flight);
    for (size_t i = 0, first = 0; i < COUNT_OF(shares); first += shares[i++].count)
        init_supply(shares[i].supply, pacer, shares[i].workers, &pacer->pieces[first],
                    shares[i].count, first);
}

int evg_pacer_start(struct pacer *pacer)
{
    int error = pacer->started ? 0 : evg_workers_start(&pacer->thread);

    pacer->started = !error;
    return error;
}

void evg_pacer_see_loss(struct pacer *pacer)
{
    if (pacer->started)
        evg_workers_post(&pacer->thread, &pacer->round, 0);
}

void evg_pacer_stop(struct pacer *pacer)
{
    evg_workers_stop(&pacer->file_workers);
    evg_workers_stop(&pacer->copiers);
    evg_workers_stop(&pacer->thread);
    evg_spares_free(pacer);
    evg_staging_free(&pacer->staging);
    pthread_mutex_destroy(&pacer->lock);
}
