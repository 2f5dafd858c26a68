/* A launch: checks the shape, copies the arguments by the sizes in the PTX, and turns the
 * device addresses among them into ones that the twin can use. */
#include <inttypes.h>
#include <string.h>

#include "driver.h"

static CUresult check_shape(CUfunction function, const struct evgpu_grid *shape)
{
    static const uint32_t most_blocks[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
    static const uint32_t most_threads[] = {MAX_THREADS, MAX_THREADS, 64};
    uint64_t threads = 1;

    for (size_t i = 0; i < 3; i++) {
        if (shape->blocks[i] - 1 >= most_blocks[i] || shape->threads[i] - 1 >= most_threads[i])
            return CUDA_ERROR_INVALID_VALUE;
        if (function->required_threads[i] && function->required_threads[i] != shape->threads[i])
            return CUDA_ERROR_INVALID_VALUE;
        threads *= shape->threads[i];
    }
    if (threads > MAX_THREADS || shape->shared_bytes > (unsigned)function->max_shared)
        return CUDA_ERROR_INVALID_VALUE;
    return threads > (uint64_t)function->max_threads ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                                                     : CUDA_SUCCESS;
}

/* The other way of passing arguments: all in one buffer, laid out as the PTX says. */
static const char *packed_arguments(CUfunction function, void **extra)
{
    const char *buffer = NULL;
    const size_t *size = NULL;

    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
    }
    if (size && *size != function->param_bytes)
        undefined("wrong argument size: %zu bytes for %s, which takes %zu", *size, function->name,
                  function->param_bytes);
    return size ? buffer : NULL;
}

/* A word in a struct or an integer counts as an address if it points into live device memory. */
static void translate(struct op *op, CUfunction function, char *word, uint32_t kind)
{
    const struct block *block;
    uintptr_t address;

    memcpy(&address, word, sizeof address);
    if (!is_device_address(address))
        return;
    block = block_find(address, address + 1);
    if (!block && is_device_address(address - 1)) /* one past the end is a pointer too */
        block = block_find(address - 1, address);
    if (!block && kind & EVGPU_ARG_VALUE)
        return;
    if (!block || !reaches(function->object.context, block->context))
        undefined("kernel %s is given %#" PRIxPTR ", which %s", function->name, address,
                  block ? "is on a device that it cannot reach" : "is not allocated");
    op->uses[op->use_count++] = (struct use){address, address + 1, kind & EVGPU_ARG_WRITE, true};
    address = (uintptr_t)device_bytes(block->start) + (address - block->start);
    memcpy(word, &address, sizeof address);
}

static struct op *kernel_op(CUfunction function, struct evgpu_grid grid, void **params,
                            const char *packed)
{
    size_t count = function->param_count, words = function->param_bytes / sizeof(void *);
    struct op *op = op_new(OP_KERNEL, words, count * sizeof(void *) + function->param_bytes);
    void **args = (void **)(op->uses + words);
    const struct evgpu_param *types = function->form.signature->params;

    for (size_t i = 0; i < count; i++) {
        struct param param = function->params[i];
        char *bytes = (char *)(args + count) + param.offset;

        if (!packed && (!params || !params[i]))
            undefined("argument %zu of kernel %s is missing", i, function->name);
        args[i] = memcpy(bytes, packed ? packed + param.offset : params[i], param.size);
        for (size_t at = 0; at + sizeof(void *) <= param.size; at += sizeof(void *))
            translate(op, function, bytes + at, types[i].kind);
        if (!(types[i].kind & EVGPU_ARG_VALUE))
            memcpy(&args[i], bytes, sizeof args[i]);
    }
    op->kernel.launch = (struct launch){function->form, grid, args, current_context()};
    op->kernel.module = function->module;
    op->kernel.function = function;
    return op;
}

/* For the current context. */
CUresult kernel_of_params(const CUDA_KERNEL_NODE_PARAMS *params, struct op **out)
{
    struct evgpu_grid grid = {.blocks = {params->gridDimX, params->gridDimY, params->gridDimZ},
                              .threads = {params->blockDimX, params->blockDimY, params->blockDimZ},
                              .shared_bytes = params->sharedMemBytes};
    CUfunction function = params->func;
    const char *packed;
    CUresult status;

    function_check(function);
    if (function->object.context != current_context())
        return CUDA_ERROR_INVALID_HANDLE;
    packed = params->extra ? packed_arguments(function, params->extra) : NULL;
    if ((params->kernelParams && params->extra) ||
        (function->param_count && !params->kernelParams && !packed))
        return CUDA_ERROR_INVALID_VALUE;
    status = check_shape(function, &grid);
    if (status)
        return status;
    if (!function->form.cpu)
        undefined("no twin has %s and the rest of its module with the argument sizes of the PTX; "
                  "see EVGPU_STANDIN_KERNELS",
                  function->name);
    counts[COUNT_lazy_loads] += !function->loaded;
    function->loaded = true;
    *out = kernel_op(function, grid, params->kernelParams, packed);
    order_sort(*out);
    return CUDA_SUCCESS;
}

static CUresult launch(const CUlaunchConfig *config, CUfunction function, void **params,
                       void **extra)
{
    const CUDA_KERNEL_NODE_PARAMS node = {
        .func = function,
        .gridDimX = config->gridDimX,
        .gridDimY = config->gridDimY,
        .gridDimZ = config->gridDimZ,
        .blockDimX = config->blockDimX,
        .blockDimY = config->blockDimY,
        .blockDimZ = config->blockDimZ,
        .sharedMemBytes = config->sharedMemBytes,
        .kernelParams = params,
        .extra = extra,
    };
    CUstream stream = stream_resolve(config->hStream);
    struct point ignored;
    CUresult status;
    struct op *op;

    if (stream->object.context != current_context())
        return CUDA_ERROR_INVALID_HANDLE;
    status = kernel_of_params(&node, &op);
    if (status)
        return status;
    status = attributes_apply(op, stream, config->attrs, config->numAttrs);
    if (!status)
        return stream_push(stream, op, &ignored);
    op_free(op);
    return status;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y,
                        unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared, CUstream stream, void **params,
                        void **extra)
{
    const CUlaunchConfig config = {blocks_x,  blocks_y, blocks_z, threads_x, threads_y,
                                   threads_z, shared,   stream,   NULL,      0};

    CALL(cuLaunchKernel);
    return launch(&config, function, params, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params,
                          void **extra)
{
    CALL(cuLaunchKernelEx);
    if (!config || (config->numAttrs && !config->attrs))
        return CUDA_ERROR_INVALID_VALUE;
    return launch(config, function, params, extra);
}
