/* Chooses where each of a pool's blocks goes, and keeps them within its bounds. Loop only. */
#include "memory/pool.h"

#include "base/poison.h"
#include "memory/arena.h"
#include "memory/dirt.h"

#include <inttypes.h>

/* The most bytes that the loop clears itself, in about 10 us. More go to the washer. */
#define FEW_TO_CLEAR (256 * KIB)
#define MAX_DIRTY_TRIES 4

void evg_pool_init(struct pool *pool, const struct pool_home *home, struct sibling *device,
                   bool host)
{
    pool->closed = false;
    pool->used = pool->peak = 0;
    evg_washer_init(&pool->washer);
    pool->alignment = host ? POOL_GRAIN : home->engine->dev->alignment;
    evg_slab_set_init(&pool->slabs, home, device, host);
    pool->arena = host ? evg_arena_new(&pool->slabs) : NULL;
}

int evg_pool_reserve(struct pool *pool, uint64_t size, struct why *why)
{
    if (size == EVGPU_NO_RESERVE)
        return 0;
    return evg_slab_set_reserve(
        &pool->slabs,
        size ? round_up(min_u64(size, pool_limit(pool)), SLAB_GRAIN) : pool->slab_size, why);
}

void evg_pool_stop(struct pool *pool)
{
    pool->closed = true;
    evg_washer_stop(&pool->washer);
    evg_slab_set_stop(&pool->slabs);
}

void evg_pool_close(struct pool *pool)
{
    evg_slab_set_close(&pool->slabs);
}

void evg_pool_free(struct pool *pool)
{
    if (pool->arena)
        evg_arena_free(pool->arena);
    evg_slab_set_free(&pool->slabs);
}

uint64_t evg_pool_size(const struct pool *pool)
{
    return slab_set_active_size(&pool->slabs) +
           atomic_load_explicit(&pool->slabs.idle.shown_size, memory_order_relaxed);
}

/* ---- Refusing ---- */

static const char *device_name(const struct pool *pool)
{
    return pool->slabs.home.engine->dev->name;
}

static const char *kind_name(const struct pool *pool)
{
    return pool->slabs.host ? "host" : "device";
}

int evg_pool_refuse(const struct pool *pool, size_t size, struct why *why)
{
    const char *name = device_name(pool), *kind = kind_name(pool);

    if (!pool_could_hold(pool, size))
        return evg_fail(why, EVGPU_ENOMEM, "%s: %zu bytes can never fit; %s_limit is %" PRIu64,
                        name, size, kind, pool_limit(pool));
    if (!pool_under_limit(pool, size))
        return evg_fail(why, EVGPU_EAGAIN,
                        "%s: no room for %zu bytes; %" PRIu64
                        " are in use and %s_limit is %" PRIu64,
                        name, size, pool_used(pool), kind, pool_limit(pool));
    return evg_fail(why, EVGPU_EAGAIN,
                    "%s: no room for %zu bytes; the %" PRIu64 " in use are scattered over %" PRIu64
                    " bytes of slabs, and the %s pool may take %" PRIu64,
                    name, size, pool_used(pool), slab_set_active_size(&pool->slabs), kind,
                    atomic_load(&pool->ceiling));
}

static int refuse_growth(const struct pool *pool, size_t size, struct why *why)
{
    return evg_fail(why, EVGPU_ENOMEM, "%s: no memory to grow the %s pool by %zu bytes",
                    device_name(pool), kind_name(pool), size);
}

bool evg_pool_has_gap(const struct pool *pool, uint64_t size)
{
    size = round_up(size, pool->alignment);
    return !size || evg_range_fits(&pool->slabs.ready, size) ||
           evg_range_fits(&pool->slabs.growing, size);
}

/* A block that needs a slab of its own may fit in a gap that it cannot use. EVGPU_EAGAIN would be
 * wrong then: evgpu_when_room() sees the gap and would call back at once. */
static int refuse_at_ceiling(const struct pool *pool, size_t size, struct why *why)
{
    if (!evg_pool_has_gap(pool, size))
        return evg_pool_refuse(pool, size, why);
    return evg_fail(why, EVGPU_ENOMEM,
                    "%s: %zu bytes need a slab of their own, but the reserve and other slabs have "
                    "%" PRIu64 " of the %" PRIu64 " that the %s pool may take",
                    device_name(pool), size, slab_set_active_size(&pool->slabs),
                    atomic_load(&pool->ceiling), kind_name(pool));
}

/* ---- Placing a block. Each function that succeeds fills in its slab, range and offset. ---- */

static bool use_range(struct block *block, struct range *range)
{
    if (!range)
        return false;
    block->slab = slab_of(range);
    block->range = range;
    block->offset = range->offset;
    return true;
}

/* Every range of a pool is a multiple of its alignment, so none needs padding. */
static bool cut_from(struct pool *pool, struct free_lists *lists, struct block *block)
{
    size_t size = round_up(block->size, pool->alignment);

    return use_range(block, evg_range_take(lists, size, RANGE_GRAIN));
}

static bool cut_from_ready(struct pool *pool, struct block *block)
{
    if (pool->arena && block->size <= ARENA_MAX_SIZE) {
        char *address =
            evg_arena_take(pool->arena, round_up(block->size, POOL_GRAIN), &block->slab);

        if (address) {
            block->offset = (size_t)(address - block->slab->be.address);
            return true;
        }
    }
    return cut_from(pool, &pool->slabs.ready, block);
}

/* In a slab with others, a big block would leave much unusable, and small blocks that outlive it
 * would keep the slab from being released. */
static bool needs_own_slab(const struct pool *pool, size_t size)
{
    return size > pool->slab_size / 8;
}

/* A slab for one block is rounded up by at most about a sixteenth, so that the next block of about
 * that size fits in it too. */
static size_t slab_size_for(const struct pool *pool, size_t size, bool single)
{
    if (single)
        return round_up(size, max_u64(SLAB_GRAIN, (uint64_t)1 << log2_floor(size) >> 4));
    return min_u64(max_u64(power_of_two_at_least(GROWTH_FACTOR * size), MIN_SLAB_SIZE),
                   pool->slab_size);
}

static bool cut_from_empty(struct pool *pool, struct slab *slab, struct block *block, bool single)
{
    return slab &&
           use_range(block, evg_slab_cut(slab, round_up(block->size, pool->alignment), single));
}

/* Prefers a slab of the size that growth would ask for, since one long-lived block keeps a whole
 * slab from being released. */
static bool cut_from_idle(struct pool *pool, bool ready, struct block *block, bool single)
{
    size_t least = round_up(block->size, pool->alignment);
    size_t best = slab_size_for(pool, block->size, single);
    struct slab *slab = evg_slab_reuse(&pool->slabs, ready, least, best);

    if (!slab)
        slab =
            evg_slab_reuse(&pool->slabs, ready, least, single ? best + best / 4 : pool->slab_size);
    return cut_from_empty(pool, slab, block, single);
}

static uint64_t less_or_zero(uint64_t value, uint64_t less)
{
    return value - min_u64(value, less);
}

static bool cut_from_new(struct pool *pool, struct block *block, bool single)
{
    uint64_t active_size = slab_set_active_size(&pool->slabs);
    uint64_t headroom = less_or_zero(pool->ceiling, active_size) & ~(uint64_t)(SLAB_GRAIN - 1);
    size_t size = max_u64(min_u64(slab_size_for(pool, block->size, single), headroom),
                          round_up(block->size, max_u64(SLAB_GRAIN, pool->alignment)));

    /* Idle slabs of the wrong size must not make the pool much bigger than its use has been. */
    evg_idle_shed(&pool->slabs.idle, less_or_zero(pool->peak + pool->peak / 4, active_size + size));
    return cut_from_empty(pool, evg_slab_new(&pool->slabs, size), block, single);
}

static int grow_for(struct pool *pool, struct block *block, bool single, struct why *why)
{
    if (!pool_under_ceiling(pool, block->size))
        return refuse_at_ceiling(pool, block->size, why);
    if (cut_from_idle(pool, false, block, single) || cut_from_new(pool, block, single))
        return 0;
    return refuse_growth(pool, block->size, why);
}

/* Whether there is room for fresh pages beside those that are being washed. */
static bool may_grow_meanwhile(const struct pool *pool, const struct block *block)
{
    return slab_size_for(pool, block->size, needs_own_slab(pool, block->size)) <=
               idle_allowance(&pool->slabs.idle) &&
           slab_set_active_size(&pool->slabs) + pool->washer.size + block->size <=
               2 * max_u64(pool->peak, block->size) + pool->slab_size;
}

static bool cut_from_washer(struct pool *pool, struct block *block, bool single)
{
    bool may_grow = may_grow_meanwhile(pool, block);

    if (!pool->washer.size || (block->zeros && may_grow))
        return false;
    evg_washer_recall(&pool->washer, !may_grow);
    return cut_from_ready(pool, block) || cut_from_idle(pool, true, block, single);
}

/* Tries all memory that is ready before any that is not. A block on a growing slab has to wait for
 * the driver, and fails if the slab does. */
static int place_elsewhere(struct pool *pool, struct block *block, struct why *why)
{
    bool single = needs_own_slab(pool, block->size);

    if ((evg_washer_collect(&pool->washer) && cut_from_ready(pool, block)) ||
        (pool->arena && evg_arena_empty_cache(pool->arena) && cut_from_ready(pool, block)) ||
        cut_from_idle(pool, true, block, single) || cut_from_washer(pool, block, single) ||
        cut_from(pool, &pool->slabs.growing, block))
        return 0;
    return grow_for(pool, block, single, why);
}

/* ---- Taking and giving back ---- */

/* NULL unless the host can touch the block. The grower may be writing a device slab's address. */
static char *host_address(const struct block *block)
{
    const struct slab *slab = block->slab;

    if (!slab->be.host && slab->state != SLAB_READY)
        return NULL;
    return slab_on_host(slab) ? slab->be.address + block->offset : NULL;
}

static void unpoison_block(const struct block *block)
{
    char *address = host_address(block);

    if (address)
        unpoison(address, block->size);
}

/* Notes whether earlier blocks left data here, and then marks the pages dirty, since the new
 * block's owner may write any of them. */
static void occupy(struct block *block)
{
    uint64_t *dirt = block->slab->dirt;

    unpoison_block(block);
    block->dirty = !dirt || evg_dirt_in(dirt, block->offset, block->size);
    if (block->zeros && block->dirty)
        evg_dirt_clear(dirt, block->slab->be.address, block->offset, block->size);
    if (dirt)
        evg_dirt_add(dirt, block->offset, block->size);
}

static void count_block(struct pool *pool, struct block *block)
{
    uint64_t used = pool_used(pool) + round_up(block->size, POOL_GRAIN);

    atomic_store_explicit(&pool->used, used, memory_order_relaxed);
    pool->peak = max_u64(pool->peak, used);
    INVARIANT(block->offset % pool->alignment == 0 &&
              block->offset + block->size <= block->slab->be.size && !block->slab->idle);
    occupy(block);
}

static bool is_worth_washing(const struct pool *pool, const struct block *block)
{
    return block->zeros && block->size > FEW_TO_CLEAR &&
           evg_dirt_in(block->slab->dirt, block->offset, block->size) > FEW_TO_CLEAR &&
           pool->washer.size < 2 * max_u64(pool->peak, block->size);
}

static int place(struct pool *pool, struct block *block, struct why *why)
{
    return LIKELY(cut_from_ready(pool, block)) ? 0 : place_elsewhere(pool, block, why);
}

/* A big block that must be zeros may land on pages that other blocks have left dirty. Those go to
 * the washer, for later use, and the block is placed again. After a few tries it takes a new slab,
 * and if all else fails the loop clears it. */
static int take(struct pool *pool, struct block *block, struct why *why)
{
    if (!block->size)
        return 0;
    if (!pool_under_limit(pool, block->size))
        return evg_pool_refuse(pool, block->size, why);

    int status = place(pool, block, why);

    for (int tries = 1;
         !status && tries <= MAX_DIRTY_TRIES && is_worth_washing(pool, block) &&
         may_grow_meanwhile(pool, block) && evg_wash(&pool->washer, block->range, block->size);
         tries++)
        if (tries < MAX_DIRTY_TRIES ||
            !cut_from_new(pool, block, needs_own_slab(pool, block->size)))
            status = place(pool, block, why);
    if (!status)
        count_block(pool, block);
    return status;
}

int evg_pool_take(struct pool *pool, size_t size, struct block *block, struct why *why)
{
    *block = (struct block){.size = size};
    return take(pool, block, why);
}

int evg_pool_take_zeros(struct pool *pool, size_t size, struct block *block, struct why *why)
{
    INVARIANT(pool->slabs.host);
    *block = (struct block){.size = size, .zeros = true};
    return take(pool, block, why);
}

int evg_pool_take_shareable(struct pool *pool, size_t size, struct block *block, struct why *why)
{
    INVARIANT(!pool->slabs.host);
    *block = (struct block){.size = size};
    if (!size)
        return 0;
    if (!pool_under_limit(pool, size))
        return evg_pool_refuse(pool, size, why);

    struct share *share = malloc(sizeof *share);

    if (!share)
        return refuse_growth(pool, size, why);

    int status = cut_from_idle(pool, true, block, true) ? 0 : grow_for(pool, block, true, why);

    if (status) {
        free(share);
        return status;
    }
    atomic_init(&share->holders, 1);
    block->slab->share = share;
    count_block(pool, block);
    return 0;
}

int evg_pool_import(struct pool *pool, const struct block *original, struct block *block,
                    struct why *why)
{
    *block = (struct block){.size = original->size};
    if (!original->slab ||
        cut_from_empty(pool, evg_slab_import(&pool->slabs, original->slab), block, true))
        return 0;
    return evg_fail(why, EVGPU_ENOMEM, "no memory to import a buffer");
}

void evg_pool_give_back(struct pool *pool, const struct block *block, bool tainted)
{
    size_t size = round_up(block->size, POOL_GRAIN);
    struct slab *slab = block->slab;

    if (!slab)
        return;
    if (LIKELY(!slab->imported)) {
        INVARIANT(pool_used(pool) >= size);
        atomic_store_explicit(&pool->used, pool_used(pool) - size, memory_order_relaxed);
    }
    if (pool->closed || tainted || engine_lost(pool->slabs.home.engine))
        return;
    if (UNLIKELY(is_worth_washing(pool, block)) &&
        evg_wash(&pool->washer, block->range, block->size))
        return;

    char *address = host_address(block);

    if (address && !slab->share)
        poison(address, size);
    if (block->range)
        evg_slab_give_back(block->range);
    else
        evg_arena_give_back(pool->arena, slab, address, size);
}

bool evg_pool_relocate(struct pool *pool, struct block *block)
{
    struct block moved = {.size = block->size};

    if (pool->slabs.host || !block->slab || block->slab->state != SLAB_FAILED || block->slab->share)
        return false;
    if (!cut_from_ready(pool, &moved) &&
        !cut_from_idle(pool, true, &moved, needs_own_slab(pool, moved.size)))
        return false;
    evg_slab_give_back(block->range);
    *block = moved;
    occupy(block);
    return true;
}
