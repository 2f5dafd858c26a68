/* A device's two pools together. Loop only. */
#ifndef EVG_DEVICE_POOLS_H
#define EVG_DEVICE_POOLS_H

#include "memory/pool.h"

/* Blocks, and cannot fail. The engine has been started. */
void evg_pools_init(struct pool *device_pool, struct pool *host_pool, const struct pool_home *home,
                    const struct evgpu_device_opts *opts);
/* Blocks. Before the engine, the grower and the reaper stop; evg_pool_close() follows those. */
void evg_pools_stop(struct pool *device_pool, struct pool *host_pool);

#endif
