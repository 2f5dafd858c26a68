/* A submitter's thread. On a synchronous device it runs each task and publishes the result itself;
 * on any other it issues the task to the driver. */
#include "exec/exec.h"

#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>

/* Tasks come from the loop's cache, and a miss costs more than several quick ones. */
#define LOOK_AHEAD 12
#define DOZE (2 * MILLISECOND)

static bool has_passed(void *arg)
{
    const struct wait *wait = arg;

    return atomic_load(&wait->timeline->finished) >= wait->point;
}

static void await(struct submitter *submitter, struct wait *wait)
{
    if (has_passed(wait) || evg_spin(&submitter->waiting, has_passed, wait))
        return;
    for (;;) {
        unsigned ticket = eventcount_prepare(&wait->timeline->progress);

        if (has_passed(wait))
            return;
        evg_eventcount_wait(&wait->timeline->progress, ticket, 0);
    }
}

static void execute(struct submitter *submitter, struct task *task)
{
    struct engine *engine = submitter->engine;
    struct timeline *timeline = task->timeline;
    struct slot *slot = timeline_slot(timeline, task->point);

    for (uint8_t i = 0; i < task->wait_count; i++)
        await(submitter, &slot->waits[i]);
    if (task->timed)
        slot->span.start = clock_now();

    struct be_result result = task_run(task, task_admit(task));

    if (task->timed)
        slot->span.end = clock_now();
    task_conclude(task, result);

    /* Every point at once: there is no knowing how long the next task will take. */
    atomic_store(&timeline->finished, task->point);
    eventcount_wake(&timeline->progress);
    doorbell_ring(&engine->mailbox->bell);
}

static bool has_news(void *arg)
{
    return submitter_has_news(arg);
}

static void sleep_for(struct submitter *submitter, uint64_t limit)
{
    unsigned ticket = eventcount_prepare(&submitter->wake);

    if (!has_news(submitter))
        evg_eventcount_wait(&submitter->wake, ticket, limit);
}

void evg_submitter_rest(struct submitter *submitter, uint64_t limit)
{
    if (!evg_spin(&submitter->idling, has_news, submitter))
        sleep_for(submitter, limit);
}

/* A submitter that has work often, but no core to spin on, dozes: it looks again by itself, so the
 * loop may gather quick tasks before it pays for a wake-up. */
static void idle(struct submitter *submitter)
{
    if (evg_spin(&submitter->idling, has_news, submitter))
        return;

    uint64_t since = clock_now();

    if (submitter->in_demand) {
        atomic_store(&submitter->dozing, true);
        sleep_for(submitter, DOZE);
        atomic_store(&submitter->dozing, false);
        submitter->in_demand = has_news(submitter);
    } else {
        sleep_for(submitter, 0);
        submitter->in_demand =
            clock_now() - since < DOZE / 8 && be_synchronous(submitter->engine->dev);
    }
}

static void prefetch(const struct task *task)
{
    for (int offset = -64; offset <= 128; offset += 64)
        __builtin_prefetch((const char *)task + offset);
}

static void *serve(void *arg)
{
    struct submitter *submitter = arg;
    bool synchronous = be_synchronous(submitter->engine->dev);

    while (!atomic_load(&submitter->stopping)) {
        uint64_t tail = atomic_load(&submitter->tail), fetched = submitter->head;

        if (tail == submitter->head && polling_mode(submitter->engine))
            evg_polling_idle(submitter);
        else if (tail == submitter->head)
            idle(submitter);
        while (submitter->head != tail) {
            for (; fetched < min_u64(tail, submitter->head + LOOK_AHEAD); fetched++)
                prefetch(submitter->ring[fetched & submitter->mask]);

            struct task *task = submitter->ring[submitter->head++ & submitter->mask];

            if (synchronous)
                execute(submitter, task);
            else
                evg_issue(submitter, task);
        }
    }
    evg_polling_end(submitter);
    if (submitter->entered)
        be_leave(submitter->engine->dev, &submitter->visit);
    return NULL;
}

int evg_submitter_new(struct engine *engine, uint64_t capacity, struct submitter **out)
{
    struct submitter *submitter = malloc(sizeof *submitter);
    uint64_t size = power_of_two_at_least(capacity);
    struct task **ring = calloc(size, sizeof(struct task *));
    int error = ENOMEM;

    if (submitter && ring) {
        *submitter = (struct submitter){.engine = engine,
                                        .ring = ring,
                                        .mask = size - 1,
                                        .idling.policy = engine->policy,
                                        .waiting.policy = engine->policy};
        error = evg_thread_start(&submitter->thread, "evgpu-submitter", serve, submitter);
    }
    if (error) {
        free(ring);
        free(submitter);
        return error;
    }
    *out = submitter;
    return 0;
}

void evg_submitter_free(struct submitter *submitter)
{
    atomic_store(&submitter->stopping, true);
    eventcount_wake(&submitter->wake);
    pthread_join(submitter->thread, NULL);
    free(submitter->ring);
    free(submitter);
}
