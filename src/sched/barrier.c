/* A barrier is an EVGPU_CHAIN_BEFORE_ALL chain. This file bars later chains until it ends, and then
 * admits them a turn at a time. It also starts EVGPU_CHAIN_AFTER_ALL chains. In both cases the
 * chain that is waited for inherits the waiting chains' priority. */
#include "sched/barrier.h"

static void raise_to(int *highest, int priority)
{
    if (priority > *highest)
        *highest = priority;
}

static struct evgpu_chain *oldest_of(const struct device_chains *chains)
{
    return CONTAINER_OF(chains->running.next, struct evgpu_chain, order);
}

/* New chains stay barred until all have been let in, so that they cannot overtake a barrier. */
static void admit(struct loop *loop, struct op *op)
{
    struct device_chains *chains = CONTAINER_OF(op, struct device_chains, admission);

    for (int i = 0; i < TURN_UNITS && !chains->barrier && !list_empty(&chains->barred); i++) {
        struct evgpu_chain *chain = chain_at(chains->barred.next);

        chain->barred = false;
        evg_chain_wake(chain);
        if (chain->before_all)
            chains->barrier = chain;
    }
    if (list_empty(&chains->barred))
        chains->barred_priority = -MAX_PRIORITY;
    else if (chains->barrier)
        evg_chain_lend(chains->barrier, chains->barred_priority);
    else
        op_make_due(loop, op);
}

void evg_barriers_init(struct evgpu_device *dev, uint32_t max_chains)
{
    static const struct op_type admission = {.deliver = admit};

    dev->chains = (struct device_chains){.limit = max_chains,
                                         .admission.type = &admission,
                                         .barred_priority = -MAX_PRIORITY,
                                         .after_all_priority = -MAX_PRIORITY};
    list_init(&dev->chains.running);
    list_init(&dev->chains.barred);
}

void evg_barriers_add(struct evgpu_chain *chain)
{
    struct device_chains *chains = &chain->dev->chains;

    chains->after_all_count += chain->after_all;
    if (chains->barrier || !list_empty(&chains->barred)) {
        chain->barred = true;
        list_append(&chains->barred, &chain->ticket.link);
        raise_to(&chains->barred_priority, chain_priority(chain));
        evg_chain_lend(chains->barrier, chain_priority(chain));
    } else if (chain->before_all) {
        chains->barrier = chain;
    }
}

bool evg_barriers_let_start(struct evgpu_chain *chain)
{
    struct device_chains *chains = &chain->dev->chains;

    if (oldest_of(chains) != chain) {
        /* A chain with no steps only reports that the others have ended. It does not raise their
         * priority, unless it is urgent or is a barrier itself. */
        if (chain->step_count || chain->before_all || chain_priority(chain) > 0) {
            raise_to(&chains->after_all_priority, chain_priority(chain));
            evg_chain_lend(oldest_of(chains), chain_priority(chain));
        }
        return false;
    }
    if (--chains->after_all_count == 0)
        chains->after_all_priority = -MAX_PRIORITY;
    return true;
}

void evg_barriers_remove(struct evgpu_chain *chain, bool was_oldest)
{
    struct device_chains *chains = &chain->dev->chains;

    if (chain->before_all) {
        INVARIANT(chains->barrier == chain);
        chains->barrier = NULL;
        if (!list_empty(&chains->barred))
            op_make_due(device_loop(chain->dev), &chains->admission);
    }
    if (!was_oldest || !chains->after_all_count)
        return;

    struct evgpu_chain *next = oldest_of(chains);

    evg_chain_lend(next, chains->after_all_priority);
    if (next->after_all && !next->started && !next->barred)
        evg_chain_wake(next);
}
