/* Gives pieces to flows, and runs their host stages. Runs on whichever thread has just started a
 * flow or ended a piece, so a flow that needs no stream does not need the pacer's thread either. */
#include "transfer/flow.h"

static void join_line(struct flow *flow)
{
    if (!flow->in_line)
        line_join(&flow->supply->flows[flow->length], &flow->ticket);
    flow->in_line = true;
}

static void leave_line(struct flow *flow)
{
    if (flow->in_line)
        line_leave(&flow->supply->flows[flow->length], &flow->ticket);
    flow->in_line = false;
}

bool evg_flow_stops(struct flow *flow)
{
    bool runs_to_its_end = flow->begun && flow->command->kind == BE_GRAPH;

    if (!flow->result.status && !runs_to_its_end)
        flow->result.status = atomic_load(flow->halt);
    return flow->result.status;
}

/* Takes the flow out of line. If it has no piece in progress either, it has ended. */
static void step_aside(struct flow *flow, struct list *ended)
{
    leave_line(flow);
    if (!flow->pieces)
        list_append(ended, &flow->ticket.link);
}

void evg_pacer_unlock(struct pacer *pacer, struct list *ended)
{
    pthread_mutex_unlock(&pacer->lock);
    for (struct list *link; (link = list_shift(ended));) {
        struct flow *flow = CONTAINER_OF(link, struct flow, ticket.link);

        flow->ended(flow);
    }
}

static void release(struct piece *piece, struct be_result result, struct list *ended)
{
    struct flow *flow = piece->flow;

    /* A loss outranks any other failure, since it decides whether memory can be used again. */
    if (!flow->result.status || result.status == EVGPU_ELOST)
        flow->result = result;
    list_prepend(&piece->supply->free, &piece->link); /* its chunk is still in the cache */
    piece->flow = NULL;
    piece->supply->free_count++;
    piece->supply->shares -= flow->shares;
    flow->pieces--;
    if (flow->rest.size && !flow->result.status)
        join_line(flow);
    else
        step_aside(flow, ended);
}

static void go_to_channel(struct piece *piece)
{
    struct pacer *pacer = piece->supply->pacer;
    struct channel *channel = piece->flow->channel;

    piece->overtaken = 0;
    list_append(&channel->ready, &piece->link);
    if (list_empty(&channel->link))
        list_append(&pacer->channels, &channel->link);
    evg_workers_post(&pacer->thread, &pacer->round, 0);
}

static void do_host_stage(struct job *job);

/* A flow writes its file one piece at a time, since Linux locks the file for each write and other
 * workers would spin. Jobs of one priority are served in the order posted, and not by their chains'
 * age, or a big copy's pieces would hold up all the rest. */
static void go_to_worker(struct piece *piece, struct list *ended)
{
    struct flow *flow = piece->flow;
    struct pacer *pacer = piece->supply->pacer;

    piece->job.run = do_host_stage;
    if (!pacer->checking)
        pacer->checking =
            !evg_workers_post(&pacer->thread, &pacer->stall_check, clock_now() + HOST_STALL_TIME);
    if (evg_flow_stops(flow))
        release(piece, flow->result, ended);
    else if (flow->writing)
        list_append(&flow->unwritten, &piece->link);
    else if (evg_workers_post_ranked(piece->supply->workers, &piece->job,
                                     rank_of(rank_priority(flow->ticket.rank), 0)) == 0)
        flow->writing = flow->target;
    else
        release(piece, (struct be_result){EVGPU_ENOMEM, 0}, ended);
}

/* A worker has finished one of the flow's pieces. Starts the next that waits to be written. */
static void write_next(struct flow *flow, struct list *ended)
{
    flow->writing = false;
    for (struct list *link; !flow->writing && (link = list_shift(&flow->unwritten));)
        go_to_worker(CONTAINER_OF(link, struct piece, link), ended);
}

/* What the flow's link moves in about PIECE_TIME. */
static size_t link_piece(const struct flow *flow)
{
    return atomic_load_explicit(&flow->supply->pacer->piece_size[flow->link], memory_order_relaxed);
}

static size_t full_piece(const struct flow *flow)
{
    if (flow->target || flow->source)
        return FILE_CHUNK_SIZE;
    return flow->route == ROUTE_STREAM ? link_piece(flow) : CHUNK_SIZE;
}

/* A copy that needs no chunks is cut evenly. A short last piece would end before the waiter had
 * woken for the one ahead of it, and leave the copy engine idle. */
static size_t next_piece(const struct flow *flow)
{
    size_t full = full_piece(flow), rest = flow->rest.size;

    if (flow->route != ROUTE_STREAM || !rest)
        return full;

    size_t count = (rest + full - 1) / full;

    return min_u64(round_up((rest + count - 1) / count, 4 * KIB), full);
}

static void start_piece(struct flow *flow, struct list *ended)
{
    struct supply *supply = flow->supply;
    struct piece *piece = CONTAINER_OF(list_shift(&supply->free), struct piece, link);

    supply->free_count--;
    supply->shares += flow->shares;
    supply->overtaken = flow->length == ONE_PIECE && !line_empty(&supply->flows[MANY_PIECES])
                            ? supply->overtaken + 1
                            : 0;
    flow->pieces++;
    if (!flow->started_at)
        flow->started_at = clock_now();
    piece->flow = flow;
    piece->stretch =
        evg_cut(supply->pacer->staging.engine->dev, flow->command, &flow->rest, next_piece(flow));
    piece->packed = flow->packed;
    if (flow->packed)
        flow->packed += piece->stretch.size;
    if (!flow->rest.size)
        leave_line(flow);
    if (flow->route == ROUTE_UP || flow->route == ROUTE_HOST)
        go_to_worker(piece, ended);
    else
        go_to_channel(piece);
}

static struct flow *first_in(const struct line *line)
{
    return line_empty(line) ? NULL : CONTAINER_OF(line_first(line), struct flow, ticket);
}

struct flow *evg_supply_next(const struct supply *supply)
{
    struct flow *one = first_in(&supply->flows[ONE_PIECE]);
    struct flow *many = first_in(&supply->flows[MANY_PIECES]);

    if (!one || !many)
        return one ? one : many;
    if ((one->ticket.rank ^ many->ticket.rank) & RANK_LATE)
        return one->ticket.rank < many->ticket.rank ? one : many;
    return flow_class(many, supply->overtaken) <= flow_class(one, 0) ? many : one;
}

/* How many pieces the flow may hold at once. Until a worker has finished one, the flow may be about
 * to stall, so it gets two. So does one that writes a file: one piece being written, and one on its
 * way. One that reads a file leaves half of the chunks to others, and on few cores more, since its
 * workers would only compete. A fill gets one, since one thread saturates memory. */
static uint32_t max_pieces(const struct flow *flow)
{
    if (flow->route == ROUTE_STREAM || flow->route == ROUTE_RELAY)
        return UINT32_MAX;
    if (flow->command->kind == BE_FILL)
        return 1;
    if (!flow->proven || flow->target)
        return 2;

    uint64_t cores = flow->supply->pacer->staging.engine->policy->cores;

    return flow->source ? (uint32_t)clamp_u64(2 * cores, 4, FILE_CHUNKS / 2) : MEMORY_CHUNKS;
}

static bool has_turned_late(const struct flow *flow)
{
    return flow->latest && !flow->started_at && !(flow->ticket.rank & RANK_LATE) &&
           flow->latest < clock_now();
}

static void rerank(struct flow *flow, uint64_t rank)
{
    bool in_line = flow->in_line;

    leave_line(flow);
    flow->ticket.rank = rank & ~RANK_IN_TREE;
    if (in_line)
        join_line(flow);
}

static void deal(struct supply *supply, struct list *ended)
{
    for (struct flow *flow; supply->free_count && (flow = evg_supply_next(supply));) {
        if (evg_flow_stops(flow) || flow->pieces >= max_pieces(flow))
            step_aside(flow, ended);
        else if (has_turned_late(flow))
            rerank(flow, rank_late(flow->ticket.rank));
        else if (flow->route == ROUTE_STREAM && supply->shares + flow->shares > CHANNEL_SHARES)
            return;
        else
            start_piece(flow, ended);
    }
}

/* On a worker. The fields that it reads without the lock do not change while it has the piece. */
static void do_host_stage(struct job *job)
{
    struct piece *piece = CONTAINER_OF(job, struct piece, job);
    struct flow *flow = piece->flow;
    struct supply *supply = piece->supply;
    struct pacer *pacer = supply->pacer;
    struct ends ends = {.to = piece->packed, .target = flow->target, .source = flow->source};
    struct be_result result = flow->route == ROUTE_UP ? evg_staging_pin(piece->staging) : BE_OK;
    uint64_t failed_at = 0, start = clock_now();
    struct list ended;

    if (flow->route == ROUTE_DOWN)
        ends.from = chunk_of(piece);
    else if (flow->route == ROUTE_UP && !result.status)
        ends = (struct ends){chunk_of(piece), piece->packed, NULL, flow->source};
    atomic_store_explicit(&piece->worker_since, start, memory_order_relaxed);
    if (!result.status)
        result = evg_move(flow->command, piece->stretch, ends, &failed_at);
    atomic_store_explicit(&piece->worker_since, 0, memory_order_relaxed);
    list_init(&ended);
    pthread_mutex_lock(&pacer->lock);
    if (flow->timed)
        flow->nanoseconds += clock_now() - start;
    /* Pieces end in any order, and the lowest offset is where a short file ends. */
    if (result.status == EVGPU_EIO && failed_at < flow->failed_at &&
        (!flow->result.status || flow->result.status == EVGPU_EIO)) {
        flow->failed_at = failed_at;
        flow->result = result;
    }
    write_next(flow, &ended);
    if (!flow->proven && flow->rest.size && !flow->result.status && !result.status)
        join_line(flow);
    flow->proven = true;
    if (flow->route == ROUTE_UP && !result.status)
        go_to_channel(piece);
    else
        release(piece, result, &ended);
    deal(supply, &ended);
    evg_pacer_unlock(pacer, &ended);
}

void evg_piece_leave_channel(struct piece *piece, struct be_result result, struct list *ended)
{
    struct supply *supply = piece->supply;

    if (piece->flow->route == ROUTE_DOWN && !result.status)
        go_to_worker(piece, ended);
    else
        release(piece, result, ended);
    deal(supply, ended);
}

static struct supply *supply_for(struct pacer *pacer, const struct flow *flow)
{
    if (flow->target || flow->source)
        return &pacer->file_chunks;
    if (flow->route == ROUTE_STREAM)
        return &flow->channel->supply;
    if (flow->route == ROUTE_HOST)
        return &pacer->host_turns;
    return &pacer->chunks[flow->route == ROUTE_UP ? UP : DOWN];
}

static void measure(struct flow *flow)
{
    uint64_t weight = evg_command_weight(flow->supply->pacer->staging.engine->dev, flow->command);
    size_t link = link_piece(flow);

    flow->length =
        flow->rest.size > full_piece(flow) || weight > MAX_COMMANDS ? MANY_PIECES : ONE_PIECE;
    flow->shares = PIECE_SHARES;
    if (weight == 1)
        flow->shares =
            (uint8_t)((min_u64(next_piece(flow), link) * PIECE_SHARES + link - 1) / link);
}

void evg_flow_start(struct pacer *pacer, struct flow *flow, uint64_t rank)
{
    struct list ended;

    flow->supply = supply_for(pacer, flow);
    flow->in_line = flow->begun = flow->proven = flow->writing = false;
    flow->started_at = 0;
    list_init(&flow->unwritten);
    flow->pieces = 0;
    flow->result = BE_OK;
    flow->failed_at = UINT64_MAX;
    flow->nanoseconds = 0;
    flow->ticket.rank = rank;
    measure(flow);
    list_init(&ended);
    pthread_mutex_lock(&pacer->lock);
    join_line(flow);
    deal(flow->supply, &ended);
    evg_pacer_unlock(pacer, &ended);
}

void evg_flow_recall(struct flow *flow)
{
    struct pacer *pacer = flow->supply->pacer;
    struct list ended;

    list_init(&ended);
    pthread_mutex_lock(&pacer->lock);
    if (flow->in_line && evg_flow_stops(flow))
        step_aside(flow, &ended);
    evg_pacer_unlock(pacer, &ended);
}

void evg_flow_rerank(struct flow *flow, int priority, uint64_t latest)
{
    struct pacer *pacer = flow->supply->pacer;

    pthread_mutex_lock(&pacer->lock);
    flow->latest = latest;
    if (flow->pieces || flow->in_line) /* else it has ended, and its ticket is in a list */
        rerank(flow, rank_with_priority(flow->ticket.rank, priority));
    pthread_mutex_unlock(&pacer->lock);
}

void evg_supply_add(struct supply *supply, struct piece *piece, struct list *ended)
{
    piece->supply = supply;
    piece->sibling = supply->pieces;
    supply->pieces = piece;
    list_append(&supply->free, &piece->link);
    supply->free_count++;
    deal(supply, ended);
}
