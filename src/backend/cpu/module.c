/* Loads a module on the CPU. Runs on a worker, or inside evgpu_module_load(). */
#include "backend/cpu/module.h"

#include <stdlib.h>
#include <string.h>

/* A GPU's usual limit, so that a program which works here works there. */
#define MAX_SHARED_BYTES (48 * KIB)

/* From the kernel's own index on, which is where it usually is. */
static const struct evgpu_signature *signature_of(const struct evgpu_module_desc *desc,
                                                  uint32_t index)
{
    for (uint32_t i = 0; i < desc->signature_count; i++) {
        const struct evgpu_signature *each = &desc->signatures[(index + i) % desc->signature_count];

        if (strcmp(each->name, desc->kernels[index].name) == 0)
            return each;
    }
    return NULL;
}

static int take_signature(struct be_kernel *kernel, const struct evgpu_signature *signature,
                          struct why *why)
{
    struct cpu_kernel *own = kernel->handle;

    if (signature->max_threads)
        kernel->max_threads = (uint32_t)min_u64(kernel->max_threads, signature->max_threads);
    kernel->param_sizes = calloc((size_t)signature->param_count + 1, sizeof *kernel->param_sizes);
    if (!kernel->param_sizes)
        return evg_fail(why, EVGPU_ENOMEM, "no memory for the module");
    kernel->param_count = (int)signature->param_count;
    for (uint32_t i = 0; i < signature->param_count; i++) {
        kernel->param_sizes[i] = signature->params[i].size;
        if (i < BE_MAX_ARGS)
            own->is_pointer[i] = !(signature->params[i].kind & EVGPU_ARG_VALUE);
    }
    return 0;
}

struct be_result evg_cpu_module_load(struct be_device *base, const struct evgpu_module_desc *desc,
                                     struct be_module *module, struct why *why)
{
    struct cpu_module *own = calloc(1, sizeof *own + module->kernel_count * sizeof own->kernels[0]);
    int status = 0;

    module->handle = own;
    if (own && desc->cpu_runtime)
        own->runtime = *desc->cpu_runtime;
    if (!own || (own->runtime.create && !(own->instance = own->runtime.create())))
        return be_status(evg_fail(why, EVGPU_ENOMEM, "no memory for the module"));
    own->dev = cpu_device_of(base);
    for (uint32_t i = 0; i < module->kernel_count && !status; i++) {
        struct be_kernel *kernel = &module->kernels[i];
        const struct evgpu_signature *signature = signature_of(desc, i);
        const struct evgpu_kernel_origin *origin = desc->kernels[i].origin;

        kernel->handle = &own->kernels[i];
        kernel->max_threads = CPU_MAX_THREADS;
        kernel->max_shared_bytes =
            (uint32_t)max_u64(MAX_SHARED_BYTES, desc->kernels[i].max_shared_bytes);
        if (origin && origin->no_cpu_form &&
            !(own->kernels[i].no_form = strdup(origin->no_cpu_form)))
            status = evg_fail(why, EVGPU_ENOMEM, "no memory for the module");
        else if (signature)
            status = take_signature(kernel, signature, why);
    }
    return be_status(status);
}

void evg_cpu_module_free(struct be_device *base, struct be_module *module)
{
    struct cpu_module *own = module->handle;

    (void)base;
    if (own && own->instance)
        own->runtime.destroy(own->instance);
    for (uint32_t i = 0; own && i < module->kernel_count; i++)
        free(own->kernels[i].no_form);
    free(own);
}
