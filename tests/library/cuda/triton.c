/* The manual's launch of a kernel from Triton. The PTX is ours, in the shape that Triton gives:
 * pointers with attributes, two more than the source has, and a fixed number of threads. */
#include "raw.h"

#include "triton.inc"

#define POINTER(name) "\t.param .u64 .ptr .global .align 1 " name

static const char ptx[] =
    "//\n.version 8.0\n.target sm_75\n.address_size 64\n"
    ".extern .shared .align 16 .b8 global_smem[];\n"
    ".visible .entry add(\n" POINTER("x,\n") POINTER("y,\n")
        POINTER("out,\n") "\t.param .u32 n,\n" POINTER("global_scratch,\n")
            POINTER("profile_scratch\n") ")\n"
                                         ".reqntid 128\n"
                                         "{\n.reg .pred %p;\n.reg .b32 %i, %end, %n;\n.reg .b64 "
                                         "%at, %a;\n.reg .f32 %u, %v;\n"
                                         "mov.u32 %end, %ctaid.x;\nmov.u32 %i, %tid.x;\nmad.lo.u32 "
                                         "%i, %end, 1024, %i;\n"
                                         "mad.lo.u32 %end, %end, 1024, 1024;\nld.param.u32 %n, "
                                         "[n];\nmin.u32 %end, %end, %n;\n"
                                         "next:\nsetp.ge.u32 %p, %i, %end;\n@%p ret;\nmul.wide.u32 "
                                         "%at, %i, 4;\n"
                                         "ld.param.u64 %a, [x];\nadd.u64 %a, %a, "
                                         "%at;\nld.global.f32 %u, [%a];\n"
                                         "ld.param.u64 %a, [y];\nadd.u64 %a, %a, "
                                         "%at;\nld.global.f32 %v, [%a];\n"
                                         "ld.param.u64 %a, [out];\nadd.u64 %a, %a, %at;\nadd.f32 "
                                         "%u, %u, %v;\nst.global.f32 [%a], %u;\n"
                                         "add.u32 %i, %i, 128;\nbra next;\n}\n"
                                         ".section .debug_macinfo { }\n";

TEST(triton, a_kernel_loads_and_launches_with_its_hidden_parameters)
{
    enum { N = 3000 };
    struct evgpu_buf *input = host_buf(N * sizeof(float)), *x = device_buf(N * sizeof(float));
    struct evgpu_buf *out = device_buf((N + 1) * sizeof(float));
    struct evgpu_module *loaded;
    float *values = evgpu_buf_data(input);

    for (int i = 0; i < N; i++)
        values[i] = (float)i;
    gives(load_add(dev, ptx, sizeof ptx, &loaded), 0);

    struct evgpu_chain *chain = step_copy(chain_new(), x, input);

    launch_add(chain, loaded, x, x, out, N);
    run(chain);
    values = fetch(out);
    for (int i = 0; i <= N; i++)
        cr_assert_eq(values[i], i < N ? (float)(2 * i) : 0);
}

STANDIN_TEST(triton, a_launch_without_them_is_refused_with_the_count)
{
    const struct evgpu_grid grid = {.blocks = {1}, .threads = {128}};
    struct evgpu_buf *x = device_buf(KIB);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_module *loaded;
    int32_t n = 1;

    gives(load_add(dev, ptx, sizeof ptx, &loaded), 0);
    evgpu_launch(chain, evgpu_module_kernel(loaded, "add"), &grid,
                 (struct evgpu_arg[]){EVGPU_IN(x), EVGPU_IN(x), EVGPU_OUT(x), EVGPU_VALUE(n)}, 4);
    refused(chain, EVGPU_EINVAL, "4 arguments; the kernel takes 6");
}
