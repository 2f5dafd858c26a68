/* Runs the example of docs/graphs.md: two requests at once through one graph. */
#include <evgpu/evgpu.h>
#include <poll.h>
#include <stdio.h>

enum { WORDS = 4, BYTES = WORDS * sizeof(uint32_t), LAYERS = 7 };

struct model {
    struct evgpu_device *dev;
    struct evgpu_kernel *layer;
    struct evgpu_grid grid;
    struct evgpu_buf *input, *output;
    struct evgpu_graph *graph;
};

#include "graph.inc"

static int twice(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid;
    ((uint32_t *)args[0])[block[0]] = 2 * ((const uint32_t *)args[1])[block[0]];
    return 0;
}

static void count_success(int status, void *successes)
{
    *(int *)successes += status == 0;
}

int main(void)
{
    static const struct evgpu_kernel_desc kernel = {.name = "twice", .cpu = twice};
    const struct evgpu_module_desc desc = {
        .size = sizeof desc, .kernel_count = 1, .kernels = &kernel};
    struct model model = {.grid = {.blocks = {WORDS}, .threads = {1}}};
    uint32_t words[2][WORDS] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
    struct evgpu_module *module;
    struct evgpu *gpu;
    int successes = 0;

    if (evgpu_new(NULL, &gpu) || evgpu_device_open(gpu, "cpu", NULL, &model.dev) ||
        evgpu_module_load(model.dev, &desc, &module) ||
        evgpu_buf_new(model.dev, EVGPU_BUF_DEVICE, BYTES, &model.input) ||
        evgpu_buf_new(model.dev, EVGPU_BUF_DEVICE, BYTES, &model.output))
        return 1;
    model.layer = evgpu_module_kernel(module, "twice");
    if (record_model(&model))
        return 1;
    for (int i = 0; i < 2; i++) {
        struct evgpu_buf *buf;

        evgpu_buf_wrap(model.dev, EVGPU_BUF_HOST, words[i], BYTES, NULL, NULL, &buf);
        infer(&model, buf, buf, count_success, &successes);
        evgpu_buf_unref(buf);
    }
    while (evgpu_pending(gpu) && poll(&(struct pollfd){evgpu_fd(gpu), POLLIN, 0}, 1, -1) == 1)
        evgpu_dispatch(gpu);
    evgpu_buf_unref(model.input);
    evgpu_buf_unref(model.output);
    evgpu_free(gpu);
    printf("%d succeeded, with %u and %u\n", successes, words[0][3], words[1][3]);
    return !(successes == 2 && words[0][3] == 4 << LAYERS && words[1][3] == 8 << LAYERS);
}
