/* What it costs that a pool's memory reads as zero. The trial's way is the flags of the scratch. */
#include "workloads/scene.h"

static struct evgpu_buf *source;
static struct histogram allocating;

/* A kernel is the first to write device scratch, and a download host scratch. */
static void request(void)
{
    const struct trial *trial = scene.trial;
    struct evgpu_chain *chain = scene_chain();
    uint64_t before = now_ns();
    struct evgpu_buf *scratch = evgpu_scratch(chain, trial->way, trial->size);

    histogram_add(&allocating, now_ns() - before);
    if (source) {
        evgpu_copy(chain, scratch, source);
    } else {
        uint32_t words = work_words(trial);
        struct evgpu_grid grid =
            work_grid(&(struct trial){.workload = TRANSFER, .size = trial->size});
        struct evgpu_arg args[] = {EVGPU_INOUT(scratch), EVGPU_VALUE(words)};

        scene.session.launches++;
        evgpu_launch(chain, scene.session.kernels[KERNEL_MIX], &grid, args, COUNT_OF(args));
    }
    scene_time(chain);
}

/* One request at a time. SUBMIT_US is the time that evgpu_scratch() keeps the loop. */
void clearing_run(const struct trial *trial, double *figures)
{
    scene_open(trial, figures);
    if (trial->way & EVGPU_BUF_HOST)
        source = scene_device_buf(trial->size);
    scene_repeat(request, 1);
    figures[SUBMIT_US] = histogram_us(&allocating, 0.5);
    scene_close();
}
