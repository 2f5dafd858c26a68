/* What evgpu_free() needs of batchers. */
#ifndef EVG_BATCHER_H
#define EVG_BATCHER_H

#include "object/handle.h"

/* With nothing pending: frees those that are left. */
void evg_batchers_free(struct evgpu *gpu);

#endif
