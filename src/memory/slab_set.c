/* Makes a pool's slabs, and moves them between growing, ready, idle and gone. grow() runs on the
 * grower's thread, and the rest on the loop. */
#include "memory/slab_set.h"

#include "memory/dirt.h"
#include "memory/pages.h"

/* ---- The grower ---- */

static bool release_all_idle(struct sibling *device)
{
    bool any = false;

    for (size_t i = 0; i < COUNT_OF(device->idle); i++)
        any |= evg_idle_release(device->idle[i], 0);
    return any;
}

/* Blocks. If the driver is out of memory, this releases every idle slab on that GPU and asks
 * again. */
static struct be_result acquire_or_make_room(struct slab_set *set, struct slab *slab)
{
    struct engine *engine = set->home.engine;
    struct be_result result = evg_slab_acquire(slab, engine);

    if (result.status == EVGPU_ENOMEM && evg_siblings_visit(set->idle.device, release_all_idle))
        result = evg_slab_acquire(slab, engine);
    return result;
}

static void end_growth(struct slab *slab)
{
    atomic_store(&slab->with_grower, false);
    mailbox_post(slab->set->home.engine->mailbox, &slab->grown);
}

static void grow(struct job *job)
{
    struct slab *slab = CONTAINER_OF(job, struct slab, grow);
    struct slab_set *set = slab->set;

    /* The reaper waits for the GPU to have no work. If that never happens, slabs of sizes that are
     * no longer wanted would pile up, so release what is over the budget here. */
    evg_idle_release(&set->idle, idle_allowance(&set->idle));
    slab->outcome = evg_slab_acquire(slab, set->home.engine);
    if (slab->outcome.status == EVGPU_ENOMEM) {
        evg_idle_release(&set->idle, 0); /* the pool's own go first */
        slab->outcome = acquire_or_make_room(set, slab);
    }
    end_growth(slab);
}

/* ---- The loop ---- */

static void free_slab(struct slab *slab)
{
    INVARIANT(!slab->allocated && !slab->share && list_empty(&slab->waiting));
    list_remove(&slab->link);
    if (slab->place.key)
        evg_tree_remove(&slab->set->by_address, &slab->place);
    evg_pages_unmap(&slab->be);
    evg_region_free(&slab->region);
    free(slab->dirt);
    free(slab);
}

/* Offers an active slab's free ranges in the lists that suit its state. */
static void offer(struct slab *slab)
{
    struct slab_set *set = slab->set;
    struct free_lists *lists = slab->state == SLAB_READY ? &set->ready : &set->growing;

    INVARIANT(!slab->idle);
    evg_region_offer(&slab->region, slab->single || slab->state == SLAB_FAILED ? NULL : lists);
}

/* For an empty slab that is not active. It is freed here if that takes no call that may block. */
static void make_idle(struct slab *slab)
{
    if (slab->state != SLAB_GROWING && !slab->allocated && !slab->be.host) {
        free_slab(slab);
        return;
    }
    slab->idle = true;
    evg_idle_add(&slab->set->idle, slab);
}

static void deactivate(struct slab *slab)
{
    struct slab_set *set = slab->set;

    evg_region_offer(&slab->region, NULL);
    if (!slab->imported)
        set->active_size -= slab->be.size;
    slab->imported = false;
    if (slab->share)
        evg_slab_unshare(slab);
    if (slab->state == SLAB_GROWING && evg_workers_cancel(set->home.grower, &slab->grow)) {
        slab->state = SLAB_FAILED;
        atomic_store(&slab->with_grower, false);
    }
    make_idle(slab);
}

/* A slab that went idle while it grew may be released at once, so its grown and gone mails come in
 * either order. The second frees it. */
static void open_grown(struct mail *mail)
{
    struct slab *slab = CONTAINER_OF(mail, struct slab, grown);
    struct slab_set *set = slab->set;

    if (slab->state == SLAB_GONE) {
        free_slab(slab);
        return;
    }
    INVARIANT(slab->state == SLAB_GROWING);
    slab->state = slab->outcome.status ? SLAB_FAILED : SLAB_READY;
    if (set->stopped)
        return;
    if (!slab->idle) {
        list_splice(set->home.woken, &slab->waiting);
        offer(slab);
    } else if (evg_idle_remove(&set->idle, slab)) {
        make_idle(slab); /* files it under its new state */
    }
}

static void open_gone(struct mail *mail)
{
    struct slab *slab = CONTAINER_OF(mail, struct slab, gone);

    INVARIANT(slab->idle);
    if (slab->state == SLAB_GROWING)
        slab->state = SLAB_GONE;
    else
        free_slab(slab);
}

/* A host slab is mapped here and pinned later, so that its blocks have their addresses at once. */
static struct slab *add_slab(struct slab_set *set, size_t size)
{
    struct slab *slab = malloc(sizeof *slab);
    const struct be_device *dev = set->home.engine->dev;
    bool tracks_dirt = set->host || (dev->host_memory && size <= dev->memory);

    if (!slab)
        return NULL;
    *slab = (struct slab){.be = {.owner = set->home.engine->dev, .size = size, .host = set->host},
                          .set = set,
                          .state = SLAB_FAILED,
                          .grow.run = grow,
                          .grown.open = open_grown,
                          .gone.open = open_gone};
    list_init(&slab->waiting);
    list_init(&slab->buffers);
    if (evg_region_init(&slab->region, &set->records, 0, size) &&
        (!set->host || evg_pages_map(&slab->be)) &&
        (!tracks_dirt || (slab->dirt = evg_dirt_new(size)))) {
        slab->region.address = (uintptr_t)slab->be.address;
        list_append(&set->slabs, &slab->link);
        if (set->host)
            evg_tree_add(&set->by_address, &slab->place, (uintptr_t)slab->be.address);
        return slab;
    }
    evg_pages_unmap(&slab->be);
    evg_region_free(&slab->region);
    free(slab);
    return NULL;
}

static struct slab *activate(struct slab *slab)
{
    if (!slab)
        return NULL;
    slab->idle = false;
    slab->set->active_size += slab->be.size;
    if (slab->state == SLAB_FAILED)
        evg_slab_regrow(slab);
    return slab;
}

struct slab *evg_slab_new(struct slab_set *set, size_t size)
{
    return activate(add_slab(set, size));
}

struct slab *evg_slab_reuse(struct slab_set *set, bool ready, size_t least, size_t most)
{
    return activate(evg_idle_take(&set->idle, ready, least, most));
}

struct slab *evg_slab_import(struct slab_set *set, const struct slab *original)
{
    struct slab *slab = add_slab(set, original->be.size);

    INVARIANT(!set->host && original->share && original->state == SLAB_READY);
    if (!slab)
        return NULL;
    slab->be.address = original->be.address;
    if (slab->dirt)
        evg_dirt_add(slab->dirt, 0, slab->be.size);
    slab->state = SLAB_READY;
    slab->allocated = slab->imported = true;
    slab->share = original->share;
    atomic_fetch_add(&slab->share->holders, 1);
    return slab;
}

struct range *evg_slab_cut(struct slab *slab, size_t size, bool single)
{
    struct range *range = evg_region_take(&slab->region, single ? slab->be.size : size);

    slab->single = single;
    if (range)
        offer(slab);
    else
        deactivate(slab);
    return range;
}

void evg_slab_give_back(struct range *range)
{
    struct slab *slab = slab_of(range);

    evg_range_give_back(range);
    if (region_empty(&slab->region) && !slab->reserve && !slab->set->stopped)
        deactivate(slab);
}

void evg_slab_withdraw(struct range *range)
{
    struct slab *slab = slab_of(range);

    INVARIANT(slab->single && slab->state == SLAB_READY && !slab->share);
    evg_range_give_back(range);
    slab->set->idle.coming += slab->be.size;
    slab->set->active_size -= slab->be.size;
    slab->idle = slab->coming = true;
}

void evg_slab_regrow(struct slab *slab)
{
    INVARIANT(slab->state == SLAB_FAILED && !slab->idle);
    slab->state = SLAB_GROWING;
    atomic_store(&slab->with_grower, true);
    if (evg_workers_post(slab->set->home.grower, &slab->grow, 0) == 0)
        return;
    slab->outcome = be_status(EVGPU_ENOMEM);
    end_growth(slab);
}

int evg_slab_set_reserve(struct slab_set *set, size_t size, struct why *why)
{
    struct slab *slab = add_slab(set, size);
    struct be_result result =
        slab ? acquire_or_make_room(set, slab) : (struct be_result){EVGPU_ENOMEM, 0};

    if (!slab || result.status)
        return evg_fail_backend(
            why, set->home.engine->dev,
            set->host ? "cannot pin host_reserve" : "cannot take device_reserve", result);
    slab->reserve = true;
    slab->state = SLAB_READY;
    offer(activate(slab));
    return 0;
}

void evg_slab_set_init(struct slab_set *set, const struct pool_home *home, struct sibling *device,
                       bool host)
{
    set->home = *home;
    set->host = host;
    set->stopped = false;
    atomic_init(&set->active_size, 0);
    list_init(&set->slabs);
    evg_idle_init(&set->idle, device, home->reaper, &set->active_size);
    evg_cells_init_sized(&set->records, home->reaper, sizeof(struct range));
    evg_free_lists_init(&set->ready);
    evg_free_lists_init(&set->growing);
}

void evg_slab_set_stop(struct slab_set *set)
{
    set->stopped = true;
    evg_idle_stop(&set->idle);
    evg_cells_close(&set->records);
}

void evg_slab_set_close(struct slab_set *set)
{
    INVARIANT(set->stopped);
    LIST_EACH (link, &set->slabs) {
        struct slab *slab = CONTAINER_OF(link, struct slab, link);

        evg_slab_release(slab);
        if (region_empty(&slab->region))
            free_slab(slab);
    }
}

void evg_slab_set_free(struct slab_set *set)
{
    LIST_EACH (link, &set->slabs) {
        free_slab(CONTAINER_OF(link, struct slab, link));
    }
    evg_cells_free(&set->records);
    evg_idle_free(&set->idle);
}
