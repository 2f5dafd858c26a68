/* Async steps, and what their start and on_cancel are owed. A step does its work when it is
 * finished: on the loop, or on a thread of its own. All else here runs on the loop. */
#include "world.h"

static void *work_and_complete(void *arg)
{
    struct step *step = arg;

    run_mix(step, step->async.args);
    step->witness[0].start = step->async.started_at;
    evgpu_complete(step->async.completion, step->fails ? STEP_FAILURE : 0);
    return NULL;
}

/* With a status other than 0 the work is left undone. */
static void finish_held(struct step *step, int status)
{
    step->async.held = false;
    step->entry->world->async_held--;
    if (status)
        evgpu_complete(step->async.completion, status);
    else
        work_and_complete(step);
}

static void start(struct evgpu_completion *completion, void *const *args, void *arg)
{
    struct step *step = arg;
    struct async *async = &step->async;
    struct entry *entry = step->entry;
    struct world *world = entry->world;
    uint32_t now = enter_callback(world, entry);

    REQUIRE(world, entry, !async->completion, "an async step started twice");
    REQUIRE(world, entry, !entry->cancelled_at && !entry->done_at, "an async step started late");
    *async = (struct async){completion, args, now, .next = world->async};
    world->async = step;
    atomic_store_explicit(&world->offloading, entry, memory_order_relaxed);
    async->threaded = step->finisher == FINISH_ON_THREAD &&
                      pthread_create(&async->thread, NULL, work_and_complete, step) == 0;
    async->held = !async->threaded;
    world->async_held += async->held;
    if (step->finisher == FINISH_IN_START)
        finish_held(step, 0);
    leave_callback(world, step->nests);
}

static bool has_cause(const struct entry *entry, int status)
{
    if (status == EVGPU_ECANCELED)
        return entry->cancelled_at || entry->world->closing;
    if (status == EVGPU_ECLOSED)
        return entry->world->closing;
    if (status == EVGPU_ETIMEDOUT)
        return entry->timed;
    return status == EVGPU_ELOST && entry->world->episode->faulty;
}

static void on_cancel(int status, void *arg)
{
    struct step *step = arg;
    struct async *async = &step->async;
    struct entry *entry = step->entry;
    struct world *world = entry->world;
    bool closes = status == EVGPU_ECLOSED;
    bool *told = closes ? &async->told_of_close : &async->told_of_cancel;

    enter_callback(world, entry);
    REQUIRE(world, entry, async->held || async->threaded, "on_cancel came for no step under way");
    REQUIRE(world, entry, has_cause(entry, status), "on_cancel got %d for no reason", status);
    REQUIRE(world, entry, !*told, "on_cancel got %d twice", status);
    REQUIRE(world, entry, closes || !entry->done_at, "on_cancel came after done");
    *told = true;
    world->tally->async_cancels++;
    if (async->held && (closes || step->finisher >= FINISH_ON_CANCEL))
        finish_held(step, step->finisher == FINISH_GIVE_UP ? status : 0);
    leave_callback(world, step->nests);
}

void add_async(struct evgpu_chain *chain, struct step *step, const struct evgpu_arg *args,
               size_t count)
{
    bool needs_none = step->finisher == FINISH_ON_THREAD && !step->entry->world->episode->faulty;

    evgpu_call_async(chain, args, count, start, needs_none && step->salt % 2 ? NULL : on_cancel,
                     step);
}

void finish_async(struct world *world, uint32_t choice)
{
    struct step *step = world->async;

    for (choice %= world->async_held; !step->async.held || choice--;)
        step = step->async.next;
    finish_held(step, 0);
}

void check_async_was_told(const struct entry *entry)
{
    const struct chain *chain = &entry->chain;

    for (const struct step *step = chain->step; step < chain->step + chain->count; step++)
        REQUIRE(entry->world, entry,
                !step->async.held || step->async.told_of_cancel || step->async.told_of_close,
                "done overtook step %td, which was not told", step - chain->step);
}

void end_async_round(struct world *world)
{
    REQUIRE(world, NULL, !world->async_held, "%u async steps were not waited for",
            world->async_held);
    for (; world->async; world->async = world->async->async.next)
        if (world->async->async.threaded)
            pthread_join(world->async->async.thread, NULL);
}
