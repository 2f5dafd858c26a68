/* Cuts ranges out of regions and joins them again. Loop only. */
#include "memory/ranges.h"

#include <stdlib.h>

#define STEP_BITS 5
#define MAX_SPARES 4096

_Static_assert(RANGE_STEPS == 1 << STEP_BITS, "a step is STEP_BITS bits of a size");

struct class
{
    unsigned level, step;
};

static struct class class_of(size_t size)
{
    unsigned level = log2_floor(size);

    return (struct class){level, (unsigned)(size >> (level - STEP_BITS)) % RANGE_STEPS};
}

static void list_range(struct ranges *ranges, struct range *range)
{
    struct class class = class_of(range->size);

    if (!range->region->offered)
        return;
    list_append(&ranges->classes[class.level][class.step], &range->link);
    ranges->steps[class.level] |= 1U << class.step;
    ranges->levels |= (uint64_t)1 << class.level;
}

static void unlist_range(struct ranges *ranges, struct range *range)
{
    struct class class = class_of(range->size);

    if (!range->region->offered)
        return;
    list_remove(&range->link);
    if (list_empty(&ranges->classes[class.level][class.step]))
        ranges->steps[class.level] &= ~(1U << class.step);
    if (!ranges->steps[class.level])
        ranges->levels &= ~((uint64_t)1 << class.level);
}

static struct range *new_books(struct ranges *ranges)
{
    struct range *range = ranges->spares;

    if (!range)
        return malloc(sizeof *range);
    ranges->spares = range->after;
    ranges->spare_count--;
    return range;
}

static void free_books(struct ranges *ranges, struct range *range)
{
    if (ranges->spare_count == MAX_SPARES) {
        free(range);
        return;
    }
    range->after = ranges->spares;
    ranges->spares = range;
    ranges->spare_count++;
}

void evg_ranges_init(struct ranges *ranges)
{
    *ranges = (struct ranges){0};
    for (size_t level = 0; level < COUNT_OF(ranges->classes); level++)
        for (size_t step = 0; step < RANGE_STEPS; step++)
            list_init(&ranges->classes[level][step]);
}

void evg_ranges_free(struct ranges *ranges)
{
    while (ranges->spares)
        free(new_books(ranges));
}

static struct range *first_in(struct ranges *ranges, unsigned level, unsigned step)
{
    return CONTAINER_OF(ranges->classes[level][step].next, struct range, link);
}

/* The first of the size's own class if that is big enough, else the first of the next class up. */
static struct range *find(struct ranges *ranges, size_t size)
{
    struct class class = class_of(size);
    uint32_t steps = ranges->steps[class.level];

    if (steps >> class.step & 1 && first_in(ranges, class.level, class.step)->size >= size)
        return first_in(ranges, class.level, class.step);
    steps &= ~1U << class.step;
    if (!steps) {
        uint64_t levels = ranges->levels & (~(uint64_t)1 << class.level);

        if (!levels)
            return NULL;
        class.level = (unsigned)__builtin_ctzll(levels);
        steps = ranges->steps[class.level];
    }
    return first_in(ranges, class.level, (unsigned)__builtin_ctz(steps));
}

struct range *evg_range_take(struct ranges *ranges, size_t size)
{
    struct range *range = find(ranges, size);

    if (!range)
        return NULL;

    struct range *rest = range->size > size ? new_books(ranges) : NULL;

    if (!rest && range->size > size)
        return NULL;
    unlist_range(ranges, range);
    if (rest) {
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
        list_range(ranges, rest);
    }
    range->free = false;
    return range;
}

static void swallow_next(struct ranges *ranges, struct range *range)
{
    struct range *next = range->after;

    range->size += next->size;
    range->after = next->after;
    if (range->after)
        range->after->before = range;
    free_books(ranges, next);
}

void evg_range_give_back(struct ranges *ranges, struct range *range)
{
    range->free = true;
    if (range->after && range->after->free) {
        unlist_range(ranges, range->after);
        swallow_next(ranges, range);
    }
    if (range->before && range->before->free) {
        range = range->before;
        unlist_range(ranges, range);
        swallow_next(ranges, range);
    }
    list_range(ranges, range);
}

bool evg_region_init(struct ranges *ranges, struct region *region, size_t size)
{
    *region = (struct region){.first = new_books(ranges)};
    if (region->first)
        *region->first = (struct range){.region = region, .size = size, .free = true};
    return region->first != NULL;
}

void evg_region_offer(struct ranges *ranges, struct region *region, bool offered)
{
    if (region->offered == offered)
        return;
    region->offered = true;
    for (struct range *range = region->first; range; range = range->after) {
        if (range->free && offered)
            list_range(ranges, range);
        else if (range->free)
            unlist_range(ranges, range);
    }
    region->offered = offered;
}

struct range *evg_region_take_all(struct region *region)
{
    region->first->free = false;
    return region->first;
}

void evg_region_free(struct ranges *ranges, struct region *region)
{
    evg_region_offer(ranges, region, false);
    for (struct range *range = region->first, *next; range; range = next) {
        next = range->after;
        free_books(ranges, range);
    }
    region->first = NULL;
}
