/* The memory behind cells of one size. It is counted by the page, so that a page with no cell in
 * use goes back to the OS at once. free() would leave a burst's memory with malloc. */
#ifndef EVG_CELL_HEAP_H
#define EVG_CELL_HEAP_H

#include "base/list.h"

#include <pthread.h>

/* The start of a cell that is not in use. AddressSanitizer is told that the rest is poisoned. */
struct cell {
    struct cell *next;
};

struct cell_heap {
    size_t cell_size, page_size;

    /* Loop only: the cells to hand out next, and the unused pages that it has taken from chunk. */
    struct cell *next_cells;
    struct cell_chunk *chunk;
    uint64_t chunk_pages;

    pthread_mutex_t lock; /* guards both lists, and the headers of all pages and chunks */
    struct list pages;    /* that have both free cells and cells in use */
    struct list chunks;   /* that have unused pages */
};

/* cell_size is a multiple of 8, and under 4,000. */
void evg_cell_heap_init(struct cell_heap *heap, size_t cell_size);
/* After every cell has been given back. */
void evg_cell_heap_free(struct cell_heap *heap);
/* Loop only; it never waits for the lock. Returns NULL if there is no memory. */
void *evg_cell_heap_take(struct cell_heap *heap);
/* Any thread. Takes a whole list of cells. */
void evg_cell_heap_give_back(struct cell_heap *heap, struct cell *cells);

#endif
