/* The kernels of stand-in libraries: checks their operands, and queues them as any other kernel. */
#include "library.h"

#include <string.h>

#include "driver.h"

/* Stands for a module that is never unloaded. */
static max_align_t library_module;

static size_t count_of_uses(const struct library_operand *operand)
{
    return !operand->size || !operand->count ? 0
           : operand->pitch == operand->size ? 1
                                             : operand->count;
}

/* Returns where its bytes really are. */
static void *add_operand(struct op *op, const char *kernel, const struct library_operand *operand)
{
    size_t uses = count_of_uses(operand);

    if (!uses)
        return NULL;

    uintptr_t start = (uintptr_t)operand->address;
    uintptr_t end = start + (operand->count - 1) * operand->pitch + operand->size;
    const struct block *block = is_device_address(start) ? block_find(start, start + 1) : NULL;

    if (!block || end > block->end)
        undefined("%s of %s, %p, is not within an allocation of device memory", operand->name,
                  kernel, operand->address);
    if (!reaches(current_context(), block->context))
        undefined("%s of %s is on a device that it cannot reach", operand->name, kernel);
    if (start % operand->alignment)
        undefined("%s of %s is not aligned to %zu bytes", operand->name, kernel,
                  operand->alignment);
    for (uintptr_t at = start; uses; uses--, at += operand->pitch)
        op->uses[op->use_count++] =
            (struct use){at, uses == 1 ? end : at + operand->size, operand->writes, false};
    return device_bytes(start);
}

CUresult standin_library_launch(CUstream stream, const struct library_kernel *kernel)
{
    struct point ignored;
    size_t uses = 0;

    CALL(cuLaunchKernel);
    stream = stream_resolve(stream);
    if (stream->object.context != current_context())
        undefined("%s is given a stream of another context", kernel->name);
    for (size_t i = 0; i < LIBRARY_OPERANDS; i++)
        uses += count_of_uses(&kernel->operands[i]);

    struct op *op =
        op_new(OP_KERNEL, uses, (LIBRARY_OPERANDS + 1) * sizeof(void *) + kernel->value_size);
    void **args = (void **)(op->uses + uses);

    for (size_t i = 0; i < LIBRARY_OPERANDS; i++)
        args[i] = add_operand(op, kernel->name, &kernel->operands[i]);
    args[LIBRARY_OPERANDS] = memcpy(args + LIBRARY_OPERANDS + 1, kernel->value, kernel->value_size);
    op->kernel.module = (CUmodule)&library_module;
    op->kernel.launch = (struct launch){.form = {.cpu = kernel->run},
                                        .grid = {.blocks = {1, 1, 1}, .threads = {1, 1, 1}},
                                        .args = args,
                                        .device = current_context()};
    order_sort(op);
    order_check_itself(op);
    return stream_push(stream, op, &ignored);
}
