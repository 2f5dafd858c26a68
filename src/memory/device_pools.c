/* Starts and stops a device's two pools together. Loop only. */
#include "memory/device_pools.h"

#include "memory/limits.h"

void evg_pools_init(struct pool *device_pool, struct pool *host_pool, const struct pool_home *home,
                    const struct evgpu_device_opts *opts)
{
    struct sibling *device = &device_pool->device;

    *device = (struct sibling){.engine = home->engine,
                               .idle = {&device_pool->slabs.idle, &host_pool->slabs.idle}};
    evg_pool_init(device_pool, home, device, false);
    evg_pool_init(host_pool, home, device, true);
    evg_limits_join(device_pool, opts->device_limit, opts->device_reserve);
    evg_limits_join(host_pool, opts->host_limit, opts->host_reserve);
    evg_sibling_join(device);
}

void evg_pools_stop(struct pool *device_pool, struct pool *host_pool)
{
    evg_sibling_leave(&device_pool->device);
    evg_limits_leave(device_pool);
    evg_limits_leave(host_pool);
    evg_pool_stop(device_pool);
    evg_pool_stop(host_pool);
}
