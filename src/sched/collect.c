/* Takes the busy streams in turn. A chain waits in a line only if it found no room, or was
 * outranked by one that waits there. So a stream whose line can move is always among the busy
 * streams, and may_refill is set. */
#include "sched/collect.h"

#include "sched/advance.h"
#include "sched/park.h"
#include "sched/place.h"
#include "sched/retire.h"

#define MAX_OFFERS 8

/* Retires all the steps found by the last read of the timeline before reading it again. Otherwise a
 * stream that is always busy would keep heard_until from advancing, and no timeout could fire. */
static bool catch_up(struct evgpu_stream *stream, uint64_t now)
{
    int units = TURN_UNITS;

    if (stream->retired >= stream->reached || stream->blocked) {
        stream->heard_until = stream->reached_at;
        stream->reached = timeline_reached(stream->timeline);
        stream->reached_at = now;
    }

    bool done = evg_retire_up_to(stream, stream->reached, &units);

    stream->blocked = !done && units > 0;
    return done || stream->blocked;
}

/* Chains in line for the urgent stream get first pick of any stream that has fallen idle. Several
 * are woken, since a predecessor may tie some of them to the urgent stream. */
static void offer_idle_streams(struct evgpu_stream *urgent)
{
    struct list offered;

    list_init(&offered);
    for (int i = 0; i < MAX_OFFERS && !line_empty(&urgent->line); i++) {
        struct evgpu_chain *chain = chain_at(&line_first(&urgent->line)->link);

        if (!evg_idle_stream_for(chain->cursor))
            break;
        chain_unpark(chain);
        list_append(&offered, &chain->ticket.link);
    }
    list_splice(&urgent->dev->gpu->schedule.woken, &offered);
}

uint64_t evg_collect(struct evgpu *gpu)
{
    uint64_t heard_until = NEVER, now = gpu->loop.now;
    bool moved = false, blocked = false;

    LIST_EACH (link, &gpu->schedule.busy_streams) {
        struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);
        uint64_t before = stream->retired;
        bool had_backlog = before < stream->reached && !stream->blocked;

        if (!catch_up(stream, now))
            heard_until = min_u64(heard_until, stream->heard_until);
        else if (had_backlog)
            heard_until = min_u64(heard_until, stream->reached_at);
        blocked |= stream->blocked;
        moved |= stream->retired != before;
    }
    if (!moved)
        return heard_until;
    LIST_EACH (link, &gpu->schedule.busy_streams) {
        struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);

        if (stream == stream->dev->streams.urgent)
            offer_idle_streams(stream);
    }
    /* Retiring on one stream may have unblocked another. */
    return blocked ? min_u64(heard_until, now) : heard_until;
}

/* The chain to get the stream's room: the first in its line, or the one that is tied to its newest
 * step, whichever has the lower rank. So a long chain keeps its stream until it ends. Returns NULL
 * if the stream has no room for that chain. */
static struct evgpu_chain *next_for(struct evgpu_stream *stream)
{
    const union ticket *first = line_first(stream_line(stream));
    bool passed_over = first && first->rank & RANK_LATE && stream_load(stream);
    struct evgpu_chain *chain = first && !passed_over ? chain_at(&first->link) : NULL;

    if (stream->general && stream_load(stream)) {
        const struct list *parked = &step_at(stream, stream->handed)->parked;
        struct evgpu_chain *tied = list_empty(parked) ? NULL : chain_at(parked->next);

        if (tied && tied->wants_room && (!chain || tied->ticket.rank < chain->ticket.rank))
            chain = tied;
    }
    if (!chain || (chain->in_line && evg_stream_is_shunned(stream, chain_priority(chain))))
        return NULL;
    return stream_has_room(stream, chain_priority(chain)) ? chain : NULL;
}

void evg_refill(struct evgpu *gpu)
{
    struct schedule *schedule = &gpu->schedule;

    schedule->may_refill = false;
    LIST_EACH (link, &schedule->busy_streams) {
        struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);
        struct evgpu_chain *chain;

        for (int units = TURN_UNITS; (chain = next_for(stream)) && units > 0;) {
            chain_unpark(chain);
            units = evg_chain_advance(chain, units);
        }
        if (chain) {
            schedule->may_refill = true;
        } else if (!stream_load(stream)) {
            list_remove(link);
            stream_unref(stream);
        }
    }
}

bool evg_streams_have_news(const struct evgpu *gpu)
{
    LIST_EACH (link, &gpu->schedule.busy_streams) {
        const struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);

        if (!stream->blocked && timeline_reached(stream->timeline) > stream->retired)
            return true;
    }
    return false;
}
