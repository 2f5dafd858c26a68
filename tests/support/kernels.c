/* The module of test kernels, and the steps that launch them. */
#include "kernels.h"

extern const struct evgpu_module_desc test_kernels_module;

enum { MAX_HELD = 8, WIDE_FROM_WORDS = 1 << 14 };

const struct evgpu_grid test_one_thread = {.blocks = {1}, .threads = {1}};

const struct evgpu_module_desc *test_module_desc(void)
{
    return &test_kernels_module;
}

void test_launch_empty(struct evgpu_chain *chain, struct evgpu_module *module)
{
    evgpu_launch(chain, evgpu_module_kernel(module, "test_empty"), &test_one_thread, NULL, 0);
}

void test_launch_gate(struct evgpu_chain *chain, struct evgpu_module *module, struct gate *gate,
                      const struct evgpu_arg *held, size_t count)
{
    uint64_t address = (uintptr_t)gate;
    struct evgpu_arg args[MAX_HELD + 1];

    if (count > MAX_HELD)
        __builtin_trap();
    for (size_t i = 0; i < count; i++) {
        args[i] = held[i];
        args[i].kind |= EVGPU_ARG_HIDDEN;
    }
    args[count] = EVGPU_VALUE(address);
    evgpu_launch(chain, evgpu_module_kernel(module, "test_gate"), &test_one_thread, args,
                 count + 1);
}

/* in is NULL for a kernel without one. */
static void launch_words(struct evgpu_chain *chain, struct evgpu_kernel *kernel,
                         struct evgpu_arg out, struct evgpu_buf *in, uint32_t value,
                         struct gate *gate)
{
    static const struct evgpu_grid wide = {.blocks = {16}, .threads = {4}};
    uint32_t words = (uint32_t)(evgpu_buf_size(out.buf) / sizeof(uint32_t));
    uint64_t address = (uintptr_t)gate;
    struct evgpu_arg args[5] = {out};
    size_t count = 1;

    if (in)
        args[count++] = EVGPU_IN(in);
    args[count++] = EVGPU_VALUE(words);
    args[count++] = EVGPU_VALUE(value);
    args[count++] = EVGPU_VALUE(address);
    evgpu_launch(chain, kernel, gate || words < WIDE_FROM_WORDS ? &test_one_thread : &wide, args,
                 count);
}

void test_launch_set(struct evgpu_chain *chain, struct evgpu_module *module, struct evgpu_buf *out,
                     uint32_t value, struct gate *gate)
{
    launch_words(chain, evgpu_module_kernel(module, "test_set"), EVGPU_OUT(out), NULL, value, gate);
}

void test_launch_add(struct evgpu_chain *chain, struct evgpu_module *module, struct evgpu_buf *out,
                     struct evgpu_buf *in, uint32_t value, struct gate *gate)
{
    launch_words(chain, evgpu_module_kernel(module, "test_add"), EVGPU_OUT(out), in, value, gate);
}

void test_launch_mix(struct evgpu_chain *chain, struct evgpu_module *module, struct evgpu_buf *out,
                     struct evgpu_buf *in, uint32_t value, struct gate *gate)
{
    launch_words(chain, evgpu_module_kernel(module, "test_mix"), EVGPU_INOUT(out), in, value, gate);
}

void test_launch_sleep(struct evgpu_chain *chain, struct evgpu_module *module,
                       uint32_t microseconds)
{
    evgpu_launch(chain, evgpu_module_kernel(module, "test_sleep"), &test_one_thread,
                 &EVGPU_VALUE(microseconds), 1);
}

void test_launch_fault(struct evgpu_chain *chain, struct evgpu_module *module, struct gate *gate)
{
    uint64_t address = (uintptr_t)gate;

    evgpu_launch(chain, evgpu_module_kernel(module, "test_fault"), &test_one_thread,
                 &EVGPU_VALUE(address), 1);
}
