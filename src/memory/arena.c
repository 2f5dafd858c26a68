/* jemalloc packs blocks into extents, which its hooks cut from the pool's slabs and give back the
 * moment that they are empty. The hooks never call the driver, and there is no purging, splitting
 * or merging: fresh pages would not be the pinned ones.
 *
 * jemalloc is bound weakly. Linking it would change the program's malloc, and would keep this
 * library from loading by dlopen, because of its static thread-local storage. */
#include "memory/arena.h"

#include "base/poison.h"
#include "memory/dirt.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef HAVE_JEMALLOC_JEMALLOC_H

#pragma GCC visibility push(default)
#include <jemalloc/jemalloc.h>
#pragma GCC visibility pop
#pragma weak mallocx
#pragma weak dallocx
#pragma weak mallctl

/* jemalloc's thread caches would mix arenas, so a few freed blocks are cached here instead. Only
 * blocks in the reserve are, so the cache keeps no slab from being released. */
#define CACHE_SIZE (1 * MIB)
#define SIZES (ARENA_MAX_SIZE / RANGE_GRAIN + 1) /* of blocks, for tables indexed by size */

/* Written into free memory. */
struct free_block {
    struct free_block *next;
};

struct arena {
    extent_hooks_t hooks;
    struct slab_set *slabs;
    unsigned index;
    size_t extent_sizes[SIZES]; /* what jemalloc needs to hold blocks of each size */
    size_t needed_extent;       /* the one for the block that is being taken */
    struct tree extents;        /* the ranges that jemalloc has, by address */
    /* Extents that jemalloc has given back, perhaps on its background thread, for the loop. */
    _Atomic(struct free_block *) returned;
    struct slab *reserve;
    size_t cached_size;
    struct free_block *cached[SIZES];
};

static void *take_extent(extent_hooks_t *hooks, void *wish, size_t size, size_t alignment,
                         bool *zero, bool *commit, unsigned index)
{
    struct arena *arena = CONTAINER_OF(hooks, struct arena, hooks);

    (void)index;
    /* jemalloc first asks for a bigger extent than it needs, meaning to split it. With no split
     * hook it would keep all of that for good. So this refuses, and jemalloc then asks for the
     * exact size. */
    if (wish || *zero || size != arena->needed_extent)
        return NULL;

    struct range *range = evg_range_take(&arena->slabs->ready, size, alignment);

    if (!range)
        return NULL;

    char *address = slab_of(range)->be.address + range->offset;

    evg_dirt_add(slab_of(range)->dirt, range->offset, size);
    evg_tree_add(&arena->extents, &range->node, (uintptr_t)address);
    *commit = true;
    return address;
}

static bool return_extent(extent_hooks_t *hooks, void *address, size_t size, bool committed,
                          unsigned index)
{
    struct arena *arena = CONTAINER_OF(hooks, struct arena, hooks);
    struct free_block *extent = address;

    (void)size, (void)committed, (void)index;
    unpoison(extent, sizeof *extent);
    extent->next = atomic_load(&arena->returned);
    while (!atomic_compare_exchange_weak(&arena->returned, &extent->next, extent))
        continue;
    return false;
}

static struct range *extent_at(struct arena *arena, const void *address)
{
    return CONTAINER_OF(evg_tree_floor(&arena->extents, (uintptr_t)address), struct range, node);
}

static void collect_extents(struct arena *arena)
{
    for (struct free_block *extent = atomic_exchange(&arena->returned, NULL), *next; extent;
         extent = next) {
        struct range *range = extent_at(arena, extent);

        next = extent->next;
        poison(extent, sizeof *extent);
        evg_tree_remove(&arena->extents, &range->node);
        evg_slab_give_back(range);
    }
}

static int control(const struct arena *arena, const char *what, void *value, size_t size)
{
    char name[64];

    (void)snprintf(name, sizeof name, "arena.%u.%s", arena->index, what);
    return mallctl(name, NULL, NULL, value, size);
}

/* 0 if there is no such bin. */
static size_t ask_bin(unsigned bin, const char *what)
{
    char name[64];
    size_t value = 0, size = sizeof value;

    (void)snprintf(name, sizeof name, "arenas.bin.%u.%s", bin, what);
    return mallctl(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

/* They depend on the page size that jemalloc was built for, which need not be the system's. */
static void ask_extent_sizes(struct arena *arena)
{
    size_t next = 1;

    for (unsigned bin = 0; next < SIZES; bin++) {
        size_t largest = ask_bin(bin, "size");

        if (!largest)
            return;
        for (; next < SIZES && next * RANGE_GRAIN <= largest; next++)
            arena->extent_sizes[next] = ask_bin(bin, "slab_size");
    }
}

struct arena *evg_arena_new(struct slab_set *slabs)
{
    struct arena *arena = mallocx && dallocx && mallctl ? malloc(sizeof *arena) : NULL;

    if (!arena)
        return NULL;
    *arena =
        (struct arena){.hooks = {.alloc = take_extent, .dalloc = return_extent}, .slabs = slabs};

    /* Since jemalloc 5.3. The older call would put 2 MiB of its own metadata in pinned memory. */
    struct {
        extent_hooks_t *hooks;
        bool metadata_use_hooks;
    } config = {&arena->hooks, false};
    size_t size = sizeof arena->index;
    ssize_t at_once = 0;

    if (mallctl("experimental.arenas_create_ext", &arena->index, &size, &config, sizeof config)) {
        free(arena);
        return NULL;
    }
    control(arena, "dirty_decay_ms", &at_once, sizeof at_once);
    control(arena, "muzzy_decay_ms", &at_once, sizeof at_once);
    ask_extent_sizes(arena);
    return arena;
}

void evg_arena_free(struct arena *arena)
{
    if (control(arena, "destroy", NULL, 0) == 0)
        free(arena); /* otherwise jemalloc still points to the hooks */
}

static char *uncache(struct arena *arena, size_t size)
{
    struct free_block **first = &arena->cached[size / RANGE_GRAIN], *block = *first;

    unpoison(block, sizeof *block);
    *first = block->next;
    poison(block, sizeof *block);
    arena->cached_size -= size;
    return (char *)block;
}

static bool cache(struct arena *arena, struct slab *slab, void *address, size_t size)
{
    struct free_block *block = address;

    if (!slab->reserve || arena->cached_size + size > CACHE_SIZE)
        return false;
    unpoison(block, sizeof *block);
    block->next = arena->cached[size / RANGE_GRAIN];
    poison(block, sizeof *block);
    arena->cached[size / RANGE_GRAIN] = block;
    arena->cached_size += size;
    arena->reserve = slab;
    return true;
}

bool evg_arena_empty_cache(struct arena *arena)
{
    if (!arena->cached_size)
        return false;
    for (size_t size = RANGE_GRAIN; size <= ARENA_MAX_SIZE; size += RANGE_GRAIN)
        while (arena->cached[size / RANGE_GRAIN])
            dallocx(uncache(arena, size), MALLOCX_TCACHE_NONE);
    collect_extents(arena);
    return true;
}

char *evg_arena_take(struct arena *arena, size_t size, struct slab **slab)
{
    INVARIANT(size <= ARENA_MAX_SIZE);
    if (arena->cached[size / RANGE_GRAIN]) {
        *slab = arena->reserve;
        return uncache(arena, size);
    }
    arena->needed_extent = arena->extent_sizes[size / RANGE_GRAIN];

    char *address = mallocx(size, MALLOCX_ARENA(arena->index) | MALLOCX_TCACHE_NONE |
                                      MALLOCX_LG_ALIGN(log2_floor(RANGE_GRAIN)));

    if (address)
        *slab = slab_of(extent_at(arena, address));
    return address;
}

void evg_arena_give_back(struct arena *arena, struct slab *slab, char *address, size_t size)
{
    if (cache(arena, slab, address, size))
        return;
    dallocx(address, MALLOCX_TCACHE_NONE);
    collect_extents(arena);
}

#else

struct arena *evg_arena_new(struct slab_set *slabs)
{
    (void)slabs;
    return NULL;
}

/* With no arena, nothing calls these. */

void evg_arena_free(struct arena *arena)
{
    (void)arena;
}

char *evg_arena_take(struct arena *arena, size_t size, struct slab **slab)
{
    (void)arena, (void)size, (void)slab;
    return NULL;
}

void evg_arena_give_back(struct arena *arena, struct slab *slab, char *address, size_t size)
{
    (void)arena, (void)slab, (void)address, (void)size;
}

bool evg_arena_empty_cache(struct arena *arena)
{
    (void)arena;
    return false;
}

#endif
