/* The module's description is copied, so the checks of each launch's arguments stay. */
#include "forms.h"

#include <string.h>

int forms_load(struct evgpu_device *device, const struct evgpu_module_desc *module,
               const struct wanted_kernel *list)
{
    struct evgpu_kernel_desc kernels[module->kernel_count];
    struct evgpu_module_desc desc = *module;
    struct evgpu_module *loaded;

    for (size_t i = 0; i < module->kernel_count; i++) {
        kernels[i] = module->kernels[i];
        for (const struct wanted_kernel *wanted = list; wanted->name; wanted++)
            if (wanted->tuned && strcmp(wanted->name, kernels[i].name) == 0)
                kernels[i].cpu = wanted->tuned;
    }
    desc.kernels = kernels;

    int status = evgpu_module_load(device, &desc, &loaded);

    for (; list->name && !status; list++)
        *list->kernel = evgpu_module_kernel(loaded, list->name);
    return status;
}
