/* UCX's contexts and their settings. The hub's thread only. */
#ifndef EVG_UCX_CONTEXT_H
#define EVG_UCX_CONTEXT_H

#include "base/list.h"
#include "ucx/address.h"

#include <ucp/api/ucp.h>

struct context {
    struct list link;
    struct interface interface;
    bool wants_cuda, has_cuda; /* has_cuda: UCX says that it supports CUDA memory */
    ucp_context_h handle;
};

/* Finds one in the list, or adds it. Blocks. */
ucs_status_t evg_context_get(struct list *contexts, const struct interface *interface, bool cuda,
                             struct context **out);
void evg_contexts_free(struct list *contexts);

#endif
