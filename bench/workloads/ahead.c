/* Scenarios of how much of a long chain a device is given ahead: what runs with no help from the
 * loop, and what a cancel can no longer stop. */
#include "device/cuda_driver.h"
#include "workloads/scene.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

enum { RUNS = 5, NAP_US = 1000, QUIET_NAPS = 100 };

static struct evgpu_buf *input;
/* In pinned memory, where kernels add to it and the host reads it with no call. */
static uint32_t *counter;

static uint32_t launches_run(void)
{
    return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

static evgpu_id submit_layers(void)
{
    struct evgpu_chain *chain = scene_chain();
    uint32_t one = 1;
    struct evgpu_arg args[] = {EVGPU_VALUE(counter),
                               EVGPU_IN(input),
                               EVGPU_IN(input),
                               EVGPU_IN(input),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(scene.trial->kernel_us)};

    *counter = 0;
    for (unsigned i = 0; i < scene.trial->steps; i++)
        evgpu_launch(chain, scene.session.kernels[KERNEL_LAYER], &scene.session.grid, args,
                     COUNT_OF(args));
    scene.session.launches += scene.trial->steps;
    return scene_submit(chain);
}

/* The loop stays away until the count is whole, or has stood still for a tenth of a second. */
static uint32_t run_unattended(void)
{
    uint32_t ran = 0;

    submit_layers();
    for (int quiet = 0; ran < scene.trial->steps && quiet < QUIET_NAPS; quiet++) {
        usleep(NAP_US);
        if (launches_run() > ran) {
            ran = launches_run();
            quiet = 0;
        }
    }
    scene_drain();
    if (launches_run() != scene.trial->steps)
        trial_fail("wrong result: the buffer counts %" PRIu32 " launches of %u", launches_run(),
                   scene.trial->steps);
    return ran;
}

/* Cancels once a tenth of the chain has run, by when the stream has been refilled. */
static uint32_t run_past_a_cancel(void)
{
    evgpu_id id = submit_layers();
    uint32_t before;

    while (scene.in_flight && launches_run() < scene.trial->steps / 10)
        scene_pause(NAP_US / 1e6);
    evgpu_cancel(scene.session.gpu, id);
    before = launches_run();
    scene_drain();
    return launches_run() - before;
}

static void open_layers(const struct trial *trial, double *figures)
{
    scene_open(trial, figures);
    input = scene_device_buf(sizeof(uint32_t));
    session_store(&scene.session, input, &(uint32_t){0});
    cuda_open(trial);
    CUDA(cuMemHostAlloc, (void **)&counter, sizeof *counter, CU_MEMHOSTALLOC_DEVICEMAP);
}

static void close_layers(void)
{
    scene_close();
    CUDA(cuMemFreeHost, counter);
    cuda_close();
}

/* Of the first chain, whose kernel evgpu has never timed, and of the last of a few. */
void unattended_run(const struct trial *trial, double *figures)
{
    open_layers(trial, figures);
    figures[FIRST_UNATTENDED] = run_unattended();
    for (int i = 1; i < RUNS; i++)
        figures[UNATTENDED] = run_unattended();
    close_layers();
}

/* The worst of a few chains, the first included. */
void cancel_run(const struct trial *trial, double *figures)
{
    open_layers(trial, figures);
    scene.expected = EVGPU_ECANCELED;
    for (int i = 0; i < RUNS; i++)
        figures[RUN_AFTER_CANCEL] = fmax(figures[RUN_AFTER_CANCEL], run_past_a_cancel());
    close_layers();
}
