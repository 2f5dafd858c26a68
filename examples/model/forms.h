/* Loads a module that evgpu-compile made, with tuned CPU forms in place of some of its own. */
#ifndef FORMS_H
#define FORMS_H

#include <evgpu/evgpu.h>

/* For a file that is compiled once for each instruction set: the address of this processor's copy
 * of a variable, of which the names end in baseline, avx2 and avx512. */
#ifdef __x86_64__
#define BEST_FORMS(prefix)                                                               \
    (__builtin_cpu_supports("avx512f")                                 ? &prefix##avx512 \
     : __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &prefix##avx2   \
                                                                       : &prefix##baseline)
#else
#define BEST_FORMS(prefix) (&prefix##baseline)
#endif

struct wanted_kernel {
    const char *name;
    struct evgpu_kernel **kernel; /* gets it; it lasts as long as the device's handle */
    evgpu_cpu_fn tuned;           /* or NULL */
};

/* The list ends with a NULL name. Blocks. */
int forms_load(struct evgpu_device *device, const struct evgpu_module_desc *module,
               const struct wanted_kernel *list);

#endif
