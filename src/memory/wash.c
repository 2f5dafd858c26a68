/* Keeps a block out of its pool while a worker zeroes it. If the block had a slab to itself, the
 * worker then adds that to the idle slabs, so that it can be released even if the loop never
 * dispatches. */
#include "memory/wash.h"

#include "base/poison.h"
#include "memory/dirt.h"

#include <string.h>

struct wash {
    struct washer *washer; /* NULL once it has left the washer's list */
    struct list link;
    struct slab_set *set;
    struct slab *slab;
    struct range *range; /* NULL if it is the whole slab, which is no longer active */
    size_t offset, size;
    struct job job;
    atomic_bool done; /* the worker stores this, and then posts mail */
    struct mail mail;
};

/* On the worker, or on the loop for one that is not to be washed after all. */
static void finish(struct wash *wash)
{
    poison(wash->slab->be.address + wash->offset, wash->size);
    if (!wash->range)
        evg_idle_add(&wash->set->idle, wash->slab);
    atomic_store(&wash->done, true);
    mailbox_post(wash->set->home.engine->mailbox, &wash->mail);
}

/* On the worker. */
static void run(struct job *job)
{
    struct wash *wash = CONTAINER_OF(job, struct wash, job);

    memset(wash->slab->be.address + wash->offset, 0, wash->size);
    finish(wash);
}

static void leave(struct wash *wash)
{
    wash->washer->size -= wash->size;
    wash->washer = NULL;
    list_remove(&wash->link);
    if (wash->range) {
        evg_slab_give_back(wash->range);
        evg_engine_nudge(wash->set->home.engine); /* somebody may be waiting for that room */
    }
}

static void open_done(struct mail *mail)
{
    struct wash *wash = CONTAINER_OF(mail, struct wash, mail);

    if (wash->washer)
        leave(wash);
    free(wash);
}

static void skip(struct wash *wash)
{
    evg_dirt_add(wash->slab->dirt, wash->offset, wash->size);
    finish(wash);
}

bool evg_wash(struct washer *washer, struct range *range, size_t size)
{
    struct slab *slab = slab_of(range);
    bool whole = slab->single;
    struct wash *wash = whole && slab->state != SLAB_READY ? NULL : malloc(sizeof *wash);

    if (!wash)
        return false;
    *wash = (struct wash){.washer = washer,
                          .set = slab->set,
                          .slab = slab,
                          .range = whole ? NULL : range,
                          .offset = range->offset,
                          .size = min_u64(round_up(size, DIRT_PAGE), range->size),
                          .job.run = run,
                          .mail.open = open_done};
    unpoison(slab->be.address + wash->offset, wash->size);
    evg_dirt_remove(slab->dirt, wash->offset, wash->size);
    list_append(&washer->blocks, &wash->link);
    washer->size += wash->size;
    if (whole)
        evg_slab_withdraw(range);
    if (evg_workers_post(&washer->thread, &wash->job, 0))
        skip(wash);
    return true;
}

bool evg_washer_collect(struct washer *washer)
{
    uint64_t before = washer->size;

    LIST_EACH (link, &washer->blocks) {
        if (atomic_load(&CONTAINER_OF(link, struct wash, link)->done))
            leave(CONTAINER_OF(link, struct wash, link));
    }
    return washer->size != before;
}

void evg_washer_recall(struct washer *washer, bool wait)
{
    LIST_EACH (link, &washer->blocks) {
        struct wash *wash = CONTAINER_OF(link, struct wash, link);

        if (evg_workers_cancel(&washer->thread, &wash->job))
            skip(wash);
    }
    if (wait)
        evg_workers_flush(&washer->thread);
    evg_washer_collect(washer);
}

void evg_washer_init(struct washer *washer)
{
    evg_workers_init(&washer->thread, "evgpu-wash", 1);
    list_init(&washer->blocks);
    washer->size = 0;
}

void evg_washer_stop(struct washer *washer)
{
    evg_washer_recall(washer, true);
    evg_workers_stop(&washer->thread);
}
