/* The scenario of very many parts, of which a step touches few. */
#include "workloads/scene.h"

#include <inttypes.h>

enum { PART_BYTES = 256, CHAINS_A_PASS = 256 };

static struct evgpu_buf *pages;

static struct evgpu_arg part(unsigned kind, size_t index)
{
    return EVGPU_RANGE(kind, pages, index % scene.trial->depth * PART_BYTES, PART_BYTES);
}

/* Adds 1 to one part, and declares two more. */
static void submit_step(size_t index)
{
    struct evgpu_chain *chain = scene_chain();
    uint32_t one = 1, zero = 0;
    struct evgpu_arg args[] = {part(EVGPU_ARG_READ | EVGPU_ARG_WRITE, index),
                               EVGPU_ADDRESS(pages),
                               part(EVGPU_ARG_READ, (size_t)lrand48()),
                               part(EVGPU_ARG_READ, (size_t)lrand48()),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(zero)};

    scene.session.launches++;
    evgpu_launch(chain, scene.session.kernels[KERNEL_LAYER], &scene.session.grid, args,
                 COUNT_OF(args));
    scene_submit(chain);
}

static void step_at_random(void)
{
    for (int i = 0; i < CHAINS_A_PASS; i++)
        submit_step((size_t)lrand48());
    scene_drain();
}

static void check_parts(void)
{
    struct evgpu_buf *sums = scene_host_buf(PINNED, scene.trial->depth * sizeof(uint32_t));
    uint64_t counted = 0;

    for (size_t i = 0; i < scene.trial->depth; i++) {
        struct evgpu_chain *chain = scene_chain();

        evgpu_copy_range(chain, sums, i * sizeof(uint32_t), pages, i * PART_BYTES,
                         sizeof(uint32_t));
        scene_submit(chain);
    }
    scene_drain();
    for (size_t i = 0; i < scene.trial->depth; i++)
        counted += ((const uint32_t *)evgpu_buf_data(sums))[i];
    if (counted != scene.session.launches)
        trial_fail("wrong result: the parts count %" PRIu64 " launches of %" PRIu64, counted,
                   scene.session.launches);
}

/* Steps on three of depth parts. BYTES_PER_PART is the memory that each takes once it has been
 * used and is idle again. */
void parts_run(const struct trial *trial, double *figures)
{
    struct evgpu_chain *chain;
    double resident;

    scene_open(trial, figures);
    pages = scene_device_buf((size_t)trial->depth * PART_BYTES);
    chain = scene_chain();
    evgpu_fill(chain, pages, 0, evgpu_buf_size(pages), 0);
    scene_submit(chain);
    scene_drain();

    resident = resident_bytes();
    scene_check(evgpu_buf_partition(pages, PART_BYTES));
    for (size_t i = 0; i < trial->depth; i++) {
        submit_step(i);
        if (scene.in_flight == CHAINS_A_PASS)
            scene_drain();
    }
    scene_drain();
    figures[BYTES_PER_PART] = (resident_bytes() - resident) / trial->depth;

    scene_repeat(step_at_random, CHAINS_A_PASS);
    check_parts();
    scene_close();
}
