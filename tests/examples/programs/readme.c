/* Runs the README's chain, which the Makefile cuts out as readme.inc, with all that it refers to.
 * Exits with 0 if the numbers come back doubled, and a mistake is answered with its own cause. */
#include <event2/event.h>
#include <evgpu/libevent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int doubling(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    uint32_t first = block[0] * grid->threads[0], count = *(const uint32_t *)args[1];

    for (uint32_t i = first; i < first + grid->threads[0] && i < count; i++)
        ((float *)args[0])[i] *= 2;
    return 0;
}

static const struct evgpu_module_desc desc = {
    .size = sizeof desc,
    .kernel_count = 1,
    .kernels = &(const struct evgpu_kernel_desc){.name = "doubling", .cpu = doubling},
};

struct request {
    int replies, status;
};

static void reply(int status, void *arg)
{
    struct request *request = arg;

    request->replies++;
    request->status = status;
}

int main(void)
{
    uint32_t count = 1000, right = 0;
    size_t bytes = count * sizeof(float);
    struct evgpu_grid grid = {.blocks = {4}, .threads = {256}};
    struct request the_request = {0}, *request = &the_request;
    struct event_base *base = event_base_new();
    struct evgpu *gpu = NULL;
    struct evgpu_device *dev;
    struct evgpu_module *module;
    struct evgpu_buf *input, *output;

    if (evgpu_new(NULL, &gpu) || evgpu_event_attach(gpu, base) ||
        evgpu_device_open(gpu, "cpu", NULL, &dev) || evgpu_module_load(dev, &desc, &module) ||
        evgpu_buf_new(dev, EVGPU_BUF_HOST, bytes, &input) ||
        evgpu_buf_new(dev, EVGPU_BUF_HOST, bytes, &output)) {
        fprintf(stderr, "%s\n", evgpu_last_error(gpu));
        return 1;
    }

    struct evgpu_kernel *scale = evgpu_module_kernel(module, "doubling");
    float *in = evgpu_buf_data(input), *out = evgpu_buf_data(output);

    for (uint32_t i = 0; i < count; i++) {
        in[i] = (float)i;
        out[i] = -1;
    }

    {
        struct evgpu_grid grid = {.blocks = {4}, .threads = {4096}};
#include "readme.inc"
    }
    if (request->replies != 1 || request->status != EVGPU_EINVAL ||
        !strstr(evgpu_last_error(gpu), "4096")) {
        fprintf(stderr, "the mistake's cause was lost: %s\n", evgpu_last_error(gpu));
        return 1;
    }
    request->replies = 0;

#include "readme.inc" /* NOLINT(readability-duplicate-include) */

    event_base_dispatch(base);
    for (uint32_t i = 0; i < count; i++)
        right += out[i] == 2 * (float)i;
    printf("%d replies, status %d, %u of %u numbers right\n", request->replies, request->status,
           right, count);
    evgpu_buf_unref(input);
    evgpu_buf_unref(output);
    evgpu_free(gpu);
    event_base_free(base);
    return request->replies == 1 && request->status == 0 && right == count ? 0 : 1;
}
