/* Modules, their functions, and what can be asked and set about those. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { MODULE_MAGIC = 0x4d6f6475, FUNCTION_MAGIC = 0x46756e63, DEAD_KEPT = 64 };

struct CUmod_st {
    struct object object;
    CUfunction functions;
    struct variables variables;
};

void function_check(CUfunction function)
{
    object_check(function, FUNCTION_MAGIC, "function");
}

static CUresult load(CUmodule *out, const void *image, const char **complaint)
{
    CUfunction functions;
    CUresult status = image ? image_read(image, &functions, complaint) : CUDA_ERROR_INVALID_VALUE;
    CUmodule module;

    if (status)
        return status;
    module = zeroed_object(sizeof *module);
    object_init(&module->object, MODULE_MAGIC, current_context());
    module->functions = functions;
    for (CUfunction function = functions; function; function = function->next) {
        object_init(&function->object, FUNCTION_MAGIC, current_context());
        function->module = module;
        function->max_shared = SHARED_DEFAULT;
    }
    variables_open(&module->variables, twin_bind(functions));
    counts[COUNT_modules]++;
    *out = module;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *out, const void *image)
{
    const char *ignored;

    CALL(cuModuleLoadData);
    return load(out, image, &ignored);
}

CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *keys,
                            void **values)
{
    const char *complaint = "";
    void **log_size = NULL;
    char *log = NULL;

    CALL(cuModuleLoadDataEx);
    for (unsigned i = 0; i < count; i++) {
        if (keys[i] == CU_JIT_ERROR_LOG_BUFFER)
            log = values[i];
        else if (keys[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            log_size = &values[i];
        else
            undefined("JIT option %d is not modelled", (int)keys[i]);
    }
    status = load(out, image, &complaint);
    if (log && log_size && *log_size) {
        snprintf(log, (unsigned)(uintptr_t)*log_size, "%s", complaint);
        *log_size = (void *)strlen(log);
    }
    return status;
}

/* The last few stay, so that their handles can be told to be stale. */
static void bury(CUmodule module)
{
    static CUmodule dead[DEAD_KEPT];
    static size_t buried;
    CUmodule *grave = &dead[buried++ % DEAD_KEPT];

    module->object.magic = 0;
    for (CUfunction function = module->functions; function; function = function->next)
        function->object.magic = 0;
    if (*grave)
        functions_free((*grave)->functions);
    free(*grave);
    *grave = module;
}

static bool runs_kernel_of(const struct op *op, CUmodule module)
{
    size_t count = op->kind == OP_GRAPH ? op->graph.count : 1;

    if (op->kind == OP_GRAPH)
        op = graph_first(op->graph.source);
    for (; count; count--, op = op->next)
        if (op->kind == OP_KERNEL && op->kernel.module == module)
            return true;
    return false;
}

CUresult cuModuleUnload(CUmodule module)
{
    CALL(cuModuleUnload);
    object_check(module, MODULE_MAGIC, "module");
    for (const struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        for (const struct op *op = queue->head; op && !queue->context->fault; op = op->next)
            if (runs_kernel_of(op, module))
                undefined("early free: a module is unloaded before its kernel has ended");
    graphs_lose_module(module);
    variables_close(&module->variables, module->object.context->fault && counts[COUNT_running]);
    bury(module);
    counts[COUNT_modules]--;
    if (options.free_waits)
        device_drain(current_context());
    return status;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name)
{
    CALL(cuModuleGetFunction);
    object_check(module, MODULE_MAGIC, "module");
    for (CUfunction function = module->functions; function; function = function->next) {
        if (!strcmp(function->name, name)) {
            *out = function;
            return CUDA_SUCCESS;
        }
    }
    counts[COUNT_misses]++;
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name)
{
    CALL(cuModuleGetGlobal);
    object_check(module, MODULE_MAGIC, "module");
    if (!name || (!address && !size))
        return CUDA_ERROR_INVALID_VALUE;
    if (module->object.context != current_context())
        return CUDA_ERROR_INVALID_HANDLE;
    for (CUfunction function = module->functions; function; function = function->next)
        if (!strcmp(function->name, name))
            return CUDA_ERROR_INVALID_VALUE; /* as driver 580 does, and not NOT_FOUND */
    if (!module->functions || !module->functions->has_variables)
        return CUDA_ERROR_NOT_FOUND;
    return variables_find(&module->variables, name, address, size);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    CALL(cuFuncGetAttribute);
    function_check(function);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        *value = function->max_threads;
    else if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        *value = function->max_shared;
    else if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        *value = 0;
    else if (attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION)
        *value = options.compiled_for ? (int)options.compiled_for : function->architecture;
    else
        undefined("function attribute %d is not modelled", (int)attribute);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    CALL(cuFuncSetAttribute);
    function_check(function);
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
        if (value != 0 && value != 1)
            return CUDA_ERROR_INVALID_VALUE;
        function->big_clusters = value;
        return CUDA_SUCCESS;
    }
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        undefined("function attribute %d is not modelled", (int)attribute);
    if (value < 0 || value > SHARED_OPT_IN)
        return CUDA_ERROR_INVALID_VALUE;
    function->max_shared = value;
    return CUDA_SUCCESS;
}

static CUresult function_load(CUfunction function)
{
    CALL(cuFuncLoad);
    function_check(function);
    function->loaded = true;
    return CUDA_SUCCESS;
}

static CUresult param_info(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    CALL(cuFuncGetParamInfo);
    function_check(function);
    if (index >= function->param_count) {
        counts[COUNT_misses]++;
        return CUDA_ERROR_INVALID_VALUE;
    }
    *offset = function->params[index].offset;
    if (size)
        *size = function->params[index].size;
    return CUDA_SUCCESS;
}

static CUresult param_count(CUfunction function, size_t *count)
{
    CALL(cuFuncGetParamCount);
    function_check(function);
    *count = function->param_count;
    return CUDA_SUCCESS;
}

static CUresult function_name(const char **name, CUfunction function)
{
    CALL(cuFuncGetName);
    function_check(function);
    *name = function->name;
    return CUDA_SUCCESS;
}

static CUresult function_count(unsigned *count, CUmodule module)
{
    CALL(cuModuleGetFunctionCount);
    object_check(module, MODULE_MAGIC, "module");
    *count = 0;
    for (CUfunction function = module->functions; function; function = function->next)
        ++*count;
    return CUDA_SUCCESS;
}

static CUresult list_functions(CUfunction *functions, unsigned count, CUmodule module)
{
    CALL(cuModuleEnumerateFunctions);
    object_check(module, MODULE_MAGIC, "module");
    for (CUfunction function = module->functions; function && count--; function = function->next)
        *functions++ = function;
    return CUDA_SUCCESS;
}

EXPORT_SINCE(12030, cuFuncGetName, function_name);
EXPORT_SINCE(12040, cuModuleGetFunctionCount, function_count);
EXPORT_SINCE(12040, cuModuleEnumerateFunctions, list_functions);
EXPORT_SINCE(13020, cuFuncGetParamCount, param_count);
EXPORT_SINCE(12040, cuFuncLoad, function_load);
EXPORT_SINCE(12040, cuFuncGetParamInfo, param_info);
