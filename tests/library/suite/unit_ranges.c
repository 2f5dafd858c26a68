/* The range allocator, against a map of which grains are taken. */
#include <string.h>

#include "memory/ranges.h"
#include "support/harness.h"

enum { GRAIN = 256, GRAINS = 2048, REGIONS = 3 };

static struct free_lists lists;
static struct cells records;
static struct region regions[REGIONS];
static bool taken[REGIONS][GRAINS];

static void open_regions(size_t count, size_t size)
{
    evg_free_lists_init(&lists);
    evg_cells_init_sized(&records, NULL, sizeof(struct range));
    for (size_t i = 0; i < count; i++) {
        cr_assert(evg_region_init(&regions[i], &records, 3 * i * GRAIN, size));
        evg_region_offer(&regions[i], &lists);
    }
}

static void close_regions(size_t count)
{
    for (size_t i = 0; i < count; i++)
        evg_region_free(&regions[i]);
    cr_assert_null(evg_range_take(&lists, GRAIN, GRAIN));
    evg_cells_free(&records);
}

static void mark(const struct range *range, bool now)
{
    bool *grains = taken[range->region - regions];

    cr_assert_leq(range->offset + range->size, GRAINS * GRAIN);
    for (size_t i = range->offset / GRAIN; i < (range->offset + range->size) / GRAIN; i++) {
        cr_assert_neq(grains[i], now);
        grains[i] = now;
    }
}

static size_t widest_gap(void)
{
    size_t widest = 0;

    for (size_t region = 0; region < REGIONS; region++) {
        for (size_t i = 0, gap = 0; i < GRAINS; i++) {
            gap = taken[region][i] ? 0 : gap + GRAIN;
            widest = max_u64(widest, gap);
        }
    }
    return widest;
}

TEST_BARE(ranges, are_aligned_never_overlap_and_are_refused_only_for_want_of_a_gap)
{
    struct range *live[200] = {0};
    uint64_t seed = 1;
    unsigned refusals = 0;

    open_regions(REGIONS, GRAINS * GRAIN);
    for (int i = 0; i < 10000; i++) {
        struct range **slot = &live[random_next(&seed) % COUNT(live)];
        size_t alignment = i % 2 ? GRAIN : GRAIN << random_next(&seed) % 9;
        size_t size = GRAIN * (1 + random_next(&seed) % (1u << random_next(&seed) % 11));

        if (*slot) {
            mark(*slot, false);
            evg_range_give_back(*slot);
        }
        bool fits = evg_range_fits(&lists, size);

        *slot = evg_range_take(&lists, size, alignment);
        cr_assert(alignment > GRAIN || fits == (*slot != NULL));
        if (*slot) {
            cr_assert_eq(((*slot)->region->address + (*slot)->offset) % alignment, 0);
            cr_assert_eq((*slot)->size, size);
            mark(*slot, true);
        } else {
            size += alignment - GRAIN;
            cr_assert_lt(widest_gap(), size + size / RANGE_STEPS);
            refusals++;
        }
    }
    cr_assert_gt(refusals, 0);
    for (size_t i = 0; i < COUNT(live); i++) {
        if (live[i])
            evg_range_give_back(live[i]);
    }
    for (size_t i = 0; i < REGIONS; i++)
        cr_assert(region_empty(&regions[i]));
    close_regions(REGIONS);
}

TEST_BARE(ranges, come_only_from_regions_that_are_offered)
{
    open_regions(1, 4 * GRAIN);
    struct range *first = evg_range_take(&lists, GRAIN, GRAIN),
                 *second = evg_range_take(&lists, GRAIN, GRAIN);

    evg_region_offer(&regions[0], NULL);
    evg_range_give_back(first);
    cr_assert_null(evg_range_take(&lists, GRAIN, GRAIN));
    evg_region_offer(&regions[0], &lists);
    evg_region_offer(&regions[0], &lists);
    cr_assert_null(evg_range_take(&lists, 3 * GRAIN, GRAIN));
    evg_range_give_back(second);
    cr_assert_not_null(evg_range_take(&lists, 4 * GRAIN, GRAIN));
    close_regions(1);
}
