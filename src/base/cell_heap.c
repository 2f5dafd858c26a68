/* Cuts chunks into pages and pages into cells. The loop takes cells; any thread gives them back.
 * Chunks come from malloc, not mmap, so that a leak checker follows the pointers in cells. */
#include "base/cell_heap.h"

#include "base/poison.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK_PAGES 64 /* the header and alignment take one or two of them */
#define PAGE_HEADER 64 /* a cache line, so that cells start on one */
#define BATCH_PAGES 32 /* emptied under one hold of the lock */

/* In both masks, bit n stands for page n. */
struct cell_chunk {
    struct list link; /* in the heap's chunks while unused is not 0 */
    char *first_page;
    uint64_t all, unused;
};

struct page {
    struct list link; /* in the heap's pages while free is not NULL */
    struct cell_chunk *chunk;
    struct cell *free;
    size_t free_count;
};

/* Adjacent pages of one chunk that have no cell in use. */
struct page_run {
    struct cell_chunk *chunk;
    char *start, *end;
};

_Static_assert(sizeof(struct page) <= PAGE_HEADER, "a page's header fits before its cells");

void evg_cell_heap_init(struct cell_heap *heap, size_t cell_size)
{
    *heap = (struct cell_heap){.cell_size = cell_size,
                               .page_size = (size_t)sysconf(_SC_PAGESIZE),
                               .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&heap->pages);
    list_init(&heap->chunks);
}

static size_t cells_per_page(const struct cell_heap *heap)
{
    return (heap->page_size - PAGE_HEADER) / heap->cell_size;
}

static uint64_t mask_of(size_t first, size_t count)
{
    return (((uint64_t)1 << count) - 1) << first;
}

/* ---- Taking ---- */

/* Only tries the lock: its holder may have lost its core or, in a forked child, not exist. */
static void claim_returned(struct cell_heap *heap)
{
    if (pthread_mutex_trylock(&heap->lock) != 0)
        return;
    if (!list_empty(&heap->pages)) {
        struct page *page = CONTAINER_OF(list_shift(&heap->pages), struct page, link);

        heap->next_cells = page->free;
        page->free = NULL;
        page->free_count = 0;
    } else if (!heap->chunk_pages && !list_empty(&heap->chunks)) {
        heap->chunk = CONTAINER_OF(list_shift(&heap->chunks), struct cell_chunk, link);
        heap->chunk_pages = heap->chunk->unused;
        heap->chunk->unused = 0;
    }
    pthread_mutex_unlock(&heap->lock);
}

static bool add_chunk(struct cell_heap *heap)
{
    size_t size = CHUNK_PAGES * heap->page_size;
    struct cell_chunk *chunk = malloc(size);

    if (!chunk)
        return false;

    size_t skipped = round_up((uintptr_t)(chunk + 1), heap->page_size) - (uintptr_t)chunk;

    *chunk = (struct cell_chunk){.first_page = (char *)chunk + skipped,
                                 .all = mask_of(0, (size - skipped) / heap->page_size)};
    list_init(&chunk->link);
    heap->chunk = chunk;
    heap->chunk_pages = chunk->all;
    return true;
}

static void cut_page(struct cell_heap *heap)
{
    size_t index = (size_t)__builtin_ctzll(heap->chunk_pages);
    char *start = heap->chunk->first_page + index * heap->page_size;

    heap->chunk_pages &= heap->chunk_pages - 1;
    *(struct page *)(void *)start = (struct page){.chunk = heap->chunk};
    for (size_t i = cells_per_page(heap); i-- > 0;) {
        struct cell *cell = (void *)(start + PAGE_HEADER + i * heap->cell_size);

        cell->next = heap->next_cells;
        heap->next_cells = cell;
        poison(cell + 1, heap->cell_size - sizeof *cell);
    }
}

void *evg_cell_heap_take(struct cell_heap *heap)
{
    if (!heap->next_cells)
        claim_returned(heap);
    if (!heap->next_cells && (heap->chunk_pages || add_chunk(heap)))
        cut_page(heap);

    struct cell *cell = heap->next_cells;

    if (!cell)
        return NULL;
    heap->next_cells = cell->next;
    unpoison(cell, heap->cell_size);
    return cell;
}

/* ---- Giving back ---- */

/* Under the lock. Returns the cell's page, now in no list, if that has no other cell in use. */
static struct page *return_cell(struct cell_heap *heap, struct cell *cell)
{
    struct page *page = (void *)((char *)cell - ((uintptr_t)cell & (heap->page_size - 1)));

    if (!page->free)
        list_append(&heap->pages, &page->link);
    cell->next = page->free;
    page->free = cell;
    if (++page->free_count < cells_per_page(heap))
        return NULL;
    list_remove(&page->link);
    return page;
}

/* Each madvise() interrupts the loop's core to flush its TLB, so adjacent pages are merged into one
 * call. */
static bool extend_run(const struct cell_heap *heap, struct page_run *run, char *page)
{
    if (page == run->end)
        run->end += heap->page_size;
    else if (page + heap->page_size == run->start)
        run->start = page;
    else
        return false;
    return true;
}

static void mark_unused(struct cell_heap *heap, struct cell_chunk *chunk, uint64_t pages)
{
    pthread_mutex_lock(&heap->lock);
    INVARIANT(!(chunk->unused & pages));
    if (!chunk->unused)
        list_append(&heap->chunks, &chunk->link);
    chunk->unused |= pages;

    bool empty = chunk->unused == chunk->all;

    if (empty)
        list_remove(&chunk->link);
    pthread_mutex_unlock(&heap->lock);
    if (empty)
        free(chunk);
}

static void release_run(struct cell_heap *heap, const struct page_run *run)
{
    size_t offset = (size_t)(run->start - run->chunk->first_page);
    size_t size = (size_t)(run->end - run->start);

    (void)madvise(run->start, size, MADV_DONTNEED);
    mark_unused(heap, run->chunk, mask_of(offset / heap->page_size, size / heap->page_size));
}

void evg_cell_heap_give_back(struct cell_heap *heap, struct cell *cells)
{
    while (cells) {
        struct page_run runs[BATCH_PAGES];
        size_t count = 0;

        pthread_mutex_lock(&heap->lock);
        while (cells && count < BATCH_PAGES) {
            struct cell *cell = cells;

            cells = cell->next;

            struct page *page = return_cell(heap, cell);
            char *start = (char *)page;

            /* Pages of two chunks are never adjacent, since a header lies between. */
            if (page && !(count && extend_run(heap, &runs[count - 1], start)))
                runs[count++] = (struct page_run){page->chunk, start, start + heap->page_size};
        }
        pthread_mutex_unlock(&heap->lock);
        for (size_t i = 0; i < count; i++)
            release_run(heap, &runs[i]);
    }
}

void evg_cell_heap_free(struct cell_heap *heap)
{
    evg_cell_heap_give_back(heap, heap->next_cells);
    if (heap->chunk_pages)
        mark_unused(heap, heap->chunk, heap->chunk_pages);
    INVARIANT(list_empty(&heap->pages) && list_empty(&heap->chunks));
    pthread_mutex_destroy(&heap->lock);
}
