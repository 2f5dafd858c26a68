/* evgpu_copy_list() and evgpu_copy_2d(): one copy step of many spans. Both come down to a struct
 * be_spans whose destinations are in order. */
#include "steps/spans.h"

#include "object/wraps.h"
#include "steps/args.h"
#include "steps/copy.h"

#include <string.h>

static size_t offset_on(struct evgpu_span span, enum side side)
{
    return side == DST ? span.dst_offset : span.src_offset;
}

int evg_by_destination(const void *a, const void *b)
{
    size_t x = ((const struct evgpu_span *)a)->dst_offset;
    size_t y = ((const struct evgpu_span *)b)->dst_offset;

    return (x > y) - (x < y);
}

static int by_source(const void *a, const void *b)
{
    size_t x = ((const struct evgpu_span *)a)->src_offset;
    size_t y = ((const struct evgpu_span *)b)->src_offset;

    return (x > y) - (x < y);
}

static bool check_start(const struct step_title *title, const struct evgpu_buf *dst,
                        const struct evgpu_buf *src, const void *spans, size_t count)
{
    size_t size = 0;

    if (!can_add(title) || !evg_check_range(title, "the source", src, 0, &size, false) ||
        !evg_check_range(title, "the destination", dst, 0, &size, true))
        return false;
    if (count > MAX_SPANS)
        return evg_mistake(title, EVGPU_EINVAL, "%zu spans or rows; the limit is %zu", count,
                           MAX_SPANS);
    return spans || !count ||
           evg_mistake(title, EVGPU_EINVAL, "the spans are at NULL, with a count of %zu", count);
}

/* noun and number name the span. */
static bool check_span(const struct step_title *title, const struct copy_plan *plan,
                       struct evgpu_span span, const char *noun, size_t number)
{
    for (enum side side = DST; side <= SRC; side++) {
        size_t offset = offset_on(span, side), limit = (side == DST ? plan->dst : plan->src)->size;

        if (offset > limit || span.size > limit - offset)
            return evg_mistake(
                title, EVGPU_EINVAL, "%s %zu is %zu bytes at offset %zu in a %s of %zu bytes", noun,
                number, span.size, offset, side == DST ? "destination" : "source", limit);
    }
    return true;
}

__extension__ typedef unsigned __int128 wide;

/* The sum of (step * i + start) / unit, rounded down, for i below count. As in Euclid's algorithm,
 * the roles of step and unit are swapped until one is 0. */
static wide floor_sum(wide count, wide unit, wide step, wide start)
{
    for (wide sum = 0;;) {
        sum += count * (count - 1) / 2 * (step / unit) + count * (start / unit);
        step %= unit;

        wide last = step * count + start % unit, before = unit;

        if (last < unit)
            return sum;
        count = last / unit;
        start = last % unit;
        unit = step;
        step = before;
    }
}

/* The index of the first span that starts at or after offset on that side, by which they are
 * sorted. */
static size_t first_from(const struct be_spans *spans, enum side side, size_t offset)
{
    size_t low = 0, high = spans->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (offset_on(be_span_at(spans, middle), side) < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The first source row that overlaps a destination, or the count of rows. Among the destinations,
 * a source overlaps one exactly if a multiple of their pitch is less than a row's size from it. */
static size_t first_overlapping_row(const struct be_spans *rows)
{
    size_t size = rows->first_row.size, start = rows->first_row.dst_offset, pitch = rows->dst_pitch;
    size_t first = first_from(rows, SRC, start - min_u64(start, size - 1));
    size_t end = first_from(rows, SRC, be_span_at(rows, rows->count - 1).dst_offset + size);
    size_t low = first, high = end;
    wide place = (wide)be_span_at(rows, first).src_offset + pitch - start;

    while (low < high) {
        size_t middle = low + (high - low) / 2, count = middle + 1 - first;

        if (floor_sum(count, pitch, rows->src_pitch, place + size - 1) ==
            floor_sum(count, pitch, rows->src_pitch, place - size))
            low = middle + 1;
        else
            high = middle;
    }
    return low < end ? low : rows->count;
}

/* Checks that no source overlaps a destination, in one buffer or in overlapping wraps that begin at
 * starts. Of the destinations that start before a source ends, only the last can reach it. */
static bool check_sources_apart(const struct step_title *title, const struct be_spans *spans,
                                struct evgpu_span starts)
{
    struct be_spans rows = *spans;

    rows.first_row.dst_offset += starts.dst_offset;
    rows.first_row.src_offset += starts.src_offset;
    for (size_t i = spans->list || spans->count < 2 ? 0 : first_overlapping_row(&rows);
         i < spans->count; i++) {
        struct evgpu_span source = be_span_at(spans, i);
        size_t start = starts.src_offset + source.src_offset, end = start + source.size;
        size_t after = first_from(spans, DST, end - min_u64(end, starts.dst_offset));
        struct evgpu_span last = be_span_at(spans, after - (after > 0));

        if (after && starts.dst_offset + last.dst_offset + last.size > start)
            return evg_mistake(title, EVGPU_EINVAL,
                               "the destination at offset %zu overlaps the source at offset %zu",
                               last.dst_offset, source.src_offset);
    }
    return true;
}

size_t evg_use_parts(struct step *step, uint32_t *number, struct evgpu_buf *buf,
                     const struct be_spans *spans, enum side side)
{
    size_t count = 0;
    uint32_t next = 0;

    for (size_t i = 0; buf->parts && i < spans->count; i++) {
        struct evgpu_span span = be_span_at(spans, i);
        struct part_range range = buf_parts_in(buf, offset_on(span, side), span.size);

        for (next = next > range.first ? next : range.first; next < range.first + range.count;
             next++, count++)
            if (step)
                evg_use_part(step, number, buf, next, side == DST ? ACCESS_WRITE : ACCESS_READ,
                             range_covers_part(buf, offset_on(span, side), span.size, next));
        /* Rows that end before the next part touch no other. */
        if (!spans->list)
            i = max_u64(i + 1, first_from(spans, side,
                                          next * buf->parts->size -
                                              min_u64(next * buf->parts->size, span.size - 1))) -
                1;
    }
    return count;
}

static bool are_neighbours(struct evgpu_span a, struct evgpu_span b)
{
    return a.dst_offset + a.size == b.dst_offset && a.src_offset + a.size == b.src_offset;
}

static bool is_flat(const struct be_spans *spans)
{
    size_t telling = spans->list ? spans->count : min_u64(spans->count, 2);

    for (size_t i = 1; i < telling; i++)
        if (!are_neighbours(be_span_at(spans, i - 1), be_span_at(spans, i)))
            return false;
    return true;
}

/* sources: the same spans in the order of their sources, if that buffer has parts. Returns the
 * step's own spans, or NULL if it needs none. */
static struct be_spans *add_spans(const struct step_title *title, struct copy_plan *plan,
                                  const struct be_spans *spans, const struct be_spans *sources)
{
    struct evgpu_span first = spans->count ? be_span_at(spans, 0) : (struct evgpu_span){0};
    struct evgpu_span starts;
    uint32_t number = 0;

    if (may_share_bytes(plan->dst, plan->src, &starts) &&
        !check_sources_apart(title, spans, starts))
        return NULL;
    plan->spans = !is_flat(spans);
    plan->uses = 2 + evg_use_parts(NULL, NULL, plan->dst, spans, DST) +
                 evg_use_parts(NULL, NULL, plan->src, sources, SRC);

    struct step *step = evg_copy_add(title, plan);

    if (!step)
        return NULL;
    evg_use_buffer(step, &number, DST, plan->dst, plan->spans ? 0 : first.dst_offset, plan->size,
                   ACCESS_WRITE, first.size == plan->dst->size);
    evg_use_parts(step, &number, plan->dst, spans, DST);
    /* Destinations do not overlap. A partitioned buffer's first use does not write. */
    for (uint32_t i = plan->dst->parts ? 1 : 0; i < number && plan->size == plan->dst->size; i++)
        step->task.accesses[i].flags |= ACCESS_COVERS;
    evg_use_buffer(step, &number, SRC, plan->src, plan->spans ? 0 : first.src_offset, plan->size,
                   ACCESS_READ, false);
    evg_use_parts(step, &number, plan->src, sources, SRC);
    return plan->spans ? memcpy(step->task.command.extra, spans, sizeof *spans) : NULL;
}

size_t evg_merge_neighbours(struct evgpu_span *list, size_t count)
{
    size_t last = 0;

    for (size_t i = 1; i < count; i++) {
        if (are_neighbours(list[last], list[i]))
            list[last].size += list[i].size;
        else
            list[++last] = list[i];
    }
    return last + 1;
}

/* Turns a list of evenly spaced spans into a 2-D copy, which takes one driver call. */
static void find_rows(struct be_spans *spans)
{
    const struct evgpu_span *list = spans->list;
    struct be_spans rows = {.count = spans->count,
                            .first_row = list[0],
                            .dst_pitch = list[1].dst_offset - list[0].dst_offset,
                            .src_pitch = list[1].src_offset - list[0].src_offset};

    for (size_t i = 1; i < spans->count; i++) {
        struct evgpu_span row = be_span_at(&rows, i);

        if (list[i].src_offset < list[i - 1].src_offset || memcmp(&row, &list[i], sizeof row) != 0)
            return;
    }
    if (spans->count > FEW_COMMANDS)
        *spans = rows;
}

bool evg_check_destinations(const struct step_title *title, const struct evgpu_span *list,
                            size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (list[i - 1].dst_offset + list[i - 1].size > list[i].dst_offset)
            return evg_mistake(title, EVGPU_EINVAL,
                               "the destinations at offsets %zu and %zu overlap",
                               list[i - 1].dst_offset, list[i].dst_offset);
    return true;
}

/* Puts the spans that are not empty in list, in the order of their destinations. */
static bool take_list(const struct step_title *title, struct copy_plan *plan,
                      const struct evgpu_span *given, struct evgpu_span *list, size_t *count)
{
    size_t kept = 0;
    bool sorted = true;

    for (size_t i = 0; i < *count; i++) {
        if (!check_span(title, plan, given[i], "span", i))
            return false;
        if (!given[i].size)
            continue;
        sorted &= !kept || list[kept - 1].dst_offset <= given[i].dst_offset;
        list[kept++] = given[i];
        plan->size += given[i].size;
    }
    if (!sorted)
        qsort(list, kept, sizeof *list, evg_by_destination);
    *count = kept;
    return evg_check_destinations(title, list, kept);
}

void evgpu_copy_list(struct evgpu_chain *chain, struct evgpu_buf *dst, struct evgpu_buf *src,
                     const struct evgpu_span *given, size_t count)
{
    const struct step_title title = {chain, "copy_list", NULL};
    struct copy_plan plan = {.dst = dst, .src = src};

    if (!check_start(&title, dst, src, given, count))
        return;

    struct evgpu_span *list = chain_alloc(chain, count * sizeof *list), *sources = NULL;

    if (!list || !take_list(&title, &plan, given, list, &count))
        return;
    if (src->parts && count > 1) {
        sources = malloc(count * sizeof *sources);
        if (!sources) {
            evg_mistake(&title, EVGPU_ENOMEM, "no memory to sort its sources");
            return;
        }
        qsort(memcpy(sources, list, count * sizeof *list), count, sizeof *list, by_source);
    }

    struct be_spans *own =
        add_spans(&title, &plan, &(struct be_spans){.count = count, .list = list},
                  &(struct be_spans){.count = count, .list = sources ? sources : list});

    /* Merge only now: a part's spoil mark is removed only if one span, as given, covers the
     * part. */
    if (own) {
        own->count = evg_merge_neighbours(list, count);
        find_rows(own);
    }
    free(sources);
}

static bool check_rows(const struct step_title *title, const struct copy_plan *plan,
                       const struct be_spans *rows)
{
    size_t last = rows->count - 1, reach;

    if (!check_span(title, plan, rows->first_row, "row", 0))
        return false;
    for (enum side side = DST; side <= SRC; side++) {
        size_t pitch = side == DST ? rows->dst_pitch : rows->src_pitch;

        if (__builtin_mul_overflow(last, pitch, &reach) ||
            __builtin_add_overflow(reach, offset_on(rows->first_row, side), &reach))
            return evg_mistake(title, EVGPU_EINVAL,
                               "%zu rows with a pitch of %zu overflow a size_t", rows->count,
                               pitch);
    }
    if (last && rows->dst_pitch < rows->first_row.size)
        return evg_mistake(title, EVGPU_EINVAL,
                           "rows of %zu bytes overlap in the destination, whose pitch is %zu",
                           rows->first_row.size, rows->dst_pitch);
    return check_span(title, plan, be_span_at(rows, last), "row", last);
}

void evgpu_copy_2d(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_pitch,
                   struct evgpu_buf *src, size_t src_pitch, const struct evgpu_span *first_row,
                   size_t rows)
{
    const struct step_title title = {chain, "copy_2d", NULL};
    struct copy_plan plan = {.dst = dst, .src = src};
    struct be_spans spans = {.count = rows, .dst_pitch = dst_pitch, .src_pitch = src_pitch};

    if (!check_start(&title, dst, src, first_row, rows))
        return;
    if (rows)
        spans.first_row = *first_row;
    if (rows && !check_rows(&title, &plan, &spans))
        return;
    plan.size = rows * spans.first_row.size;
    if (!plan.size)
        spans.count = 0;
    add_spans(&title, &plan, &spans, &spans);
}
