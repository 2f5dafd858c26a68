/* Copies and fills: every pair of kinds of memory, whole buffers and ranges. */
#include <string.h>

#include "common.h"

enum kind { POOL_DEVICE, POOL_HOST, PAGEABLE, PINNED, OWN_DEVICE, KINDS };

static void free_pinned(int status, void *memory)
{
    (void)status;
    target_pinned_free(memory);
}

static void free_device(int status, void *memory)
{
    (void)status;
    target_device_free(memory);
}

static struct evgpu_buf *buf_of(enum kind kind, size_t size)
{
    struct evgpu_buf *buf = NULL;
    void *memory;

    if (kind == POOL_HOST)
        return host_buf(size);
    if (kind == PAGEABLE)
        return wrap(EVGPU_BUF_HOST, (char *)memory_new(size + 1) + 1, size, NULL);
    if (kind == POOL_DEVICE || (kind == OWN_DEVICE && target_is_opencl()))
        return device_buf(size);
    if (kind == PINNED) {
        memory = target_pinned_new(size);
        gives(evgpu_buf_wrap(dev, EVGPU_BUF_HOST | EVGPU_BUF_PINNED, memory, size, free_pinned,
                             memory, &buf),
              0);
    } else {
        memory = target_device_new(size);
        gives(evgpu_buf_wrap(dev, EVGPU_BUF_DEVICE, memory, size, free_device, memory, &buf), 0);
    }
    return keep(buf);
}

static struct evgpu_buf *patterned(enum kind kind, size_t size, uint64_t seed)
{
    struct evgpu_buf *buf = buf_of(kind, size), *source = host_buf(size);

    pattern_write(evgpu_buf_data(source), size, seed);
    run(step_copy(chain_new(), buf, source));
    drop(source);
    return buf;
}

TEST(copy, upload_launch_download_gives_the_result)
{
    enum { WORDS = 100000 };
    struct evgpu_buf *in = host_buf(WORDS * 4), *out = host_buf(WORDS * 4);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, WORDS * 4);
    uint32_t *in_words = evgpu_buf_data(in), *out_words = evgpu_buf_data(out);

    for (uint32_t i = 0; i < WORDS; i++)
        in_words[i] = i * i;
    step_copy(chain, x, in);
    step_add(chain, x, x, 9, NULL);
    run(step_copy(chain, out, x));
    for (uint32_t i = 0; i < WORDS; i++)
        cr_assert_eq(out_words[i], i * i + 9);
}

TEST(copy, moves_a_whole_buffer_between_any_two_kinds)
{
    const size_t sizes[] = {1, 4099, 200003};

    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (enum kind from = 0; from < KINDS; from++) {
            struct evgpu_buf *src = patterned(from, sizes[i], from);

            for (enum kind to = 0; to < KINDS; to++) {
                struct evgpu_buf *dst = buf_of(to, sizes[i]);

                submit(step_copy(chain_new(), dst, src));
                cr_assert(pattern_found(fetch(dst), sizes[i], from), "%zu bytes from kind %d to %d",
                          sizes[i], from, to);
            }
        }
    }
}

TEST(copy, a_range_changes_its_bytes_and_no_others)
{
    unsigned char source[SMALL], expected[SMALL];

    pattern_write(source, SMALL, 1);
    pattern_write(expected, SMALL, 2);
    memcpy(expected + 3, source + 517, 301);
    for (enum kind from = 0; from < KINDS; from++) {
        struct evgpu_buf *src = patterned(from, SMALL, 1);

        for (enum kind to = 0; to < KINDS; to++) {
            struct evgpu_buf *dst = patterned(to, SMALL, 2);
            struct evgpu_chain *chain = chain_new();

            evgpu_copy_range(chain, dst, 3, src, 517, 301);
            submit(chain);
            cr_assert_arr_eq(fetch(dst), expected, SMALL, "from kind %d to %d", from, to);
        }
    }
}

TEST(copy, ranges_of_one_buffer_may_touch)
{
    unsigned char expected[SMALL];

    pattern_write(expected, SMALL, 1);
    memcpy(expected + 500, expected, 500);
    memcpy(expected + 1, expected + 11, 10);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct evgpu_buf *buf = patterned(kind, SMALL, 1);
        struct evgpu_chain *chain = chain_new();

        evgpu_copy_range(chain, buf, 500, buf, 0, 500);
        evgpu_copy_range(chain, buf, 1, buf, 11, 10);
        run(chain);
        cr_assert_arr_eq(fetch(buf), expected, SMALL, "kind %d", kind);
    }
}

TEST(copy, of_no_bytes_succeeds_anywhere_up_to_the_end)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct evgpu_buf *buf = patterned(kind, SMALL, 1), *other = device_buf(0);
        struct evgpu_chain *chain = chain_new();

        evgpu_copy_range(chain, buf, SMALL, other, 0, 0);
        evgpu_copy_range(chain, other, 0, buf, 7, 0);
        evgpu_copy_range(chain, buf, 7, buf, 7, 0);
        evgpu_fill(chain, buf, SMALL, 0, 0xff);
        evgpu_copy(chain, other, host_buf(0));
        run(chain);
        cr_assert(pattern_found(fetch(buf), SMALL, 1));
    }
}

TEST(copy, bigger_than_a_slab_arrives_whole)
{
    size_t size = 33 * MIB + 5;
    struct evgpu_buf *x = patterned(POOL_DEVICE, size, 3);

    cr_assert(pattern_found(fetch(x), size, 3));
}

TEST(fill, sets_its_range_and_no_more_in_any_kind_of_buffer)
{
    const size_t size = 300001;
    unsigned char *expected = memory_new(size);

    pattern_write(expected, size, 1);
    memset(expected + 1, 0xa5, 2);
    memset(expected + 7, 0, size - 10);
    expected[size - 1] = 0xff;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct evgpu_buf *buf = patterned(kind, size, 1);
        struct evgpu_chain *chain = chain_new();

        evgpu_fill(chain, buf, 1, 2, 0xa5);
        evgpu_fill(chain, buf, 7, size - 10, 0);
        evgpu_fill(chain, buf, size - 1, 1, 0xff);
        submit(chain);
        cr_assert_arr_eq(fetch(buf), expected, size, "kind %d", kind);
    }
}

TEST(copy, every_kind_waits_for_its_source_and_holds_up_its_reader)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *last = device_buf(SMALL), *route[2 * KINDS * KINDS];

    /* Every pair of kinds, made first because a driver's allocations wait for a shut gate. */
    for (size_t i = 0; i < COUNT(route); i++)
        route[i] = buf_of(i % 2 ? i / 2 % KINDS : i / 2 / KINDS, SMALL);
    submit(step_set(chain_new(), last, 77, gate));
    for (size_t i = 0; i < COUNT(route); last = route[i++])
        submit(step_copy(chain_new(), route[i], last));
    reach(gate);
    settle();
    gate_open(gate);
    drain();
    holds(last, 77);
}
