/* Works out how much each of a device's pools may take. Loop only. */
#include "memory/device_pools.h"

#include "base/machine.h"

#define MAX_DEFAULT_HOST_LIMIT ((uint64_t)4096 * MIB)
#define MAX_LIMIT ((uint64_t)1 << 56) /* far from overflow, whatever is added to it */

/* What a pool takes its slabs from. */
struct source {
    uint64_t size, default_limit;
    size_t slab_size;
};

/* An integrated device's memory is charged to the cgroup, like the host pool's. */
static struct source device_source(const struct be_device *dev)
{
    uint64_t quota = dev->integrated ? evg_memory_quota() : UINT64_MAX;

    return (struct source){.size = dev->host_memory ? evg_machine_memory()
                                                    : min_u64(dev->memory, quota),
                           .default_limit = min_u64(dev->memory / 2, quota / 4),
                           .slab_size = DEVICE_SLAB_SIZE};
}

static struct source host_source(void)
{
    uint64_t size = evg_machine_memory();

    return (struct source){size, min_u64(size / 4, MAX_DEFAULT_HOST_LIMIT), HOST_SLAB_SIZE};
}

/* limit and reserve are as in evgpu_device_opts. */
static struct pool_bounds bounds_of(struct source source, uint64_t limit, uint64_t reserve)
{
    struct pool_bounds bounds;
    uint64_t by_default = max_u64(source.default_limit, reserve == EVGPU_NO_RESERVE ? 0 : reserve);

    bounds.limit = clamp_u64(limit ? limit : by_default, 1, MAX_LIMIT);
    bounds.slab_size = min_u64(source.slab_size, round_up(bounds.limit, SLAB_GRAIN));
    bounds.budget = bounds.limit + bounds.limit / 2 + bounds.slab_size;
    /* A default limit promises to leave memory to others. One that the caller chose is theirs to
     * fill for as long as there is memory, and if it is more than that, the driver does the
     * refusing. */
    if (bounds.limit > source.size)
        bounds.ceiling = UINT64_MAX;
    else
        bounds.ceiling = limit ? source.size : min_u64(bounds.budget, source.size);
    bounds.budget = min_u64(bounds.budget, bounds.ceiling);
    return bounds;
}

void evg_pools_init(struct pool *device_pool, struct pool *host_pool, const struct pool_home *home,
                    const struct evgpu_device_opts *opts)
{
    struct sibling *device = &device_pool->device;
    struct pool_bounds on_device =
        bounds_of(device_source(home->engine->dev), opts->device_limit, opts->device_reserve);
    struct pool_bounds on_host = bounds_of(host_source(), opts->host_limit, opts->host_reserve);

    *device = (struct sibling){.engine = home->engine,
                               .idle = {&device_pool->slabs.idle, &host_pool->slabs.idle}};
    evg_pool_init(device_pool, home, device, false, &on_device);
    evg_pool_init(host_pool, home, device, true, &on_host);
    evg_sibling_join(device);
}

void evg_pools_stop(struct pool *device_pool, struct pool *host_pool)
{
    evg_sibling_leave(&device_pool->device);
    evg_pool_stop(device_pool);
    evg_pool_stop(host_pool);
}
