/* The slabs of one pool. A slab is active while it has a block or is the reserve, and otherwise
 * idle. Ranges can be cut from it at once, while the grower is still getting its memory. */
#ifndef EVG_SLAB_SET_H
#define EVG_SLAB_SET_H

#include "memory/idle_slabs.h"

/* What both pools of a device use. */
struct pool_home {
    struct engine *engine;
    struct workers *grower, *reaper; /* one thread each; the reaper's has been started */
    struct list *woken;              /* gets the chains that waited for a slab */
};

/* Only the loop writes these fields, or makes the calls below. */
struct slab_set {
    struct pool_home home;
    bool host, stopped;
    _Atomic uint64_t active_size; /* workers read it, to keep to the budget */
    struct list slabs;            /* all of them */
    struct tree by_address;       /* the same, if they are host slabs */
    struct idle_slabs idle;
    struct cells records;
    struct free_lists ready, growing; /* the free ranges of active slabs in those two states */
};

void evg_slab_set_init(struct slab_set *set, const struct pool_home *home, struct sibling *device,
                       bool host);
/* Before the grower and the reaper stop. */
void evg_slab_set_stop(struct slab_set *set);
/* Blocks; after those have stopped and their mail has been opened. Gives all memory back to the
 * back end. Host slabs that have blocks stay mapped until evg_slab_set_free(). */
void evg_slab_set_close(struct slab_set *set);
void evg_slab_set_free(struct slab_set *set);

/* Blocks. Adds the reserve, which is ready when this returns. A status, with an error message. */
int evg_slab_set_reserve(struct slab_set *set, size_t size, struct why *why);
/* The next three give an empty, active slab, or NULL. Follow each with evg_slab_cut(). */
struct slab *evg_slab_new(struct slab_set *set, size_t size);
/* An idle one, chosen as by evg_idle_take(). */
struct slab *evg_slab_reuse(struct slab_set *set, bool ready, size_t least, size_t most);
/* One more holder of original's memory. original is ready and shared, and may be another loop's. */
struct slab *evg_slab_import(struct slab_set *set, const struct slab *original);
/* Takes the first range of such a slab. With single, that is the whole slab and cannot fail.
 * Returns NULL if there is no memory, and the slab then goes idle. */
struct range *evg_slab_cut(struct slab *slab, size_t size, bool single);
/* Gives a range back. If it was the slab's last, the slab may be gone when this returns. */
void evg_slab_give_back(struct range *range);
/* Gives back the range of a single slab that is ready. The slab is then neither active nor among
 * the idle slabs, until the washer passes it to evg_idle_add(). */
void evg_slab_withdraw(struct range *range);
/* Asks the driver again for a slab that has failed. */
void evg_slab_regrow(struct slab *slab);

/* The host slab that has the address, or NULL. */
static inline struct slab *slab_set_find(const struct slab_set *set, uintptr_t address)
{
    struct tree_node *node = evg_tree_floor(&set->by_address, address);
    struct slab *slab = node ? CONTAINER_OF(node, struct slab, place) : NULL;

    return slab && address - node->key < slab->be.size ? slab : NULL;
}

static inline uint64_t slab_set_active_size(const struct slab_set *set)
{
    return atomic_load_explicit(&set->active_size, memory_order_relaxed);
}

#endif
