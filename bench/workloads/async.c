/* The scenario of very many pending steps that others finish. */
#include "workloads/scene.h"

static struct evgpu_completion **started;
static size_t started_count;

static void on_start(struct evgpu_completion *completion, void *const *args, void *arg)
{
    (void)args, (void)arg;
    started[started_count++] = completion;
}

static void on_cancel(int status, void *arg)
{
    (void)arg;
    scene_check(status);
}

static void start_calls(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct evgpu_chain *chain = scene_chain();

        evgpu_call_async(chain, NULL, 0, on_start, on_cancel, NULL);
        scene_submit(chain);
    }
    while (started_count < count)
        scene_turn(true);
}

/* The processor time that goes by with depth calls pending. NEW_THREADS is how many more threads
 * there are then than with none. */
void async_run(const struct trial *trial, double *figures)
{
    struct reading start;
    double threads;

    scene_open(trial, figures);
    started = must_calloc(trial->depth, sizeof *started);
    threads = thread_count();
    start_calls(trial->depth);
    start = meter_read();
    scene_pause(trial->seconds);
    meter_report(&start, 1, figures);
    figures[NEW_THREADS] = thread_count() - threads;
    if (scene.in_flight != trial->depth)
        trial_fail("wrong result: a call ended before it was completed");
    while (started_count)
        evgpu_complete(started[--started_count], 0);
    free(started);
    scene_close();
}
