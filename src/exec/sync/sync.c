/* Each timeline of a synchronous device has a submitter of its own, which does each task and
 * publishes its point. Runs on that thread, but for starting and stopping it. */
#include "exec/sync/sync.h"

#include "exec/sync/execute.h"
#include "exec/sync/fan_out.h"

#define DOZE (2 * MILLISECOND)
#define TASKS_TIMED 4 /* after one that may have been slow */

/* The submitter's own. */
struct habits {
    bool in_demand;
    uint64_t tick;    /* the coarse clock, after the last quick task */
    uint32_t to_time; /* quick tasks that are yet to be timed exactly */
};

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

/* Returns whether a task that was placed as quick has proved slow. Reading the exact clock costs
 * as much as such a task, so that is done only for a few after each tick of the coarse one. */
static bool execute_quick(struct habits *habits, struct task *task)
{
    uint64_t start = habits->to_time ? clock_now() : 0;

    task_execute(task, task->timeline->stream);

    uint64_t tick = clock_coarse();

    if (tick != habits->tick)
        habits->to_time = TASKS_TIMED + 1;
    habits->tick = tick;
    habits->to_time -= habits->to_time > 0;
    if (!start || clock_now() - start < SLOW_TASK)
        return false;
    if (task->command.kind == BE_LAUNCH)
        atomic_store_explicit(&task->command.launch->kernel->quick_blocks, 0, memory_order_relaxed);
    return true;
}

/* Each point is published at once: there is no knowing how long the next task will take. */
static void execute_up_to(struct submitter *submitter, struct habits *habits, uint64_t tail)
{
    struct ring *ring = &submitter->ordinary;
    bool slow = false;

    while (ring->head != tail && !slow) {
        struct task *task = ring_take(ring, tail);
        struct timeline *timeline = task->timeline;

        for (uint8_t i = 0; i < task->wait_count; i++)
            await(submitter, &point_data(timeline, task->point)->waits[i]);
        if (task->quick)
            slow = execute_quick(habits, task);
        else
            task_execute(task, timeline->stream);
        timeline_finish(timeline, task->point);
    }
    if (UNLIKELY(slow))
        evg_fan_out(submitter);
}

/* A submitter that has work often, but no core to spin on, dozes: it looks again by itself, so the
 * loop may gather quick tasks before it pays for a wake-up. */
static void idle(struct submitter *submitter, struct habits *habits)
{
    if (evg_submitter_spin(submitter))
        return;

    uint64_t since = clock_now();

    if (habits->in_demand) {
        atomic_store(&submitter->dozing, true);
        evg_submitter_sleep(submitter, DOZE);
        atomic_store(&submitter->dozing, false);
        habits->in_demand = submitter_has_news(submitter);
    } else {
        evg_submitter_sleep(submitter, 0);
        habits->in_demand = clock_now() - since < DOZE / 8;
    }
}

static void *serve(void *arg)
{
    struct submitter *submitter = arg;
    struct habits habits = {0};

    while (!atomic_load(&submitter->stopping)) {
        uint64_t tail = atomic_load(&submitter->ordinary.tail);

        if (tail == submitter->ordinary.head)
            idle(submitter, &habits);
        else
            execute_up_to(submitter, &habits, tail);
    }
    return NULL;
}

static int start_timeline(struct timeline *timeline, bool urgent)
{
    struct engine *engine = timeline->engine;
    int error = evg_submitter_new(engine, engine->depth, 0, serve, &timeline->submitter);

    (void)urgent; /* it has a thread to itself */
    if (!error)
        timeline->ring = &timeline->submitter->ordinary;
    return error;
}

static void stop_timeline(struct timeline *timeline)
{
    evg_submitter_free(timeline->submitter);
}

/* The rest is NULL: every point is published, and nothing is left with a driver. */
const struct engine_type evg_sync_engine = {.start_timeline = start_timeline,
                                            .stop_timeline = stop_timeline};
