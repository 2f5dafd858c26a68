/* A twin is the object that evgpu-compile made of a .cu file, linked with twin.c as a shared
 * library. The stand-in driver runs its CPU forms in place of the GPU's code. */
#ifndef STANDIN_TWIN_H
#define STANDIN_TWIN_H

#include <evgpu/evgpu.h>
#include <stdbool.h>

/* Exported as standin_twin. */
struct twin_exports {
    const struct evgpu_module_desc *module;
    bool (*lost)(void); /* set by the driver: has the calling kernel's device faulted? */
};

#endif
