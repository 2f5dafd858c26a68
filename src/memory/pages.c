/* Maps, pins and unmaps host slabs. Any thread.
 *
 * Linux holds the address space's lock while it pins or frees pages, and any mmap() in the process
 * waits for that lock, the loop's too. So pages are faulted in and freed a few at a time. */
#include "memory/pages.h"

#include "base/poison.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define STEP (256 * KIB)
#define MAX_NODES 1024UL /* Linux's own limit */
#define WORD_BITS (CHAR_BIT * sizeof(long))

/* A preference only: a full node gives way to others, and where the calls are forbidden the pages
 * lie wherever they are first touched. A policy that the program was started with stands. */
static void prefer_node(const struct be_slab *slab, unsigned long node)
{
    unsigned long nodes[MAX_NODES / WORD_BITS] = {0};
    int policy = MPOL_DEFAULT;

    (void)syscall(SYS_get_mempolicy, &policy, NULL, 0L, NULL, 0L);
    if (policy != MPOL_DEFAULT || node >= MAX_NODES)
        return;
    nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
    (void)syscall(SYS_mbind, slab->address, slab->size, (long)MPOL_PREFERRED, nodes, MAX_NODES + 1,
                  0L);
}

bool evg_pages_map(struct be_slab *slab)
{
    void *memory =
        mmap(NULL, slab->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return false;
    /* On some Linux versions a fork makes pinned pages copy-on-write, and the parent's next write
     * would move it to a page that the device does not know. */
    if (!slab->owner->host_memory && madvise(memory, slab->size, MADV_DONTFORK) != 0) {
        munmap(memory, slab->size);
        return false;
    }
    slab->address = memory;
    if (slab->owner->numa_node >= 0)
        prefer_node(slab, (unsigned long)slab->owner->numa_node);
    return true;
}

/* If Linux refuses the advice, the pinning or unmapping that follows does the same work in one
 * go. */
static void advise_in_steps(const struct be_slab *slab, int advice)
{
    for (size_t done = 0; done < slab->size; done += STEP)
        if (madvise(slab->address + done, min_u64(STEP, slab->size - done), advice) != 0)
            return;
}

struct be_result evg_pages_pin(struct be_slab *slab)
{
    /* Most of the time that pinning takes goes on faulting pages in, so do that first. */
    if (!slab->owner->host_memory && !slab->owner->stages_transfers)
        advise_in_steps(slab, MADV_POPULATE_WRITE);
    return slab->owner->backend->slab_new(slab->owner, slab);
}

void evg_pages_discard(const struct be_slab *slab)
{
    unpoison(slab->address, slab->size);
    advise_in_steps(slab, MADV_DONTNEED);
}

void evg_pages_unmap(struct be_slab *slab)
{
    if (!slab->host || !slab->address)
        return;
    evg_pages_discard(slab);
    munmap(slab->address, slab->size);
    slab->address = NULL;
}
