/* What libevgpu-ucx needs beyond the public API and the inline functions of these headers. It
 * depends on the layout of private structs, so the version of evg_hook() names the release, and the
 * dynamic linker refuses to mix two. */
#ifndef EVG_HOOK_H
#define EVG_HOOK_H

#include "steps/external.h"

struct hook {
    int (*fail)(struct why *why, int status, const char *format, ...) PRINTF_LIKE(3, 4);
    int (*read_sized)(void *to, size_t size, const void *from, const char *name, struct why *why);
    /* 0 if dev takes new work; else a status, with an error message. dev may be NULL. */
    int (*check)(struct evgpu_device *dev);

    /* Loop only. The op must be zeroed except for done and arg, and done may free it.
     *
     * call has a dispatch run done, and by itself does not make the op pending. begin gives the op
     * an id, and makes it pending until done runs. A cancel or a timeout then runs done too, with
     * that status in place of 0. */
    evgpu_id (*begin)(struct evgpu *gpu, struct op *op);
    void (*call)(struct evgpu *gpu, struct op *op);

    struct external *(*add_step)(struct evgpu_chain *chain, const struct external_plan *plan);
    void (*stage)(struct external *external, struct flow *flow, struct stretch stretch,
                  char *packed);
};

__attribute__((visibility("default"))) const struct hook *evg_hook(void);

#endif
