/* Modules on the CPU. The functions are the entries of struct backend with those names. */
#ifndef EVG_CPU_MODULE_H
#define EVG_CPU_MODULE_H

#include "backend/cpu/device.h"

struct cpu_kernel {
    /* Nanoseconds for each thread block in its last launch of several, or 0. Any submitter writes
     * it; it is only a hint. */
    _Atomic uint64_t block_time;
    char *no_form; /* why it has no CPU form, or NULL */
};

struct cpu_module {
    struct cpu_device *dev;
    struct evgpu_cpu_runtime runtime;
    void *instance; /* this load's copy of the module's variables; NULL if none can change */
    struct cpu_kernel kernels[];
};

struct be_result evg_cpu_module_load(struct be_device *base, const struct evgpu_module_desc *desc,
                                     struct be_module *module, struct why *why);
void evg_cpu_module_free(struct be_device *base, struct be_module *module);

#endif
