/* Parking and waking chains, and priority inheritance. */
#ifndef EVG_PARK_H
#define EVG_PARK_H

#include "sched/chain.h"

/* until_end: the chain needs the blocker to end, and not just to be handed to a stream. */
void evg_park_on(struct evgpu_chain *chain, struct step *blocker, bool until_end);
/* The chain's next step has to follow tie on a stream that has no room for it. Parks it on tie. */
void evg_park_for_room(struct evgpu_chain *chain, struct step *tie);
/* Puts the chain in the stream's line, or with NULL in that of the general streams. */
void evg_park_in_line(struct evgpu_chain *chain, struct evgpu_stream *stream);
/* Has the chain look at its next step again, wherever it is parked. */
void evg_chain_wake(struct evgpu_chain *chain);
/* Call this when the chain's deadline or priority has changed, or it has become needed. It updates
 * a running host step, and takes RANK_LATE off the chain. */
void evg_chain_reconsider(struct evgpu_chain *chain);
/* Priority inheritance: raises the chain's priority to that of a chain which waits for it. */
void evg_chain_lend(struct evgpu_chain *chain, int priority);

static inline struct evgpu_chain *chain_at(const struct list *link)
{
    return CONTAINER_OF(link, struct evgpu_chain, ticket.link);
}

static inline void chain_unpark(struct evgpu_chain *chain)
{
    const struct step *step = chain->cursor;

    chain->in_line = false;
    if (chain->ready) {
        chain->ready = false;
        line_leave(&chain->dev->gpu->schedule.ready, &chain->ticket);
        return;
    }
    if (UNLIKELY(ticket_in_tree(&chain->ticket)))
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): one in a line has a next step */
        line_leave(step->stream ? &step->stream->line : &step->dev->streams.line, &chain->ticket);
    else
        list_remove(&chain->ticket.link);
}

static inline void step_wake_parked(struct step *step)
{
    if (list_empty(&step->parked))
        return;
    list_splice(&step->dev->gpu->schedule.woken, &step->parked);
    loop_wake(device_loop(step->dev));
}

#endif
