/* Runs the example of docs/batching.md: each of a burst of requests gets its own answer. */
#include <evgpu/batch.h>
#include <poll.h>
#include <stdio.h>

enum { REQUESTS = 100 };

static struct evgpu *gpu;
static struct evgpu_device *dev;

#include "batch.inc"

static int square(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    uint32_t *value = (uint32_t *)args[0] + block[0];

    (void)grid;
    *value *= *value;
    return 0;
}

int main(void)
{
    static const struct evgpu_kernel_desc kernel = {.name = "square", .cpu = square};
    static struct request requests[REQUESTS];
    const struct evgpu_module_desc desc = {
        .size = sizeof desc, .kernel_count = 1, .kernels = &kernel};
    struct evgpu_batcher_stats stats = {.size = sizeof stats};
    struct evgpu_batcher *batcher;
    struct evgpu_module *module;
    int right = 0;

    if (evgpu_new(NULL, &gpu) || evgpu_device_open(gpu, "cpu", NULL, &dev) ||
        evgpu_module_load(dev, &desc, &module) ||
        evgpu_batcher_new(gpu, NULL, build, evgpu_module_kernel(module, "square"), &batcher))
        return 1;
    for (uint32_t i = 0; i < REQUESTS; i++) {
        requests[i] = (struct request){.question = i, .status = 1};
        serve(batcher, &requests[i]);
    }
    while (evgpu_pending(gpu) && poll(&(struct pollfd){evgpu_fd(gpu), POLLIN, 0}, 1, -1) == 1)
        evgpu_dispatch(gpu);
    evgpu_batcher_stats(batcher, &stats);
    evgpu_free(gpu);
    for (uint32_t i = 0; i < REQUESTS; i++)
        right += requests[i].status == 0 && requests[i].answer == i * i;
    printf("%d right, in %d batches\n", right, (int)stats.batches);
    return !(right == REQUESTS && stats.batches == 4);
}
