/* Turns the kernels of a .cu file (see kernel.h) into an evgpu_module_desc. In one C file:
 *
 *     #include "scale.cu"
 *     #include "scale.embed.h"
 *
 *     CPU_KERNEL(scale, float *, uint32_t, float)
 *     static const struct evgpu_kernel_desc kernels[] = {KERNEL_DESC(scale)};
 *     static const struct evgpu_module_desc module = KERNEL_MODULE(scale, kernels);
 *
 * embed-kernels writes scale.embed.h, which includes this file. */
#ifndef KERNEL_MODULE_H
#define KERNEL_MODULE_H

#include "kernel.h"

#include <evgpu/evgpu.h>
#include <string.h>

/* Defines name_cpu, the evgpu_cpu_fn that runs one block of a kernel. The rest are the types of
 * the kernel's parameters, 1 to 12 of them: a pointer takes a buffer, anything else a value. */
#define CPU_KERNEL(name, ...)                                                                    \
    _Static_assert(_Generic(name, void (*)(__VA_ARGS__) : 1, default : 0),                       \
                   "these are not the parameter types of " #name);                               \
    static int name##_cpu(const struct evgpu_grid *grid_, const uint32_t block_[3],              \
                          void *const *args_)                                                    \
    {                                                                                            \
        KERNEL_EACH(KERNEL_LOAD, KERNEL_NOTHING, __VA_ARGS__)                                    \
        gridDim = (struct kernel_xyz){grid_->blocks[0], grid_->blocks[1], grid_->blocks[2]};     \
        blockDim = (struct kernel_xyz){grid_->threads[0], grid_->threads[1], grid_->threads[2]}; \
        blockIdx = (struct kernel_xyz){block_[0], block_[1], block_[2]};                         \
        for (uint32_t z_ = 0; z_ < blockDim.z; z_++)                                             \
            for (uint32_t y_ = 0; y_ < blockDim.y; y_++)                                         \
                for (uint32_t x_ = 0; x_ < blockDim.x; x_++) {                                   \
                    threadIdx = (struct kernel_xyz){x_, y_, z_};                                 \
                    name(KERNEL_EACH(KERNEL_PASS, KERNEL_COMMA, __VA_ARGS__));                   \
                }                                                                                \
        return 0;                                                                                \
    }

/* clang-format off */
#define KERNEL_DESC(kernel) {.name = #kernel, .cpu = kernel##_cpu}

/* file is the name of the .cu file, without the suffix and with _ for each -. */
#define KERNEL_MODULE(file, descs) {                        \
    .size = sizeof(struct evgpu_module_desc),               \
    .kernel_count = sizeof(descs) / sizeof((descs)[0]),     \
    .kernels = (descs),                                     \
    .cuda_image = file##_cuda_image,                        \
    .cuda_image_size = file##_cuda_image_size,              \
    .opencl_source = file##_opencl_source}

/* The workings of CPU_KERNEL. Arguments are copied into locals once a block, not once a thread. */
#define KERNEL_IS_POINTER(x) (__builtin_classify_type(x) == __builtin_classify_type((void *)0))
#define KERNEL_LOAD(n, type) \
    type arg##n##_;          \
    memcpy(&arg##n##_, KERNEL_IS_POINTER(arg##n##_) ? (const void *)args_ : *args_, sizeof(type)); \
    args_++;
#define KERNEL_PASS(n, type) arg##n##_
#define KERNEL_NOTHING()
#define KERNEL_COMMA() ,

#define KERNEL_EACH(f, sep, ...) \
    KERNEL_PICK(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(f, sep, __VA_ARGS__)
#define KERNEL_PICK(a, b, c, d, e, f, g, h, i, j, k, l, n, ...) KERNEL_EACH_##n
#define KERNEL_EACH_1(f, sep, type) f(1, type)
#define KERNEL_EACH_2(f, sep, type, ...) f(2, type) sep() KERNEL_EACH_1(f, sep, __VA_ARGS__)
#define KERNEL_EACH_3(f, sep, type, ...) f(3, type) sep() KERNEL_EACH_2(f, sep, __VA_ARGS__)
#define KERNEL_EACH_4(f, sep, type, ...) f(4, type) sep() KERNEL_EACH_3(f, sep, __VA_ARGS__)
#define KERNEL_EACH_5(f, sep, type, ...) f(5, type) sep() KERNEL_EACH_4(f, sep, __VA_ARGS__)
#define KERNEL_EACH_6(f, sep, type, ...) f(6, type) sep() KERNEL_EACH_5(f, sep, __VA_ARGS__)
#define KERNEL_EACH_7(f, sep, type, ...) f(7, type) sep() KERNEL_EACH_6(f, sep, __VA_ARGS__)
#define KERNEL_EACH_8(f, sep, type, ...) f(8, type) sep() KERNEL_EACH_7(f, sep, __VA_ARGS__)
#define KERNEL_EACH_9(f, sep, type, ...) f(9, type) sep() KERNEL_EACH_8(f, sep, __VA_ARGS__)
#define KERNEL_EACH_10(f, sep, type, ...) f(10, type) sep() KERNEL_EACH_9(f, sep, __VA_ARGS__)
#define KERNEL_EACH_11(f, sep, type, ...) f(11, type) sep() KERNEL_EACH_10(f, sep, __VA_ARGS__)
#define KERNEL_EACH_12(f, sep, type, ...) f(12, type) sep() KERNEL_EACH_11(f, sep, __VA_ARGS__)
/* clang-format on */

#endif
