/* Where a chain waits. A chain inherits the priority of any more urgent chain that waits for it;
 * otherwise work of a priority between the two could starve both. It passes that on when it
 * parks. */
#include "sched/park.h"

#include "sched/hand_over.h"

void evg_chain_wake(struct evgpu_chain *chain)
{
    INVARIANT(!chain->barred && !chain->ended);
    chain_unpark(chain);
    list_append(&chain->dev->gpu->schedule.woken, &chain->ticket.link);
    loop_wake(device_loop(chain->dev));
}

void evg_chain_reconsider(struct evgpu_chain *chain)
{
    struct step *oldest = chain->oldest;

    if (oldest && oldest->state == STEP_RUNNING && oldest->type->promote)
        oldest->type->promote(oldest);
    if (!(chain->ticket.rank & RANK_LATE))
        return;
    if (chain->cursor)
        evg_chain_wake(chain); /* first, since a line is ordered by the rank */
    chain->ticket.rank = rank_on_time(chain->ticket.rank);
}

/* At its new priority the stream may have room for the chain, so ask for a refill. */
static void rejoin_line(struct evgpu_chain *chain)
{
    evg_park_in_line(chain, chain->cursor->stream);
    chain->dev->gpu->schedule.may_refill = true;
    loop_wake(device_loop(chain->dev));
}

/* A barred chain waits for the barrier, so the barrier inherits the priority too. */
void evg_chain_lend(struct evgpu_chain *chain, int priority)
{
    while (chain && priority > chain_priority(chain)) {
        struct device_chains *chains = &chain->dev->chains;
        bool parked = !chain->barred && (chain->cursor || !chain->started);
        /* Waking a chain would take it out of its line, and let those behind it take its turn. So
         * it stays there, unless it becomes urgent and belongs in the urgent stream's line. */
        bool stays_in_line = chain->in_line && priority <= 0;

        if (parked)
            chain_unpark(chain); /* a line is ordered by the rank that is about to change */
        chain->ticket.rank = rank_with_priority(chain->ticket.rank, priority);
        evg_chain_reconsider(chain);
        if (stays_in_line)
            rejoin_line(chain);
        else if (parked)
            evg_chain_wake(chain);
        if (!chain->barred)
            return;
        if (priority > chains->barred_priority)
            chains->barred_priority = priority;
        chain = chains->barrier;
    }
}

static void park(struct evgpu_chain *chain, struct step *blocker, bool until_end, bool wants_room)
{
    struct evgpu_chain *other = chain_of(blocker);
    struct list *parked = &blocker->parked;
    /* evg_refill() checks only this list's head, so a chain that needs room goes there. */
    bool first = wants_room && !list_empty(parked) &&
                 (!chain_at(parked->next)->wants_room ||
                  chain->ticket.rank < chain_at(parked->next)->ticket.rank);

    chain->wants_room = wants_room;
    list_append(first ? parked->next : parked, &chain->ticket.link);
    if (until_end || blocker->state == STEP_HANDED)
        step_await(blocker);
    if (atomic_load_explicit(&chain->status.halt, memory_order_relaxed))
        return;
    if (other != chain && !other->needed) {
        other->needed = true;
        if (other->op.timeout.key)
            evg_chain_reconsider(other);
    }
    /* A higher priority cannot speed up a step that is on a stream already. It does help if that
     * step holds a write, which lasts until its chain's done has run. */
    if (blocker->state != STEP_HANDED || (other->extras && other->extras->holding))
        evg_chain_lend(other, chain_priority(chain));
}

void evg_park_on(struct evgpu_chain *chain, struct step *blocker, bool until_end)
{
    park(chain, blocker, until_end, false);
}

void evg_park_for_room(struct evgpu_chain *chain, struct step *tie)
{
    park(chain, tie, true, true);
}

void evg_park_in_line(struct evgpu_chain *chain, struct evgpu_stream *stream)
{
    struct step *step = chain->cursor;

    step->stream = stream && !stream->general ? stream : NULL;
    chain->in_line = true;
    line_join(step->stream ? &stream->line : &step->dev->streams.line, &chain->ticket);
}
