/* The memory of chains and buffers after a burst: it goes back to the kernel, by the page. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cells.h"
#include "support/harness.h"

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool is_resident(void *address)
{
    unsigned char page = 0;

    return mincore((char *)address - (uintptr_t)address % page_size(), 1, &page) == 0 && page & 1;
}

static void give_back(struct cell_heap *heap, struct cell *cell)
{
    cell->next = NULL;
    evg_cell_heap_give_back(heap, cell);
}

TEST_BARE(cell_heap, keeps_only_the_pages_of_survivors_and_uses_their_gaps_first)
{
    enum { CELLS = 6000, EVERY = 500 };
    void **cells = memory_new(CELLS * sizeof(*cells));
    size_t per_page = page_size() / CELL_SIZE, resident = 0;
    struct cell_heap heap;

    evg_cell_heap_init(&heap, CELL_SIZE);
    for (size_t i = 0; i < CELLS; i++)
        pattern_write(cells[i] = evg_cell_heap_take(&heap), CELL_SIZE, i);
    for (size_t n = 0, i = 0; n < CELLS; n++, i = (i + 2347) % CELLS) /* a scattered order */
        if (i % EVERY)
            give_back(&heap, cells[i]);
    for (size_t i = 0; i < CELLS; i++)
        resident += is_resident(cells[i]);
    /* malloc and the kernel's huge pages may bring a few back. */
    cr_assert_leq(resident, (CELLS / EVERY + 1) * per_page + CELLS / 10);

    void *next[2 * 64 * KIB / CELL_SIZE];

    for (size_t i = 0; i < 2 * per_page; i++)
        next[i] = evg_cell_heap_take(&heap);

    bool beside_a_survivor = false;

    for (size_t i = 0; i < CELLS; i += EVERY) {
        cr_assert(pattern_found(cells[i], CELL_SIZE, i));
        beside_a_survivor |=
            (uintptr_t)cells[i] / page_size() == (uintptr_t)next[2 * per_page - 1] / page_size();
        give_back(&heap, cells[i]);
    }
    cr_assert(beside_a_survivor);
    for (size_t i = 0; i < 2 * per_page; i++)
        give_back(&heap, next[i]);
    evg_cell_heap_free(&heap);
}

TEST_BARE(cell_heap, never_hands_out_a_cell_that_is_in_use)
{
    static const size_t sizes[] = {64, CELL_SIZE};
    enum { SLOTS = 3000 };

    for (size_t kind = 0; kind < COUNT(sizes); kind++) {
        void **cells = memory_new(SLOTS * sizeof(*cells));
        struct cell_heap heap;
        uint64_t seed = 1;

        evg_cell_heap_init(&heap, sizes[kind]);
        /* In waves, so that pages and chunks empty and are used again. The last leaves nothing. */
        for (size_t wave = 2 * rounds(3, 300); wave-- > 0;) {
            for (size_t i = 0; i < SLOTS; i++) {
                bool wanted = wave && (random_next(&seed) % 200 > 0) == wave % 2;

                if (wanted && !cells[i])
                    pattern_write(cells[i] = evg_cell_heap_take(&heap), sizes[kind], i);
                if (wanted || !cells[i])
                    continue;
                if (!pattern_found(cells[i], sizes[kind], i))
                    cr_assert_fail("cell %zu was overwritten", i);
                give_back(&heap, cells[i]);
                cells[i] = NULL;
            }
        }
        evg_cell_heap_free(&heap);
    }
}

static size_t resident_size(void)
{
    char text[128], *second;

    cr_assert(read_text("/proc/self/statm", text, sizeof(text)));
    (void)strtoul(text, &second, 10);
    return strtoul(second, NULL, 10) * page_size();
}

TEST_BARE(burst, of_chains_and_buffers_leaves_little_resident_and_needs_no_dispatch_for_that)
{
    enum { CHAINS = 100000 };
    struct gate *gate = gate_new();

#if defined(UNDER_ASAN) || defined(UNDER_TSAN)
    skip_unless(false, "a sanitizer keeps memory of its own");
#endif
    gives(evgpu_new(NULL, &gpu), 0);
    dev = open_device("cpu", NULL);

    struct evgpu_chain *first = step_host_gate(chain_new(), gate);
    size_t before = resident_size();

    evgpu_chain_set_flags(first, EVGPU_CHAIN_BEFORE_ALL);
    submit(first);
    for (size_t i = 0; i < CHAINS; i++) {
        struct evgpu_chain *chain = chain_new();

        evgpu_discard(chain, evgpu_scratch(chain, EVGPU_BUF_DEVICE, 1));
        if (evgpu_submit(chain, NULL, NULL) < 0)
            cr_assert_fail("%s", evgpu_last_error(gpu));
    }
    cr_assert_gt(resident_size(), before + 64 * MIB);
    gate_open(gate);
    drain();
    WAIT_UNTIL(resident_size() < before + 7 * MIB);
}
