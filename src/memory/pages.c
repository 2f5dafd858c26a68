/* Maps, pins and unmaps host slabs. Any thread. */
#include "memory/pages.h"

#include "base/poison.h"

#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define POPULATE_STEP (256 * KIB)

bool evg_pages_map(struct be_slab *slab)
{
    void *memory =
        mmap(NULL, slab->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return false;
    /* On some kernels a fork makes pinned pages copy-on-write, and the parent's next write would
     * move it to a page that the device does not know. */
    if (!slab->owner->host_memory && madvise(memory, slab->size, MADV_DONTFORK) != 0) {
        munmap(memory, slab->size);
        return false;
    }
    slab->address = memory;
    return true;
}

/* A driver holds the address space's lock while it pins, which stops every mmap in the process,
 * the loop's too. Most of that time goes on getting fresh pages, so that is done first, in steps.
 */
static void populate(const struct be_slab *slab)
{
    for (size_t done = 0; done < slab->size; done += POPULATE_STEP)
        if (madvise(slab->address + done, min_u64(POPULATE_STEP, slab->size - done),
                    MADV_POPULATE_WRITE) != 0)
            return;
}

struct be_result evg_pages_pin(struct be_slab *slab)
{
    if (!slab->owner->host_memory)
        populate(slab);
    return slab->owner->backend->slab_new(slab->owner, slab);
}

void evg_pages_unmap(struct be_slab *slab)
{
    if (!slab->host || !slab->address)
        return;
    unpoison(slab->address, slab->size);
    munmap(slab->address, slab->size);
    slab->address = NULL;
}
