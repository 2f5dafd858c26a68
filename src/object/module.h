/* Modules. One is unloaded when the caller, the last launch and its variables' buffers
 * have let go of it. */
#ifndef EVG_MODULE_H
#define EVG_MODULE_H

#include "object/device.h"

/* One of a module's variables. Its buffer is kept even with no references, so that a spoil mark is
 * not forgotten. */
struct module_variable {
    struct module_variable *next;
    struct evgpu_buf *buf; /* holds the module and the handle only while it is in use */
    char name[];
};

struct evgpu_module {
    struct be_module be; /* a struct evgpu_kernel is one of its kernels */
    struct evgpu_device *dev;
    CACHE_GAP(gap); /* submitters read be, and the loop writes refs for each launch */
    size_t refs;
    struct list link;
    struct module_variable *variables;
    bool loaded; /* the back end has something to free */
    struct job unload;
    struct mail unloaded;
};

/* Both give a status, with an error message. desc is whole, and has been checked. */
int evg_module_load(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                    struct evgpu_module **out); /* blocks */
evgpu_id evg_module_load_async(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                               struct evgpu_module **out, evgpu_cb done, void *arg);
/* Has the reaper unload a module that has lost its last reference. */
void evg_module_dismiss(struct evgpu_module *module);
/* For closing a device. The first blocks. */
void evg_module_unload(struct evgpu_module *module);
void evg_module_destroy(struct evgpu_module *module);

static inline void module_unref(struct evgpu_module *module)
{
    if (UNLIKELY(--module->refs == 0))
        evg_module_dismiss(module);
}

static inline struct evgpu_module *module_of(const struct be_kernel *kernel)
{
    return CONTAINER_OF(kernel->module, struct evgpu_module, be);
}

#endif
