/* Pageable memory and evbuffers, which reach a GPU through a small ring of pinned chunks, and
 * replies that are added to an evbuffer by reference. */
#include <event2/buffer.h>
#include <evgpu/libevent.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

static struct evgpu_buf *pageable(size_t size, uint64_t seed)
{
    void *memory = memory_new(size);

    pattern_write(memory, size, seed);
    return wrap(EVGPU_BUF_HOST, memory, size, NULL);
}

TEST_WITH(pageable, memory_of_any_size_goes_both_ways_outside_the_limits, .host_limit = 256)
{
    const size_t sizes[] = {0, 1, 256 * KIB, MIB - 1, MIB, MIB + 1, 4 * MIB, 21 * MIB + 7};
    uint64_t total = 0;

    host_buf(256);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct evgpu_buf *x = device_buf(sizes[i]), *in = pageable(sizes[i], i);
        struct evgpu_buf *out = wrap(EVGPU_BUF_HOST, memory_new(sizes[i]), sizes[i], NULL);

        run(step_copy(step_copy(chain_new(), x, in), out, x));
        cr_assert(pattern_found(evgpu_buf_data(out), sizes[i], i), "%zu bytes", sizes[i]);
        drop(x);
        total += sizes[i];
    }
    cr_assert(stats().bytes_uploaded == total && stats().bytes_downloaded == total);
    cr_assert_eq(stats().host_peak, 256);
    if (target_is_cuda())
        cr_assert_eq(stats().bytes_staged, 2 * total);
}

TEST(pageable, many_copies_at_once_share_the_staging_memory)
{
    struct evgpu_buf *outs[24];
    const size_t size = 300 * KIB + 1;

    for (size_t i = 0; i < COUNT(outs); i++) {
        struct evgpu_buf *x = device_buf(size);

        outs[i] = wrap(EVGPU_BUF_HOST, memory_new(size), size, NULL);
        submit(step_copy(step_copy(chain_new(), x, pageable(size, i)), outs[i], x));
    }
    drain();
    for (size_t i = 0; i < COUNT(outs); i++)
        cr_assert(pattern_found(evgpu_buf_data(outs[i]), size, i));
}

TEST(pageable, copies_that_wait_take_no_staging_memory_from_those_that_can_run)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *slow = device_buf(SMALL), *x = device_buf(SMALL), *out = pageable(SMALL, 0);

    submit(step_set(chain_new(), slow, 1, gate));
    for (int i = 0; i < 100; i++)
        submit(step_copy(chain_new(), pageable(SMALL, 0), slow));
    reach(gate);
    run(step_copy(step_copy(chain_new(), x, pageable(SMALL, 3)), out, x));
    cr_assert(pattern_found(evgpu_buf_data(out), SMALL, 3));
}

TEST(pageable, a_cancelled_copy_leaves_the_memory_alone_once_it_is_released)
{
    const size_t size = 4 * MIB;
    struct evgpu_buf *x = device_words(size, 1);

    for (int turns = 0; turns < 6; turns++) {
        struct outcome *released = outcome_once();
        uint32_t *memory = memory_new(size);
        struct evgpu_buf *out = wrap(EVGPU_BUF_HOST, memory, size, released);
        struct outcome *done = submit(step_copy(chain_new(), out, x));

        drop(out);
        for (int i = 0; i < turns; i++)
            turn();
        evgpu_cancel(gpu, done->id);
        succeeds(released);
        memory[size / 4 - 1] = 2;
        drain();
        cr_assert_eq(memory[size / 4 - 1], 2);
    }
}

TEST(pinned, wrapped_memory_is_not_staged)
{
    void *memory = target_pinned_new(MIB);
    struct evgpu_buf *x = device_buf(MIB);
    struct evgpu_buf *h = wrap(EVGPU_BUF_HOST | EVGPU_BUF_PINNED, memory, MIB, NULL);

    run(step_copy(step_add(step_copy(chain_new(), x, h), x, x, 4, NULL), h, x));
    holds(h, 4);
    cr_assert_eq(stats().bytes_staged, 0);
    target_pinned_free(memory);
}

static void note_cleanup(const void *data, size_t size, void *outcome)
{
    (void)data, (void)size;
    record(0, outcome);
}

/* In segments of many sizes, which point into bytes. */
static struct evbuffer *in_segments(const char *bytes, size_t size)
{
    struct evbuffer *input = evbuffer_new();
    uint64_t seed = size;

    for (size_t at = 0, piece; at < size; at += piece) {
        piece = 1 + random_next(&seed) % ((size_t)4 << random_next(&seed) % 18);
        piece = piece < size - at ? piece : size - at;
        evbuffer_add_reference(input, bytes + at, piece, note_cleanup, outcome_once());
    }
    return input;
}

static struct evgpu_buf *take(struct evbuffer *input, size_t size)
{
    struct evgpu_buf *buf = NULL;

    gives(evgpu_buf_from_evbuffer(dev, input, size, &buf), 0);
    return keep(buf);
}

TEST(from_evbuffer, moves_that_many_bytes_and_leaves_the_rest)
{
    const size_t sizes[] = {0, 1, 5000, 6 * MIB + 1};

    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        char *bytes = memory_new(size + 100), rest[100];

        pattern_write(bytes, size + 100, i);
        struct evbuffer *input = in_segments(bytes, size + 100);
        struct evgpu_buf *buf = take(input, size), *x = device_buf(size);
        cr_assert_eq(evgpu_buf_size(buf), size);
        cr_assert_null(evgpu_buf_data(buf));
        cr_assert_eq(evbuffer_get_length(input), 100);
        evbuffer_remove(input, rest, 100);
        cr_assert_arr_eq(rest, bytes + size, 100);
        evbuffer_free(input);

        submit(step_copy(chain_new(), x, buf));
        drop(buf);
        cr_assert(pattern_found(fetch(x), size, i), "%zu bytes", size);
    }
}

TEST(from_evbuffer, ranges_of_it_are_copied_to_the_device_and_to_the_host)
{
    const size_t size = 300000;
    char *bytes = memory_new(size);
    uint64_t seed = 9;

    pattern_write(bytes, size, 1);
    struct evbuffer *input = in_segments(bytes, size);
    struct evgpu_buf *buf = take(input, size);
    evbuffer_free(input);
    for (int i = 0; i < 30; i++) {
        size_t offset = random_next(&seed) % size, length = random_next(&seed) % (size - offset);
        struct evgpu_buf *dst = i % 3 == 0   ? device_buf(length + 3)
                                : i % 3 == 1 ? host_buf(length + 3)
                                             : pageable(length + 3, 0);
        struct evgpu_chain *chain = chain_new();

        evgpu_copy_range(chain, dst, 3, buf, offset, length);
        submit(chain);
        cr_assert_arr_eq((char *)fetch(dst) + 3, bytes + offset, length);
    }
}

TEST(from_evbuffer, whole_segments_are_not_copied_and_go_when_the_device_is_done)
{
    struct gate *gate = gate_new();
    struct outcome *cleaned = outcome_once();
    struct evbuffer *input = evbuffer_new();
    void *bytes = memory_new(SMALL);
    struct evgpu_buf *x = device_buf(SMALL);

    pattern_write(bytes, SMALL, 2);
    evbuffer_add_reference(input, bytes, SMALL, note_cleanup, cleaned);
    evbuffer_add(input, "rest", 4);
    struct evgpu_buf *buf = take(input, SMALL);
    evbuffer_free(input);
    submit(step_copy(step_gate(chain_new(), gate), x, buf));
    drop(buf);
    still_waits(cleaned);
    gate_open(gate);
    succeeds(cleaned);
    cr_assert(pattern_found(fetch(x), SMALL, 2));
}

TEST(from_evbuffer, serves_as_the_source_of_copies_only)
{
    struct evbuffer *input = in_segments(memory_new(SMALL), SMALL);
    struct evgpu_chain *fill = chain_new(), *call = chain_new();
    struct evgpu_buf *none;
    unsigned calls = 0;

    fails(evgpu_buf_from_evbuffer(dev, input, SMALL + 1, &none), EVGPU_EINVAL, "1024");
    fails(evgpu_buf_from_evbuffer(dev, NULL, 0, &none), EVGPU_EINVAL, "NULL");
    fails(evgpu_buf_from_evbuffer(dev, input, 1, NULL), EVGPU_EINVAL, "NULL");
    cr_assert_eq(evgpu_buf_from_evbuffer(NULL, input, 1, &none), EVGPU_EINVAL);
    evbuffer_freeze(input, 1);
    fails(evgpu_buf_from_evbuffer(dev, input, SMALL, &none), EVGPU_EINVAL, "frozen");
    fails(evgpu_buf_from_evbuffer(dev, input, 1, &none), EVGPU_EINVAL, "frozen");
    evbuffer_unfreeze(input, 1);
    cr_assert_eq(evbuffer_get_length(input), SMALL);

    struct evgpu_buf *buf = take(input, SMALL);
    refused(step_copy(chain_new(), buf, host_buf(SMALL)), EVGPU_EINVAL, "read-only|evbuffer");
    evgpu_fill(fill, buf, 0, 1, 0);
    refused(fill, EVGPU_EINVAL, "read-only|evbuffer");
    evgpu_call(call, &EVGPU_IN(buf), 1, count_step, &calls);
    refused(call, EVGPU_EINVAL, "copies|copy|evbuffer");
    fails(evgpu_evbuffer_add(input, buf, 0, 1), EVGPU_EINVAL, "copies|copy|evbuffer|host");
    evbuffer_free(input);
}

TEST(from_evbuffer, takes_a_file_that_libevent_has_mapped)
{
    struct evbuffer *input = evbuffer_new();
    int file = memfd_create("body", MFD_CLOEXEC);
    char bytes[SMALL];

    pattern_write(bytes, SMALL, 4);
    cr_assert_eq(write(file, bytes, SMALL), SMALL);
    cr_assert_eq(evbuffer_add_file(input, file, 0, SMALL), 0);
    struct evgpu_buf *buf = take(input, SMALL);
    evbuffer_free(input);
    cr_assert(pattern_found(fetch(buf), SMALL, 4));
}

TEST(evbuffer_add, appends_a_range_by_reference_and_holds_the_buffer_until_drained)
{
    struct evbuffer *output = evbuffer_new();
    struct evgpu_buf *h = host_buf(SMALL);
    const unsigned char *bytes = evgpu_buf_data(h);

    gives(evgpu_evbuffer_add(output, h, 10, 100), 0);
    gives(evgpu_evbuffer_add(output, h, SMALL, 0), 0);
    gives(evgpu_evbuffer_add(output, h, 0, EVGPU_TO_END), 0);
    drop(h);
    cr_assert_eq(evbuffer_get_length(output), 100 + SMALL);
    cr_assert_eq(evbuffer_pullup(output, 100), bytes + 10);
    evbuffer_drain(output, 99 + SMALL);
    cr_assert_eq(stats().host_used, SMALL);
    evbuffer_drain(output, 1);
    cr_assert_eq(stats().host_used, 0);
    evbuffer_free(output);
}

TEST(evbuffer_add, meanwhile_a_chain_may_read_the_buffer_but_not_write_it)
{
    struct evbuffer *output = evbuffer_new();
    struct evgpu_buf *h = host_words(SMALL, 1), *x = device_buf(SMALL);
    struct evgpu_chain *built_earlier = step_copy(chain_new(), h, x), *discard = chain_new();

    gives(evgpu_evbuffer_add(output, h, 0, 1), 0);
    gives(evgpu_buf_status(h), EVGPU_EBUSY);
    gives(evgpu_buf_mark_valid(h), EVGPU_EBUSY);
    run(step_add(step_copy(chain_new(), x, h), x, x, 1, NULL));
    refused(built_earlier, EVGPU_EBUSY, "evbuffer");
    evgpu_discard(discard, h);
    refused(step_host_write(discard, h, 3, NULL), EVGPU_EBUSY, "evbuffer");
    evbuffer_free(output);
    gives(evgpu_buf_status(h), 0);
    run(step_copy(chain_new(), h, x));
    holds(h, 2);
}

static void reply(struct outcome *outcome)
{
    struct evbuffer *output = evbuffer_new();

    gives(evgpu_evbuffer_add(output, outcome->arg, 0, SMALL), 0);
    cr_assert_eq(*(const uint32_t *)evbuffer_pullup(output, -1), 5);
    evbuffer_free(output);
}

TEST(evbuffer_add, is_refused_until_the_write_has_ended_and_works_in_its_done)
{
    struct gate *gate = gate_new(), *reader = gate_new();
    struct evbuffer *output = evbuffer_new();
    struct evgpu_buf *h = host_buf(SMALL), *x = device_buf(SMALL);
    struct outcome *done = submit(step_copy(step_set(chain_on(0), x, 5, gate), h, x));

    submit(step_copy(step_gate(chain_on(1), reader), device_buf(SMALL), h));
    fails(evgpu_evbuffer_add(output, h, 0, SMALL), EVGPU_EBUSY, "writ");
    done->then = reply;
    done->arg = h;
    gate_open(gate);
    succeeds(done);
    cr_assert_eq(evbuffer_get_length(output), 0);
    evbuffer_free(output);
}

TEST(evbuffer_add, refuses_spoiled_buffers_device_buffers_and_bad_ranges)
{
    struct evbuffer *output = evbuffer_new();
    struct evgpu_buf *h = host_buf(SMALL);

    fails(evgpu_evbuffer_add(output, device_buf(SMALL), 0, 1), EVGPU_EINVAL, "host|device");
    fails(evgpu_evbuffer_add(output, h, 1, SMALL), EVGPU_EINVAL, "1024");
    fails(evgpu_evbuffer_add(output, h, SIZE_MAX, 2), EVGPU_EINVAL, "1024");
    fails(evgpu_evbuffer_add(NULL, h, 0, 1), EVGPU_EINVAL, "NULL");
    cr_assert_eq(evgpu_evbuffer_add(output, NULL, 0, 1), EVGPU_EINVAL);
    evbuffer_freeze(output, 0);
    cr_assert_lt(evgpu_evbuffer_add(output, h, 0, 1), 0);
    gives(evgpu_buf_status(h), 0);
    evbuffer_unfreeze(output, 0);
    spoil(h);
    fails(evgpu_evbuffer_add(output, h, 0, 1), EVGPU_EDEPEND, "spoiled");
    cr_assert_eq(evbuffer_get_length(output), 0);
    evbuffer_free(output);
}

TEST(evbuffer_add, the_bytes_stay_valid_after_the_handle_has_gone)
{
    struct evbuffer *output = evbuffer_new();
    struct evgpu_buf *h = host_buf(SMALL);

    pattern_write(evgpu_buf_data(h), SMALL, 6);
    gives(evgpu_evbuffer_add(output, h, 0, SMALL), 0);
    drop(h);
    free_handle();
    cr_assert(pattern_found(evbuffer_pullup(output, -1), SMALL, 6));
    evbuffer_free(output);
}
