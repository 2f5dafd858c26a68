/* Keeps a pool's idle slabs by size and by age, and gives the oldest back to the driver. Freeing or
 * unpinning waits for running kernels, and may hold up every stream meanwhile. So the reaper
 * releases one slab at a time, and only while the GPU has no work, unless the pool is over its
 * budget. */
#include "memory/idle_slabs.h"

#include "base/clock.h"
#include "memory/pages.h"

/* ---- Under the lock ---- */

static void unlock(struct idle_slabs *idle)
{
    INVARIANT(idle->surplus <= idle->size);
    atomic_store_explicit(&idle->shown_size, idle->size - (idle->postponed ? 0 : idle->surplus),
                          memory_order_relaxed);
    pthread_mutex_unlock(&idle->lock);
}

static void unlist(struct slab *slab)
{
    evg_tree_remove(slab->idle_tree, &slab->idle_node);
    list_remove(&slab->idle_link);
    slab->idle_tree = NULL;
}

static void take_back(struct idle_slabs *idle, struct slab *slab)
{
    unlist(slab);
    idle->size -= slab->be.size;
    idle->surplus = min_u64(idle->surplus, idle->size);
}

/* The oldest that may be given back. This skips at most one, since the grower has one thread. */
static struct slab *oldest(struct idle_slabs *idle)
{
    LIST_EACH (link, &idle->by_age) {
        struct slab *slab = CONTAINER_OF(link, struct slab, idle_link);

        if (!atomic_load(&slab->with_grower))
            return slab;
    }
    return NULL;
}

/* A shared slab goes to the pool that held it last, so even a pool that never grows can go over. */
static bool is_over_budget(const struct idle_slabs *idle)
{
    return idle->size > idle_allowance(idle);
}

static bool is_due(const struct idle_slabs *idle, const struct slab *slab)
{
    return slab && !idle->stopped &&
           (idle->surplus || is_over_budget(idle) || slab->expiry <= clock_now());
}

static void schedule_reaper(struct idle_slabs *idle)
{
    if (list_empty(&idle->by_age) || idle->stopped)
        return;

    const struct slab *slab = oldest(idle);
    uint64_t time = slab && !idle->surplus && !is_over_budget(idle) ? slab->expiry : 0;

    if (!slab || (idle->postponed && !is_over_budget(idle)))
        time = max_u64(time, clock_now() + QUIET_POLL_TIME);
    evg_workers_post(idle->reaper, &idle->reap, time);
}

/* ---- Workers ---- */

/* With both locks held. It lets go of lock for the driver's call. */
static void give_back(struct idle_slabs *idle, struct slab *slab)
{
    unlist(slab);
    unlock(idle);
    evg_slab_release(slab);
    evg_pages_unmap(&slab->be);
    pthread_mutex_lock(&idle->lock);
    idle->size -= slab->be.size;
    idle->surplus -= min_u64(idle->surplus, slab->be.size);
    mailbox_post(idle->device->engine->mailbox, &slab->gone);
}

static bool has_work(struct sibling *device)
{
    return engine_busy(device->engine);
}

static void reap(struct job *job)
{
    struct idle_slabs *idle = CONTAINER_OF(job, struct idle_slabs, reap);

    pthread_mutex_lock(&idle->releasing);

    bool busy = evg_siblings_visit(idle->device, has_work);

    pthread_mutex_lock(&idle->lock);

    struct slab *slab = oldest(idle);
    bool due = is_due(idle, slab);

    idle->postponed = due && busy && slab->allocated && !is_over_budget(idle);
    if (due && !idle->postponed)
        give_back(idle, slab);
    schedule_reaper(idle);
    unlock(idle);
    pthread_mutex_unlock(&idle->releasing);
}

bool evg_idle_release(struct idle_slabs *idle, uint64_t keep)
{
    pthread_mutex_lock(&idle->lock);

    bool too_much = idle->size > keep;

    unlock(idle);
    if (!too_much)
        return false;
    pthread_mutex_lock(&idle->releasing);
    pthread_mutex_lock(&idle->lock);
    for (struct slab *slab; idle->size > keep && (slab = oldest(idle));)
        give_back(idle, slab);
    unlock(idle);
    pthread_mutex_unlock(&idle->releasing);
    return true;
}

/* ---- The loop ---- */

void evg_idle_init(struct idle_slabs *idle, struct sibling *device, struct workers *reaper,
                   const _Atomic uint64_t *active_size)
{
    *idle = (struct idle_slabs){.device = device,
                                .reaper = reaper,
                                .active_size = active_size,
                                .reap.run = reap,
                                .releasing = PTHREAD_MUTEX_INITIALIZER,
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&idle->by_age);
}

void evg_idle_stop(struct idle_slabs *idle)
{
    pthread_mutex_lock(&idle->lock);
    idle->stopped = true;
    evg_workers_cancel(idle->reaper, &idle->reap);
    unlock(idle);
}

void evg_idle_free(struct idle_slabs *idle)
{
    pthread_mutex_destroy(&idle->releasing);
    pthread_mutex_destroy(&idle->lock);
}

void evg_idle_add(struct idle_slabs *idle, struct slab *slab)
{
    INVARIANT(region_empty(&slab->region) && !slab->region.lists && !slab->share);
    pthread_mutex_lock(&idle->lock);

    bool first = list_empty(&idle->by_age);

    slab->expiry = clock_now() + SLAB_IDLE_TIME;
    slab->idle_tree = slab->state == SLAB_READY ? &idle->ready : &idle->unready;
    evg_tree_add(slab->idle_tree, &slab->idle_node, slab->be.size);
    list_append(&idle->by_age, &slab->idle_link);
    idle->size += slab->be.size;
    if (slab->coming)
        idle->coming -= slab->be.size;
    slab->coming = false;
    if (first || is_over_budget(idle))
        schedule_reaper(idle);
    unlock(idle);
}

bool evg_idle_remove(struct idle_slabs *idle, struct slab *slab)
{
    pthread_mutex_lock(&idle->lock);

    bool listed = slab->idle_tree != NULL;

    if (listed)
        take_back(idle, slab);
    unlock(idle);
    return listed;
}

struct slab *evg_idle_take(struct idle_slabs *idle, bool ready, size_t least, size_t most)
{
    pthread_mutex_lock(&idle->lock);

    struct tree_node *node = evg_tree_floor(ready ? &idle->ready : &idle->unready, most);
    struct slab *slab =
        node && node->key >= least ? CONTAINER_OF(node, struct slab, idle_node) : NULL;

    if (slab)
        take_back(idle, slab);
    unlock(idle);
    return slab;
}

void evg_idle_shed(struct idle_slabs *idle, uint64_t keep)
{
    pthread_mutex_lock(&idle->lock);
    if (idle->size - idle->surplus > keep) {
        idle->surplus = idle->size - keep;
        schedule_reaper(idle);
    }
    unlock(idle);
}
