/* Loads a module on the CPU. Runs on a worker, or inside evgpu_module_load(). */
#include "backend/cpu/module.h"

#include <stdlib.h>
#include <string.h>

/* A GPU's usual limit, so that a program which works here works there. */
#define MAX_SHARED_BYTES (48 * KIB)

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
        const struct evgpu_kernel_origin *origin = desc->kernels[i].origin;

        kernel->handle = &own->kernels[i];
        kernel->max_threads = CPU_MAX_THREADS;
        kernel->max_shared_bytes =
            (uint32_t)max_u64(MAX_SHARED_BYTES, desc->kernels[i].max_shared_bytes);
        if (origin && origin->no_cpu_form &&
            !(own->kernels[i].no_form = strdup(origin->no_cpu_form)))
            status = evg_fail(why, EVGPU_ENOMEM, "no memory for the module");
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
