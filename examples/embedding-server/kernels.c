/* Loads the module that evgpu-compile made of bert.cu, with this processor's tuned forms in it. */
#include "kernels.h"

#include "tuned.h"

#include <string.h>

extern const struct evgpu_module_desc bert_module;

static const struct tuned_forms *best_forms(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return &tuned_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &tuned_avx2;
#endif
    return &tuned_baseline;
}

int kernels_load(struct kernels *kernels, struct evgpu_device *device)
{
    const struct tuned_forms *tuned = best_forms();
    const struct {
        const char *name;
        struct evgpu_kernel **kernel;
        evgpu_cpu_fn tuned;
    } all[] = {{"gather", &kernels->gather, NULL},
               {"layer_norm", &kernels->layer_norm, tuned->layer_norm},
               {"attend", &kernels->attend, tuned->attend},
               {"pool", &kernels->pool, NULL},
               {"normalize", &kernels->normalize, NULL}};
    enum { COUNT = sizeof(all) / sizeof(all[0]) };
    struct evgpu_kernel_desc descs[COUNT];
    struct evgpu_module_desc desc = bert_module;
    struct evgpu_module *module;

    for (size_t i = 0; i < COUNT; i++) {
        descs[i] = (struct evgpu_kernel_desc){.name = all[i].name, .cpu = all[i].tuned};
        for (size_t k = 0; k < bert_module.kernel_count && !descs[i].cpu; k++)
            if (strcmp(bert_module.kernels[k].name, all[i].name) == 0)
                descs[i] = bert_module.kernels[k];
    }
    desc.kernels = descs;
    desc.kernel_count = COUNT;

    int status = evgpu_module_load(device, &desc, &module);

    for (size_t i = 0; i < COUNT && !status; i++)
        *all[i].kernel = evgpu_module_kernel(module, all[i].name);
    return status;
}
