/* The depot of spare cells. sweep() runs on the sweeper's thread, and the rest on the loop. */
#include "base/cells.h"

#include "base/clock.h"

#define SHELF_LIFE (1 * SECOND)

/* The first cell of a bundle in the depot. */
struct bundle {
    struct cell first;
    struct list link;
    uint64_t expiry;
};

static struct bundle *bundle_of(struct list *link)
{
    return CONTAINER_OF(link, struct bundle, link);
}

/* One bundle at a time, since the sweeper has more urgent jobs. */
static void sweep(struct job *job)
{
    struct cells *cells = CONTAINER_OF(job, struct cells, sweep);
    struct cell *expired = NULL;

    pthread_mutex_lock(&cells->lock);
    if (!list_empty(&cells->depot) && bundle_of(cells->depot.next)->expiry <= clock_now())
        expired = &bundle_of(list_shift(&cells->depot))->first;
    if (!list_empty(&cells->depot))
        evg_workers_post(cells->sweeper, job,
                         max_u64(bundle_of(cells->depot.next)->expiry, clock_now()));
    pthread_mutex_unlock(&cells->lock);
    evg_cell_heap_give_back(&cells->heap, expired);
}

void evg_cells_init_sized(struct cells *cells, struct workers *sweeper, size_t size)
{
    INVARIANT(size >= sizeof(struct bundle));
    *cells =
        (struct cells){.sweeper = sweeper, .sweep.run = sweep, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&cells->depot);
    evg_cell_heap_init(&cells->heap, size);
}

void evg_cells_init(struct cells *cells, struct workers *sweeper)
{
    evg_cells_init_sized(cells, sweeper, CELL_SIZE);
}

void evg_cells_refill(struct cells *cells)
{
    cells->spare = cells->bundle;
    cells->bundle = NULL;
    /* Only a try: in a forked child the lock's holder may not exist. */
    if (!cells->spare && pthread_mutex_trylock(&cells->lock) == 0) {
        if (!list_empty(&cells->depot)) {
            cells->spare = &bundle_of(cells->depot.prev)->first;
            list_remove(cells->depot.prev);
        }
        pthread_mutex_unlock(&cells->lock);
    }
    cells->spare_count = cells->spare ? BUNDLE_CELLS : 0;
}

void evg_cells_spill(struct cells *cells)
{
    struct bundle *bundle = (struct bundle *)cells->bundle;

    cells->bundle = cells->spare;
    cells->spare = NULL;
    cells->spare_count = 0;
    if (!bundle || !cells->sweeper) {
        evg_cell_heap_give_back(&cells->heap, (struct cell *)bundle);
        return;
    }
    unpoison(bundle, sizeof *bundle);
    bundle->expiry = clock_now() + SHELF_LIFE;
    pthread_mutex_lock(&cells->lock);
    if (list_empty(&cells->depot))
        evg_workers_post(cells->sweeper, &cells->sweep, bundle->expiry);
    list_append(&cells->depot, &bundle->link);
    pthread_mutex_unlock(&cells->lock);
}

void evg_cells_close(struct cells *cells)
{
    pthread_mutex_lock(&cells->lock);
    while (!list_empty(&cells->depot))
        evg_cell_heap_give_back(&cells->heap, &bundle_of(list_shift(&cells->depot))->first);
    cells->sweeper = NULL;
    pthread_mutex_unlock(&cells->lock);
}

void evg_cells_free(struct cells *cells)
{
    evg_cell_heap_give_back(&cells->heap, cells->spare);
    evg_cell_heap_give_back(&cells->heap, cells->bundle);
    evg_cell_heap_free(&cells->heap);
    pthread_mutex_destroy(&cells->lock);
}
