/* Works out each pool's limit, ceiling and budget. Runs on whichever loop opens or closes a device.
 *
 * Three quarters of the memory that no pool is using at that time are divided equally among the
 * pools with default limits. So together they fit, none loses what it has, and a new pool gets an
 * equal part. */
#include "memory/limits.h"

#include "base/machine.h"

#include <string.h>

#define MAX_DEFAULT_HOST_LIMIT ((uint64_t)4096 * MIB)
#define MAX_LIMIT ((uint64_t)1 << 56) /* far from overflow, whatever is added to it */
#define RAM "RAM"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list pools = {&pools, &pools};

/* An integrated device's memory is charged to the cgroup, like the host pool's. */
static struct pool_source source_of(const struct be_device *dev, bool host)
{
    uint64_t ram = evg_machine_memory(), quota = dev->integrated ? evg_memory_quota() : UINT64_MAX;

    if (host)
        return (struct pool_source){ram, min_u64(ram / 4, MAX_DEFAULT_HOST_LIMIT), HOST_SLAB_SIZE,
                                    RAM};
    return (struct pool_source){dev->host_memory ? ram : min_u64(dev->memory, quota),
                                min_u64(dev->memory / 2, quota / 4), DEVICE_SLAB_SIZE,
                                dev->integrated ? RAM : dev->name};
}

/* Fragmentation can make slabs take more than the limit, and the ceiling bounds that. With a
 * default limit it is 1.5 times the limit plus a slab, to leave memory to others. With a limit that
 * the caller chose it is all the memory. If that limit is more than there is, there is no ceiling,
 * and the driver does the refusing. */
static void set_limit(struct pool *pool, uint64_t limit)
{
    uint64_t size = pool->source.size, budget = limit + limit / 2 + pool->slab_size;
    uint64_t ceiling = limit > size         ? UINT64_MAX
                       : pool->chosen_limit ? size
                                            : min_u64(budget, size);

    atomic_store(&pool->ceiling, ceiling);
    atomic_store(&pool->slabs.idle.budget, min_u64(budget, ceiling));
    atomic_store(&pool->limit, limit);
}

/* The bytes that the pool uses, or its reserve if that is more. */
static uint64_t taken_by(const struct pool *pool)
{
    return max_u64(pool_used(pool), pool->reserve);
}

static uint64_t limit_within(const struct pool *pool, uint64_t headroom)
{
    uint64_t by_default =
        max_u64(min_u64(pool->source.default_limit, pool_used(pool) + headroom), taken_by(pool));

    return clamp_u64(pool->chosen_limit ? pool->chosen_limit : by_default, 1, MAX_LIMIT);
}

static bool shares_with(const struct list *link, const struct pool *pool)
{
    return strcmp(CONTAINER_OF(link, struct pool, link)->source.name, pool->source.name) == 0;
}

/* Under the lock, once the pool has joined or left. */
static void share_out(const struct pool *changed)
{
    uint64_t free = changed->source.size, sharers = 0;

    if (strcmp(changed->source.name, RAM) == 0)
        free = evg_machine_memory();
    LIST_EACH (link, &pools) {
        const struct pool *pool = CONTAINER_OF(link, struct pool, link);

        if (shares_with(link, changed)) {
            free -= min_u64(free, taken_by(pool));
            sharers += !pool->chosen_limit;
        }
    }
    LIST_EACH (link, &pools) {
        struct pool *pool = CONTAINER_OF(link, struct pool, link);
        uint64_t limit = limit_within(pool, free / 4 * 3 / max_u64(sharers, 1));

        if (!shares_with(link, changed) || limit == pool_limit(pool))
            continue;
        set_limit(pool, limit);
        if (pool->slabs.home.engine != changed->slabs.home.engine)
            evg_engine_nudge(pool->slabs.home.engine);
    }
}

/* A forked child does not own its parent's pools, and the lock may be held by a thread that the
 * child lacks. */
static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    list_init(&pools);
}

static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, forget_in_child);
}

void evg_limits_join(struct pool *pool, uint64_t limit, uint64_t reserve)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    pool->source = source_of(pool->slabs.home.engine->dev, pool->slabs.host);
    pool->chosen_limit = limit;
    pool->reserve = reserve == EVGPU_NO_RESERVE ? 0 : reserve;
    pool->slab_size =
        min_u64(pool->source.slab_size, round_up(limit_within(pool, MAX_LIMIT), SLAB_GRAIN));
    atomic_init(&pool->limit, 0);
    pthread_mutex_lock(&lock);
    list_append(&pools, &pool->link);
    share_out(pool);
    pthread_mutex_unlock(&lock);
}

void evg_limits_leave(struct pool *pool)
{
    pthread_mutex_lock(&lock);
    list_remove(&pool->link);
    share_out(pool);
    pthread_mutex_unlock(&lock);
}
