/* Gets one slab's memory from the back end and gives it back. Runs on a worker, or on the loop
 * while a device opens or closes. */
#include "memory/slab.h"

#include "memory/pages.h"

struct be_result evg_slab_acquire(struct slab *slab, struct engine *engine)
{
    struct be_device *dev = slab->be.owner;
    struct be_visit visit;
    struct be_result result = be_enter(dev, &visit);

    INVARIANT(!slab->allocated);
    if (!result.status)
        result = slab->be.host ? evg_pages_pin(&slab->be) : dev->backend->slab_new(dev, &slab->be);
    be_leave(dev, &visit);
    slab->allocated = !result.status;
    return engine_note(engine, result);
}

void evg_slab_unshare(struct slab *slab)
{
    struct share *share = slab->share;

    slab->share = NULL;
    /* This orders each holder's use of the memory before the last one's reuse of it. */
    if (atomic_fetch_sub(&share->holders, 1) == 1) {
        free(share);
    } else {
        slab->allocated = false;
        slab->be.address = NULL;
    }
}

void evg_slab_release(struct slab *slab)
{
    struct be_device *dev = slab->be.owner;
    struct be_visit visit;

    if (slab->share)
        evg_slab_unshare(slab);
    if (!slab->allocated)
        return;
    if (!slab->be.host && slab_on_host(slab))
        evg_pages_discard(&slab->be);
    be_enter(dev, &visit);
    dev->backend->slab_free(dev, &slab->be);
    be_leave(dev, &visit);
    slab->allocated = false;
}
