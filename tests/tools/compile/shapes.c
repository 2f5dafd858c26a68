/* Runs each shape on $EVGPU_DEVICE and on the CPU, and compares both with the right answer and with
 * each other. On a GPU that holds the emulator against the hardware. Prints TAP. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "references.h"

extern const struct evgpu_module_desc shapes_module;

struct side {
    struct evgpu_device *dev;
    struct evgpu_module *module;
};

static struct evgpu *gpu;

static void check(int64_t status)
{
    if (status < 0) {
        printf("Bail out! %s\n", evgpu_last_error(gpu));
        exit(1);
    }
}

static void done(int status, void *arg)
{
    (void)arg;
    check(status);
}

static struct side open_side(const char *name)
{
    struct side side;

    check(evgpu_device_open(gpu, name, NULL, &side.dev));
    check(evgpu_module_load(side.dev, &shapes_module, &side.module));
    return side;
}

static void *run_on(struct side side, const struct shape *shape, uint32_t *input)
{
    size_t size = shape->output_words * 4, count = 2;
    struct evgpu_chain *chain = evgpu_chain_new(side.dev);
    struct evgpu_buf *in = evgpu_scratch(chain, EVGPU_BUF_DEVICE, INPUT_WORDS * 4);
    struct evgpu_buf *out = evgpu_scratch(chain, EVGPU_BUF_DEVICE, size), *from, *to;
    struct evgpu_arg args[5] = {EVGPU_INOUT(out), EVGPU_IN(in)};
    void *result = malloc(size);

    check(evgpu_buf_wrap(side.dev, EVGPU_BUF_HOST, input, INPUT_WORDS * 4, NULL, NULL, &from));
    check(evgpu_buf_wrap(side.dev, EVGPU_BUF_HOST, result, size, NULL, NULL, &to));
    if (shape->two_sided) {
        args[count++] = EVGPU_IN(in);
        args[count++] = EVGPU_VALUE(shape->values);
    } else {
        for (uint32_t i = 0; i < shape->value_count; i++)
            args[count++] = EVGPU_VALUE(shape->values[i]);
    }
    evgpu_copy(chain, in, from);
    evgpu_fill(chain, out, 0, size, 0);
    evgpu_launch(chain, evgpu_module_kernel(side.module, shape->kernel), &shape->grid, args, count);
    evgpu_copy(chain, to, out);
    check(evgpu_submit(chain, done, NULL));
    evgpu_buf_unref(from);
    evgpu_buf_unref(to);
    while (evgpu_pending(gpu)) {
        if (poll(&(struct pollfd){.fd = evgpu_fd(gpu), .events = POLLIN}, 1, 120000) == 0) {
            printf("Bail out! %s has not ended in two minutes\n", shape->kernel);
            exit(1);
        }
        check(evgpu_dispatch(gpu));
    }
    return result;
}

int main(void)
{
    static uint32_t input[INPUT_WORDS];
    bool all = true;

    check(evgpu_new(NULL, &gpu));

    struct side device = open_side(NULL), cpu = open_side("cpu");

    printf("1..%zu\n# %s: %s\n", shape_count, evgpu_device_name(device.dev),
           evgpu_device_describe(device.dev));
    for (size_t i = 0; i < shape_count; i++) {
        const struct shape *shape = &shapes[i];
        void *answer = calloc(shape->output_words, 4);

        make_input(input, shape->real);
        shape->answer(shape, answer, input);

        void *on_device = run_on(device, shape, input), *on_cpu = run_on(cpu, shape, input);
        bool right = agree(shape, "the device against the answer", on_device, answer);

        right &= agree(shape, "the CPU against the answer", on_cpu, answer);
        right &= agree(shape, "the CPU against the device", on_cpu, on_device);
        printf("%s %zu - %s, %u threads in x\n", right ? "ok" : "not ok", i + 1, shape->kernel,
               shape->grid.threads[0]);
        all &= right;
        free(answer);
        free(on_device);
        free(on_cpu);
    }
    evgpu_free(gpu);
    return !all;
}
