/* The program around the kernel of docs/kernels.md. Prints the sum of 1 to 1000. */
#include <evgpu/evgpu.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

extern const struct evgpu_module_desc kernels_module;

static void check(int status, void *gpu)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", evgpu_last_error(gpu));
        exit(1);
    }
}

int main(void)
{
    const unsigned count = 1000;
    struct evgpu *gpu;
    struct evgpu_device *dev;
    struct evgpu_module *module;
    struct evgpu_buf *host;

    check(evgpu_new(NULL, &gpu), NULL);
    check(evgpu_device_open(gpu, NULL, NULL, &dev), gpu);
    check(evgpu_module_load(dev, &kernels_module, &module), gpu);
    check(evgpu_buf_new(dev, EVGPU_BUF_HOST, count * sizeof count, &host), gpu);

    unsigned *numbers = evgpu_buf_data(host);
    struct evgpu_chain *chain = evgpu_chain_new(dev);
    struct evgpu_buf *in = evgpu_scratch(chain, EVGPU_BUF_DEVICE, count * sizeof count);
    struct evgpu_buf *total = evgpu_scratch(chain, EVGPU_BUF_DEVICE, sizeof count);
    struct evgpu_arg args[] = {EVGPU_INOUT(total), EVGPU_IN(in), EVGPU_VALUE(count)};
    struct evgpu_grid grid = {.blocks = {4}, .threads = {256}};

    for (unsigned i = 0; i < count; i++)
        numbers[i] = i + 1;
    evgpu_copy(chain, in, host);
    evgpu_fill(chain, total, 0, sizeof count, 0);
    evgpu_launch(chain, evgpu_module_kernel(module, "sum"), &grid, args, 3);
    evgpu_copy_range(chain, host, 0, total, 0, sizeof count);
    check(evgpu_submit(chain, check, gpu) < 0 ? -1 : 0, gpu);
    while (evgpu_pending(gpu)) {
        poll(&(struct pollfd){.fd = evgpu_fd(gpu), .events = POLLIN}, 1, -1);
        evgpu_dispatch(gpu);
    }
    printf("%u\n", numbers[0]);
    evgpu_buf_unref(host);
    evgpu_free(gpu);
    return 0;
}
