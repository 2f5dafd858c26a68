/* One dispatch. */
#ifndef EVG_DISPATCH_H
#define EVG_DISPATCH_H

#include "object/handle.h"

/* Returns how many callbacks it ran, or EVGPU_ECLOSED in a forked child. */
int evg_dispatch(struct evgpu *gpu);

#endif
