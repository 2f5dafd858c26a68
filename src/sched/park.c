/* Where a chain waits. A chain that waits for a less urgent one lends it its priority; otherwise
 * work of a middling priority could starve both. The borrower passes that on when it parks. */
#include "sched/park.h"

#include "sched/hand_over.h"

void evg_chain_wake(struct evgpu_chain *chain)
{
    struct list *woken = &chain->dev->gpu->schedule.woken;

    INVARIANT(!chain->barred && !chain->ended);
    chain_unpark(chain);
    list_append(chain_priority(chain) > 0 ? woken->next : woken, &chain->ticket.link);
    loop_wake(device_loop(chain->dev));
}

/* A barred chain waits for the barrier, so the loan goes on to that. */
void evg_chain_lend(struct evgpu_chain *chain, int priority)
{
    while (chain && priority > chain_priority(chain)) {
        struct device_chains *chains = &chain->dev->chains;
        struct step *oldest = chain->oldest;
        bool parked = !chain->barred && (chain->cursor || !chain->started);

        if (parked)
            chain_unpark(chain); /* a line is ordered by the rank that is about to change */
        chain->ticket.rank = rank_with_priority(chain->ticket.rank, priority);
        if (oldest && oldest->state == STEP_RUNNING && oldest->type->promote)
            oldest->type->promote(oldest);
        if (parked)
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
    bool first = chain_priority(chain) > 0;

    /* A refill looks only at the first, and takes it if that wants room. */
    if (wants_room && !list_empty(parked))
        first |= !chain_at(parked->next)->wants_room && chain_priority(chain_at(parked->next)) <= 0;
    chain->wants_room = wants_room;
    list_append(first ? parked->next : parked, &chain->ticket.link);
    if (until_end || blocker->state == STEP_HANDED)
        step_await(blocker);
    /* A step that a stream has cannot be hurried, but a held write lasts until its chain's done. */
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
    line_join(step->stream ? &stream->line : &step->dev->streams.line, &chain->ticket);
}
