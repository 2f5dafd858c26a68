/* Cuts ranges out of regions and joins them again. Loop only. */
#include "memory/ranges.h"

#define STEP_BITS 5

_Static_assert(RANGE_STEPS == 1 << STEP_BITS, "a step is STEP_BITS bits of a size");

struct size_class {
    unsigned level, step;
};

static struct size_class class_of(size_t size)
{
    unsigned level = log2_floor(size);

    INVARIANT(size >= RANGE_GRAIN && size % RANGE_GRAIN == 0);
    return (struct size_class){level, (unsigned)(size >> (level - STEP_BITS)) % RANGE_STEPS};
}

static void list_range(struct range *range)
{
    struct free_lists *lists = range->region->lists;
    struct size_class home = class_of(range->size);

    if (!lists)
        return;
    list_append(&lists->classes[home.level][home.step], &range->link);
    lists->steps[home.level] |= 1U << home.step;
    lists->levels |= (uint64_t)1 << home.level;
}

static void unlist_range(struct range *range)
{
    struct free_lists *lists = range->region->lists;
    struct size_class home = class_of(range->size);

    if (!lists)
        return;
    list_remove(&range->link);
    if (list_empty(&lists->classes[home.level][home.step]))
        lists->steps[home.level] &= ~(1U << home.step);
    if (!lists->steps[home.level])
        lists->levels &= ~((uint64_t)1 << home.level);
}

static struct range *new_record(const struct region *region)
{
    return cell_take(region->records, sizeof(struct range));
}

static void free_record(struct range *range)
{
    cell_give_back(range->region->records, range, sizeof *range);
}

void evg_free_lists_init(struct free_lists *lists)
{
    *lists = (struct free_lists){0};
    for (size_t level = 0; level < COUNT_OF(lists->classes); level++)
        for (size_t step = 0; step < RANGE_STEPS; step++)
            list_init(&lists->classes[level][step]);
}

static struct range *first_in(const struct free_lists *lists, unsigned level, unsigned step)
{
    return CONTAINER_OF(lists->classes[level][step].next, struct range, link);
}

/* The first of the size's own class if that is big enough, else the first of the next class up. */
static struct range *find(const struct free_lists *lists, size_t size)
{
    struct size_class own = class_of(size);
    unsigned level = own.level;
    uint32_t steps = lists->steps[level];

    if (steps >> own.step & 1 && first_in(lists, level, own.step)->size >= size)
        return first_in(lists, level, own.step);
    steps &= ~1U << own.step;
    if (!steps) {
        uint64_t levels = lists->levels & (~(uint64_t)1 << level);

        if (!levels)
            return NULL;
        level = (unsigned)__builtin_ctzll(levels);
        steps = lists->steps[level];
    }
    return first_in(lists, level, (unsigned)__builtin_ctz(steps));
}

bool evg_range_fits(const struct free_lists *lists, size_t size)
{
    return find(lists, size) != NULL;
}

/* Cuts a range that is in no list down to size. The rest follows it, free and in no list. */
static bool split(struct range *range, size_t size)
{
    struct range *rest = new_record(range->region);

    if (!rest)
        return false;
    *rest = (struct range){.region = range->region,
                           .before = range,
                           .after = range->after,
                           .offset = range->offset + size,
                           .size = range->size - size,
                           .free = true};
    if (rest->after)
        rest->after->before = rest;
    range->after = rest;
    range->size = size;
    return true;
}

/* Takes size bytes of a free range, after skipping some. */
static struct range *take_from(struct range *range, size_t skipped, size_t size)
{
    INVARIANT(range->free && skipped + size <= range->size);
    unlist_range(range);
    if (skipped) {
        bool done = split(range, skipped);

        list_range(range);
        if (!done)
            return NULL;
        range = range->after;
    }
    range->free = false;
    if (range->size == size)
        return range;
    if (!split(range, size)) {
        evg_range_give_back(range);
        return NULL;
    }
    list_range(range->after);
    return range;
}

static size_t padding_of(const struct range *range, size_t alignment)
{
    return -(range->region->address + range->offset) & (alignment - 1);
}

struct range *evg_range_take(struct free_lists *lists, size_t size, size_t alignment)
{
    struct range *range = find(lists, size);

    if (range && range->size < padding_of(range, alignment) + size)
        range = find(lists, size + alignment - RANGE_GRAIN);
    return range ? take_from(range, padding_of(range, alignment), size) : NULL;
}

static void join_next(struct range *range)
{
    struct range *next = range->after;

    range->size += next->size;
    range->after = next->after;
    if (range->after)
        range->after->before = range;
    free_record(next);
}

void evg_range_give_back(struct range *range)
{
    INVARIANT(!range->free);
    range->free = true;
    if (range->after && range->after->free) {
        unlist_range(range->after);
        join_next(range);
    }
    if (range->before && range->before->free) {
        range = range->before;
        unlist_range(range);
        join_next(range);
    }
    list_range(range);
}

bool evg_region_init(struct region *region, struct cells *records, uintptr_t address, size_t size)
{
    INVARIANT(address % RANGE_GRAIN == 0);
    *region = (struct region){.records = records, .address = address};
    region->first = new_record(region);
    if (region->first)
        *region->first = (struct range){.region = region, .size = size, .free = true};
    return region->first != NULL;
}

static void for_free_ranges(struct region *region, void (*action)(struct range *range))
{
    for (struct range *range = region->first; range && region->lists; range = range->after)
        if (range->free)
            action(range);
}

void evg_region_offer(struct region *region, struct free_lists *lists)
{
    if (region->lists == lists)
        return;
    for_free_ranges(region, unlist_range);
    region->lists = lists;
    for_free_ranges(region, list_range);
}

struct range *evg_region_take(struct region *region, size_t size)
{
    INVARIANT(region_empty(region));
    return take_from(region->first, 0, size);
}

void evg_region_free(struct region *region)
{
    evg_region_offer(region, NULL);
    for (struct range *range = region->first, *next; range; range = next) {
        next = range->after;
        free_record(range);
    }
    region->first = NULL;
}
