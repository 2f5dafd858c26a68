/* Each timeline of a synchronous device has a submitter of its own, which does each task and
 * publishes its point. */
#include "exec/sync.h"

#include "exec/command.h"
#include "exec/submitter.h"

#include <stdlib.h>

#define LOOK_AHEAD 12

/* ---- On the submitter ---- */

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
        evg_eventcount_wait(&wait->timeline->progress, ticket);
    }
}

static void execute(struct timeline *timeline, struct task *task)
{
    struct point_data *data = point_data(timeline, task->point);

    for (uint32_t i = 0; i < task->wait_count; i++)
        await(timeline->submitter, &data->waits[i]);
    if (task->sampled)
        data->ran.start = clock_now();

    struct be_result result = UNLIKELY(task->command.calls)
                                  ? evg_task_call(timeline, task)
                                  : task_run(timeline, task, task_admit(task));

    if (task->sampled) {
        data->ran.end = clock_now();
        data->all_expected = task_expected(task);
    }
    task_conclude(task, result);
}

/* From here on the loop may free the tasks up to point. */
static void timeline_finish(struct timeline *timeline, uint64_t point)
{
    atomic_store(&timeline->finished, point);
    eventcount_wake(&timeline->progress);
    doorbell_ring(&timeline->engine->mailbox->bell);
}

static bool has_tasks(void *arg)
{
    const struct timeline *timeline = arg;

    return atomic_load(&timeline->flushed) >
           atomic_load_explicit(&timeline->finished, memory_order_relaxed);
}

/* The tasks are in the cache of the loop's core, and one miss costs more than several quick
 * tasks. */
static uint64_t prefetch_tasks(const struct timeline *timeline, uint64_t fetched, uint64_t until)
{
    while (fetched < until) {
        const char *task = (const char *)task_at(timeline, ++fetched);

        __builtin_prefetch(task);
        __builtin_prefetch(task + 64);
        __builtin_prefetch(task + 128); /* what its command points to */
    }
    return fetched;
}

/* flushed is loaded anew after each point is published: see withdraw(). */
static void *serve(void *arg)
{
    struct timeline *timeline = arg;
    uint64_t point = 0, fetched = 0;

    while (!atomic_load(&timeline->submitter->stopping)) {
        for (uint64_t flushed; point < (flushed = atomic_load(&timeline->flushed));) {
            fetched = prefetch_tasks(timeline, fetched, min_u64(flushed, point + LOOK_AHEAD));
            execute(timeline, task_at(timeline, ++point));
            timeline_finish(timeline, point);
        }
        evg_submitter_idle(timeline->submitter, has_tasks, timeline);
    }
    return NULL;
}

/* ---- On the loop ---- */

static void flush(struct timeline *timeline)
{
    eventcount_wake(&timeline->submitter->wake);
}

/* The loop stores flushed and then loads finished; the submitter stores finished and then loads
 * flushed. So if the loop sees finished as N, the submitter has begun nothing after N + 1. */
static uint64_t withdraw(struct timeline *timeline, uint64_t keep)
{
    uint64_t flushed = atomic_exchange(&timeline->flushed, keep);

    if (atomic_load(&timeline->finished) < keep)
        return keep;
    atomic_store(&timeline->flushed, flushed);
    flush(timeline);
    return flushed;
}

static int start_timeline(struct timeline *timeline)
{
    return evg_submitter_new(timeline->engine, "evgpu-submit", serve, timeline,
                             &timeline->submitter);
}

static void stop_timeline(struct timeline *timeline)
{
    evg_submitter_stop(timeline->submitter);
    free(timeline->submitter);
}

const struct engine_type evg_sync_engine = {.start_timeline = start_timeline,
                                            .stop_timeline = stop_timeline,
                                            .flush = flush,
                                            .withdraw = withdraw};
