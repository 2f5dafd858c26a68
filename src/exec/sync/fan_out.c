/* Shares out a stream's queued tasks in waves. A wave is a few runs of tasks: within a run each
 * follows the one before, and the runs are independent. Each run gets a thread. */
#include "exec/sync/fan_out.h"

#include "exec/sync/execute.h"

#define MAX_RUNS 8

struct run {
    struct job job;
    const struct ring *ring;
    struct be_stream *stream;
    uint64_t first, end; /* places in the ring */
    bool slow;           /* written by the run's thread; read after the helpers are flushed */
};

static void do_run(struct job *job)
{
    struct run *run = CONTAINER_OF(job, struct run, job);
    uint64_t start = clock_now();

    for (uint64_t i = run->first; i < run->end; i++)
        task_execute(ring_at(run->ring, i), run->stream);
    run->slow = clock_now() - start >= SLOW_TASK;
}

/* Returns how many runs the next wave has. */
static uint32_t plan_wave(const struct ring *ring, struct run *runs, uint32_t limit)
{
    uint64_t tail = atomic_load(&ring->tail);
    uint32_t count = 0;

    for (uint64_t i = ring->head; i != tail; i++) {
        const struct task *task = ring_at(ring, i);
        bool starts_run = !count || task->follows == FOLLOWS_NONE;

        if (!task->quick || task->wait_count ||
            (starts_run ? count == limit : task->follows != FOLLOWS_PREVIOUS))
            break;
        if (starts_run)
            runs[count++] = (struct run){.job.run = do_run, .ring = ring, .first = i};
        runs[count - 1].end = i + 1;
    }
    return count;
}

/* Returns whether any run was slow. One that can have no thread or stream of its own is done here.
 */
static bool do_wave(struct ring *ring, struct workers *helpers, struct run *runs, uint32_t count)
{
    struct timeline *timeline = ring_at(ring, ring->head)->timeline;
    struct be_device *dev = timeline->engine->dev;
    uint32_t helped = 0;
    bool slow = false;

    for (uint32_t i = 0; i < count; i++) {
        if (helped == i && i + 1 < count &&
            !dev->backend->stream_new(dev, 0, &runs[i].stream).status) {
            helped++;
            if (evg_workers_post(helpers, &runs[i].job, 0) == 0)
                continue;
        } else {
            runs[i].stream = timeline->stream;
        }
        do_run(&runs[i].job);
    }
    evg_workers_flush(helpers);
    for (uint32_t i = 0; i < count; i++) {
        if (i < helped)
            dev->backend->stream_free(dev, runs[i].stream);
        slow |= runs[i].slow;
    }
    ring->head = runs[count - 1].end;
    timeline_finish(timeline, ring_at(ring, ring->head - 1)->point);
    return slow;
}

void evg_fan_out(struct submitter *submitter)
{
    struct ring *ring = &submitter->ordinary;
    struct run runs[MAX_RUNS];
    struct workers helpers;

    evg_workers_init(&helpers, "evgpu-fan-out", MAX_RUNS - 1);
    for (uint32_t count;
         (count = plan_wave(ring, runs, MAX_RUNS)) > 1 && do_wave(ring, &helpers, runs, count);)
        continue;
    evg_workers_stop(&helpers);
}
