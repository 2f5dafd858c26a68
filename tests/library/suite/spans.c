/* Lists of spans and rows, between every pair of kinds of memory, against a loop of memcpy. */
#include <string.h>

#include "common.h"
#include "standin/standin.h"

enum place { DEVICE, PINNED, PAGEABLE, OTHER_DEVICE, PLACES };

static struct evgpu_device *other;

static struct evgpu_buf *buf_in(enum place place, const char *bytes, size_t size)
{
    struct evgpu_buf *source =
        wrap(EVGPU_BUF_HOST, memcpy(memory_new(size), bytes, size), size, NULL);
    struct evgpu_device *own = dev;

    if (place == PAGEABLE)
        return source;
    dev = place == OTHER_DEVICE ? other : dev;

    struct evgpu_buf *buf = place == PINNED ? host_buf(size) : device_buf(size);

    dev = own;
    run(step_copy(chain_new(), buf, source));
    return buf;
}

struct rows {
    struct evgpu_span first;
    size_t dst_pitch, src_pitch;
};

/* With rows, the list is what they come to. */
static void check_everywhere(size_t size, const struct evgpu_span *list, size_t count,
                             const struct rows *rows)
{
    char *from = memory_new(size), *before = memory_new(size), *after = memory_new(size);
    struct evgpu_buf *result = host_buf(size);

    pattern_write(from, size, 1);
    pattern_write(before, size, 2);
    memcpy(after, before, size);
    for (size_t i = 0; i < count; i++)
        memcpy(after + list[i].dst_offset, from + list[i].src_offset, list[i].size);
    other = other ? other : open_device(NULL, NULL);
    for (enum place source = DEVICE; source < PLACES; source++) {
        struct evgpu_buf *src = buf_in(source, from, size);

        for (enum place target = DEVICE; target < OTHER_DEVICE; target++) {
            struct evgpu_buf *dst = buf_in(target, before, size);
            struct evgpu_chain *chain = chain_new();

            if (rows)
                evgpu_copy_2d(chain, dst, rows->dst_pitch, src, rows->src_pitch, &rows->first,
                              count);
            else
                evgpu_copy_list(chain, dst, src, list, count);
            run(step_copy(chain, result, dst));
            cr_assert(!memcmp(evgpu_buf_data(result), after, size), "%zu spans from %d to %d",
                      count, source, target);
            drop(dst);
        }
        drop(src);
    }
}

static void check_list(size_t size, size_t count, uint64_t seed)
{
    struct evgpu_span *list = memory_new((count + 1) * sizeof *list);

    for (size_t i = 0; i < count; i++) {
        size_t room = size / count, length = random_next(&seed) % (room + 1);
        size_t place = random_next(&seed) % (i + 1);

        list[i] = list[place];
        list[place] = (struct evgpu_span){i * room, random_next(&seed) % (size - length), length};
    }
    check_everywhere(size, list, count, NULL);
}

static void check_rows(size_t size, struct rows rows, size_t count)
{
    struct evgpu_span *list = memory_new((count + 1) * sizeof *list);

    for (size_t i = 0; i < count; i++)
        list[i] = (struct evgpu_span){rows.first.dst_offset + i * rows.dst_pitch,
                                      rows.first.src_offset + i * rows.src_pitch, rows.first.size};
    check_everywhere(size, list, count, &rows);
}

TEST(spans, short_lists_in_any_order)
{
    for (size_t count = 0; count < 4; count++)
        check_list(1000, count, count);
    check_everywhere(100, (struct evgpu_span[]){{15, 25, 5}, {10, 20, 5}, {50, 0, 9}}, 3, NULL);
    check_everywhere(100, (struct evgpu_span[]){{15, 25, 5}, {10, 20, 5}}, 2, NULL);
    check_everywhere(100, (struct evgpu_span[]){{15, 40, 5}, {10, 20, 5}}, 2, NULL);
}

TEST(spans, lists_that_are_rows_or_nearly)
{
    struct evgpu_span list[9];

    for (size_t i = 0; i < COUNT(list); i++)
        list[i] = (struct evgpu_span){10 * i, 11 * i, 7};
    check_everywhere(100, list, COUNT(list), NULL);
    list[8].size = 6;
    check_everywhere(100, list, COUNT(list), NULL);
    for (size_t i = 0; i < COUNT(list); i++)
        list[i] = (struct evgpu_span){10 * i, 90 - 11 * i, 7};
    check_everywhere(100, list, COUNT(list), NULL);
}

TEST(spans, lists_longer_than_a_piece)
{
    check_list(100000, target_is_opencl() ? 150 : 1500, 1);
    check_list(3 * MIB, 2, 2);
}

TEST(spans, rows_of_any_pitch)
{
    check_rows(1000, (struct rows){{3, 5, 7}, 11, 13}, 70);
    check_rows(1000, (struct rows){{3, 5, 7}, 7, 7}, 70);
    check_rows(1000, (struct rows){{3, 5, 7}, 9, 0}, 70);
    check_rows(1000, (struct rows){{3, 5, 7}, 0, 0}, 1);
    check_rows(1000, (struct rows){{3, 5, 0}, 0, 2}, 4);
    check_rows(1000, (struct rows){{0}, 1, 1}, 0);
}

TEST(spans, rows_longer_than_a_piece)
{
    check_rows(3 * MIB, (struct rows){{1, 2, 7680}, 8192, 7700}, 380);
    check_rows(3 * MIB, (struct rows){{1, 2, MIB + 5}, MIB + 99, MIB + 6}, 2);
}

static struct evgpu_chain *list_of(struct evgpu_buf *dst, struct evgpu_buf *src, size_t count,
                                   const struct evgpu_span *spans)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_copy_list(chain, dst, src, spans, count);
    return chain;
}

TEST_BARE(spans, neighbours_take_one_driver_call_and_so_does_a_list_of_rows)
{
    struct evgpu_span list[40];

    skip_unless(target_is_standin(), "needs the stand-in's counts");
    standin()->set("version=12000"); /* which has no call for a whole list */
    fixture_open(NULL, NULL);

    struct evgpu_buf *x = device_buf(SMALL), *in = host_buf(SMALL);

    for (size_t i = 0; i < COUNT(list); i++)
        list[i] = (struct evgpu_span){4 * i, 4 * i + (i < 10 ? 0 : 100), 4};
    run(list_of(x, in, COUNT(list), list));
    cr_assert_eq(standin()->count("cuMemcpyHtoDAsync"), 2);
    for (size_t i = 0; i < COUNT(list); i++)
        list[i] = (struct evgpu_span){8 * i, 9 * i, 4};
    run(list_of(x, in, COUNT(list), list));
    cr_assert(standin()->count("cuMemcpyHtoDAsync") == 2 &&
              standin()->count("cuMemcpy2DAsync") == 1);
}

static struct evgpu_chain *rows_of(struct evgpu_buf *dst, struct evgpu_buf *src, struct rows rows,
                                   size_t count)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_copy_2d(chain, dst, rows.dst_pitch, src, rows.src_pitch, &rows.first, count);
    return chain;
}

#define SPANS(...) COUNT(((struct evgpu_span[]){__VA_ARGS__})), ((struct evgpu_span[]){__VA_ARGS__})

TEST(spans, within_one_buffer_may_interleave_but_not_overlap)
{
    struct evgpu_buf *x = device_buf(16), *in = host_buf(16);

    memcpy(evgpu_buf_data(in), "ab..cd..ef..gh..", 16);
    run(step_copy(chain_new(), x, in));
    run(rows_of(x, x, (struct rows){{2, 0, 2}, 4, 4}, 4));
    cr_assert_arr_eq(fetch(x), "ababcdcdefefghgh", 16);
    refused(rows_of(x, x, (struct rows){{3, 0, 2}, 4, 4}, 3), EVGPU_EINVAL, "overlaps the source");
    refused(list_of(x, x, SPANS({0, 8, 2}, {4, 1, 2})), EVGPU_EINVAL, "overlaps the source");
}

TEST(spans, past_a_buffer_or_a_limit_are_refused_with_the_cause)
{
    struct evgpu_buf *x = device_buf(100), *y = host_buf(50);

    refused(list_of(x, y, SPANS({0, 0, 1}, {99, 0, 2})), EVGPU_EINVAL, "span 1 is 2 bytes");
    refused(list_of(x, y, SPANS({0, SIZE_MAX, 2})), EVGPU_EINVAL, "source of 50");
    refused(list_of(x, y, SPANS({9, 0, 1}, {0, 0, 10})), EVGPU_EINVAL, "0 and 9 overlap");
    refused(list_of(x, y, 1, NULL), EVGPU_EINVAL, "NULL");
    refused(list_of(NULL, y, 0, NULL), EVGPU_EINVAL, "NULL buffer");
    refused(list_of(x, y, SIZE_MAX, &(struct evgpu_span){0}), EVGPU_EINVAL, "16777216");
    refused(rows_of(x, y, (struct rows){{0, 0, 5}, 10, 10}, 6), EVGPU_EINVAL, "row 5");
    refused(rows_of(x, y, (struct rows){{0, 0, 5}, 4, 10}, 2), EVGPU_EINVAL, "pitch is 4");
    refused(rows_of(x, y, (struct rows){{0, 0, 5}, 10, SIZE_MAX / 2 + 1}, 3), EVGPU_EINVAL,
            "overflow");
    refused(rows_of(x, y, (struct rows){{1, 0, 5}, SIZE_MAX, 10}, 2), EVGPU_EINVAL, "overflow");
}

TEST(spans, make_sound_only_what_one_of_them_covers)
{
    struct evgpu_buf *x = device_buf(100), *y = host_buf(100);

    spoil(x);
    run(list_of(x, y, SPANS({0, 0, 50}, {50, 50, 50})));
    gives(evgpu_buf_status(x), EVGPU_EDEPEND);
    run(list_of(x, y, SPANS({7, 7, 0}, {0, 0, 100})));
    gives(evgpu_buf_status(x), 0);
    cr_assert_eq(stats().bytes_uploaded, 200);
}

/* The library works it out with no loop over the rows. */
TEST(spans, rows_within_one_buffer_are_refused_exactly_if_they_overlap)
{
    struct evgpu_buf *x = device_buf(SMALL);
    uint64_t seed = 1;

    for (size_t i = 0; i < rounds(3000, 300000); i++) {
        size_t size = 1 + random_next(&seed) % 3, rows = 1 + random_next(&seed) % 12;
        size_t dst_pitch = size + random_next(&seed) % 30, src_pitch = random_next(&seed) % 30;
        struct evgpu_span first = {random_next(&seed) % 99, random_next(&seed) % 99, size};
        struct evgpu_chain *chain = chain_new();
        bool overlap = false;

        for (size_t pair = 0; pair < rows * rows; pair++) {
            size_t to = first.dst_offset + pair / rows * dst_pitch;
            size_t from = first.src_offset + pair % rows * src_pitch;

            overlap |= to < from + size && from < to + size;
        }
        evgpu_copy_2d(chain, x, dst_pitch, x, src_pitch, &first, rows);
        evgpu_copy(chain, x, NULL);
        fails(evgpu_submit(chain, NULL, NULL), EVGPU_EINVAL, overlap ? "overlaps" : "step 2");
    }
}
