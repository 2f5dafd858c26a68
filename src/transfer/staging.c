/* Pins the staging memory, and hands out its slots. */
#include "transfer/staging.h"

#include "memory/pages.h"

_Static_assert(SMALL_COPY / SLOT_SIZE < 64, "a small copy's slots are in one word");

void evg_staging_init(struct staging *staging, struct engine *engine, size_t size)
{
    *staging = (struct staging){.engine = engine,
                                .slab = {.owner = engine->dev, .size = size, .host = true},
                                .lock = PTHREAD_MUTEX_INITIALIZER};
}

static struct be_result pin(struct staging *staging)
{
    struct be_device *dev = staging->engine->dev;
    struct be_visit visit;

    if (!dev->stages_transfers && !staging->slab.address && !evg_pages_map(&staging->slab))
        return (struct be_result){EVGPU_ENOMEM, 0};

    struct be_result result = be_enter(dev, &visit);

    if (!result.status)
        result = evg_pages_pin(&staging->slab);
    be_leave(dev, &visit);
    atomic_store(&staging->pinned, !result.status);
    return engine_note(staging->engine, result);
}

struct be_result evg_staging_pin(struct staging *staging)
{
    if (atomic_load(&staging->pinned))
        return BE_OK;
    pthread_mutex_lock(&staging->lock);
    struct be_result result = atomic_load(&staging->pinned) ? BE_OK : pin(staging);
    pthread_mutex_unlock(&staging->lock);
    return result;
}

void evg_staging_free(struct staging *staging)
{
    struct be_device *dev = staging->engine->dev;
    struct be_visit visit;

    if (atomic_load(&staging->pinned)) {
        be_enter(dev, &visit);
        dev->backend->slab_free(dev, &staging->slab);
        be_leave(dev, &visit);
    }
    evg_pages_unmap(&staging->slab);
    pthread_mutex_destroy(&staging->lock);
}

/* Slots come back in any order, so they are taken in aligned runs of a power of two. */
static unsigned slots_for(size_t size)
{
    return (unsigned)power_of_two_at_least((size + SLOT_SIZE - 1) / SLOT_SIZE);
}

bool evg_staging_take(struct staging *staging, size_t size, size_t *offset)
{
    unsigned count = slots_for(size);
    uint64_t run = ((uint64_t)1 << count) - 1, run_starts = UINT64_MAX / run;

    if (!atomic_load(&staging->pinned))
        return false;
    for (size_t word = 0; word < COUNT_OF(staging->taken); word++) {
        uint64_t blocked = staging->taken[word];

        for (unsigned width = 1; width < count; width *= 2)
            blocked |= blocked >> width;
        if (!(run_starts & ~blocked))
            continue;

        unsigned slot = (unsigned)__builtin_ctzll(run_starts & ~blocked);

        staging->taken[word] |= run << slot;
        *offset = (word * 64 + slot) * SLOT_SIZE;
        return true;
    }
    return false;
}

void evg_staging_give_back(struct staging *staging, size_t size, size_t offset)
{
    size_t slot = offset / SLOT_SIZE;

    staging->taken[slot / 64] &= ~((((uint64_t)1 << slots_for(size)) - 1) << slot % 64);
}
