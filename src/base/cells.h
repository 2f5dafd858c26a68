/* A free list of small blocks of one size, called cells, so that chains and buffers cost no malloc.
 * Spares beyond a few go to a depot, in bundles. The next burst takes them back from there, or a
 * worker returns them to the OS a second later, whether or not the loop runs again. */
#ifndef EVG_CELLS_H
#define EVG_CELLS_H

#include "base/cell_heap.h"
#include "base/poison.h"
#include "base/workers.h"

#include <stdlib.h>

#define CELL_SIZE 448 /* a chain with one launch on one buffer; nine fit in a page */
#define BUNDLE_CELLS 1024

struct cells {
    /* The loop's own. */
    struct cell *spare;
    size_t spare_count;
    struct cell *bundle; /* a full bundle, so that crossing BUNDLE_CELLS often takes no lock */

    struct workers *sweeper;
    struct job sweep;
    pthread_mutex_t lock; /* guards depot */
    struct list depot;    /* oldest first */
    struct cell_heap heap;
};

/* For cells of CELL_SIZE. sweeper is started before any cell is freed. */
void evg_cells_init(struct cells *cells, struct workers *sweeper);
/* For cells of another size, of at least 32 bytes: see cell_take() and cell_give_back(). */
void evg_cells_init_sized(struct cells *cells, struct workers *sweeper, size_t size);
/* Before the sweeper stops. Empties the depot, which is not used again. */
void evg_cells_close(struct cells *cells);
/* After every cell has been freed. */
void evg_cells_free(struct cells *cells);
/* Refills the empty spare list from a bundle, if there is one. */
void evg_cells_refill(struct cells *cells);
/* Turns the full spare list into a bundle. */
void evg_cells_spill(struct cells *cells);

/* Starts to bring a cell into this core's cache, for writing. */
static inline void cell_prefetch(const void *cell)
{
#pragma GCC unroll 8
    for (size_t offset = 0; offset < CELL_SIZE; offset += 64)
        prefetch_to_write((const char *)cell + offset);
}

/* size is the cell size that cells was set up with. It is passed so that it can be a compile-time
 * constant. Returns NULL if there is no memory. */
static inline void *cell_take(struct cells *cells, size_t size)
{
    INVARIANT(size == cells->heap.cell_size);
    if (UNLIKELY(!cells->spare))
        evg_cells_refill(cells);

    struct cell *cell = cells->spare;

    if (UNLIKELY(!cell))
        return evg_cell_heap_take(&cells->heap);
    cells->spare = cell->next;
    cells->spare_count--;
    if (size == CELL_SIZE && cell->next)
        cell_prefetch(cell->next);
    unpoison(cell, size);
    return cell;
}

static inline void cell_give_back(struct cells *cells, void *memory, size_t size)
{
    struct cell *cell = memory;

    INVARIANT(size == cells->heap.cell_size);
    if (UNLIKELY(cells->spare_count == BUNDLE_CELLS))
        evg_cells_spill(cells);
    cell->next = cells->spare;
    cells->spare = cell;
    cells->spare_count++;
    poison(cell + 1, size - sizeof *cell);
}

static inline void *cell_new(struct cells *cells)
{
    return cell_take(cells, CELL_SIZE);
}

static inline void cell_free(struct cells *cells, void *memory)
{
    cell_give_back(cells, memory, CELL_SIZE);
}

#endif
