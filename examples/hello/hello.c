/* Doubles some numbers on a device: upload, launch, download, and one callback.
 * It has the kernel in a form for each of EVGPU_DEVICE=cpu, cuda and opencl.
 *
 *     cc hello.c $(pkg-config --cflags --libs evgpu) */
#include <event2/event.h>
#include <evgpu/libevent.h>
#include <stdio.h>
#include <stdlib.h>

static struct evgpu *gpu;
static const uint32_t count = 1000;

/* The CPU form of a kernel does one block. */
static int scale_cpu(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    float *x = args[0];
    uint32_t end = *(const uint32_t *)args[1], first = block[0] * grid->threads[0];

    for (uint32_t i = first; i < first + grid->threads[0] && i < end; i++)
        x[i] *= 2;
    return 0;
}

/* scale.cu as PTX, which the driver compiles for whichever GPU it has. */
static const char scale_ptx[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry scale(.param .u64 x, .param .u32 count) {\n"
    "  .reg .b32 i, b, n, t, end; .reg .b64 p, at; .reg .f32 v; .reg .pred past;\n"
    "  ld.param.u64 p, [x]; ld.param.u32 end, [count];\n"
    "  mov.u32 b, %ctaid.x; mov.u32 n, %ntid.x; mov.u32 t, %tid.x; mad.lo.s32 i, b, n, t;\n"
    "  setp.ge.u32 past, i, end; @past bra done;\n"
    "  cvta.to.global.u64 p, p; mul.wide.u32 at, i, 4; add.s64 at, p, at;\n"
    "  ld.global.f32 v, [at]; add.f32 v, v, v; st.global.f32 [at], v;\n"
    "done: ret; }\n";

static const struct evgpu_module_desc kernels = {
    .size = sizeof kernels,
    .kernel_count = 1,
    .kernels = &(const struct evgpu_kernel_desc){.name = "scale", .cpu = scale_cpu},
    .opencl_source = "kernel void scale(global float *x, uint count)"
                     "{ if (get_global_id(0) < count) x[get_global_id(0)] *= 2; }",
    .cuda_image = scale_ptx,
    .cuda_image_size = sizeof scale_ptx,
};

static void check(int64_t status)
{
    if (status < 0) {
        fprintf(stderr, "hello: %s\n", evgpu_last_error(gpu));
        exit(1);
    }
}

static void print(int status, void *numbers)
{
    const float *x = evgpu_buf_data(numbers);
    double sum = 0;

    check(status);
    for (uint32_t i = 0; i < count; i++)
        sum += x[i];
    printf("%g %g %g ... %g, in all %.0f\n", x[0], x[1], x[2], x[count - 1], sum);
}

int main(void)
{
    struct event_base *base = event_base_new();
    struct evgpu_device *dev;
    struct evgpu_module *module;
    struct evgpu_buf *numbers;

    check(evgpu_new(NULL, &gpu));
    check(evgpu_event_attach(gpu, base));
    check(evgpu_device_open(gpu, NULL, NULL, &dev));
    check(evgpu_module_load(dev, &kernels, &module));
    check(evgpu_buf_new(dev, EVGPU_BUF_HOST, count * sizeof(float), &numbers));
    for (uint32_t i = 0; i < count; i++)
        ((float *)evgpu_buf_data(numbers))[i] = (float)(i + 1);
    printf("Doubling 1 to %u on %s: %s\n", count, evgpu_device_name(dev),
           evgpu_device_describe(dev));

    struct evgpu_chain *chain = evgpu_chain_new(dev);
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, evgpu_buf_size(numbers));
    struct evgpu_grid grid = {.blocks = {(count + 255) / 256}, .threads = {256}};
    struct evgpu_arg args[] = {EVGPU_INOUT(x), EVGPU_VALUE(count)};

    evgpu_copy(chain, x, numbers);
    evgpu_launch(chain, evgpu_module_kernel(module, "scale"), &grid, args, 2);
    evgpu_copy(chain, numbers, x);
    check(evgpu_submit(chain, print, numbers));
    event_base_dispatch(base); /* returns once nothing is pending */

    evgpu_buf_unref(numbers);
    evgpu_free(gpu);
    event_base_free(base);
    return 0;
}
