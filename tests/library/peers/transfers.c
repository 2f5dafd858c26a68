/* Sends and receives that succeed: of which memory, in which order, and what they hold up. */
#include <event2/buffer.h>
#include <evgpu/libevent.h>
#include <stdlib.h>
#include <string.h>

#include "pair.h"
#include "spy.h"
#include "standin/standin.h"

enum memory { HOST, DEVICE, PAGEABLE, MEMORIES };

static struct evgpu_buf *buf_in(enum memory memory, size_t size, uint64_t seed)
{
    struct evgpu_buf *host =
        memory == HOST ? host_buf(size) : wrap(EVGPU_BUF_HOST, memory_new(size), size, NULL);

    pattern_write(evgpu_buf_data(host), size, seed);
    if (memory != DEVICE)
        return host;

    struct evgpu_buf *device = device_buf(size);

    run(step_copy(chain_new(), device, host));
    return device;
}

static void transfer(uint64_t tag, struct evgpu_buf *dst, struct evgpu_buf *src)
{
    struct outcome *sent = sending(tag, src);

    succeeds(receiving(tag, dst));
    succeeds(sent);
}

PAIR(transfers, take_any_memory_and_any_size)
{
    const size_t sizes[] = {0, 1, 4 * KIB, 64 * KIB, 64 * KIB + 1, MIB, 2 * MIB + 3};
    uint64_t tag = 0;

    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (enum memory from = HOST; from < MEMORIES; from++, tag++) {
            struct evgpu_buf *dst = buf_in((from + i) % MEMORIES, sizes[i], 1000);

            transfer(tag, dst, buf_in(from, sizes[i], tag));
            cr_assert(pattern_found(fetch(dst), sizes[i], tag), "%zu bytes", sizes[i]);
        }
    }
    cr_assert(spy.calls > 0 && spy.calls_on_main_thread == 0, "the loop has entered UCX");
}

PAIR(transfers, either_side_may_come_first)
{
    struct evgpu_buf *first = device_buf(KIB), *second = device_buf(KIB);
    struct outcome *sent = sending(0, device_words(KIB, 1));
    struct outcome *received = receiving(UINT64_MAX, second);

    round_trip();
    still_waits(sent);
    still_waits(received);
    succeeds(receiving(0, first));
    succeeds(sending(UINT64_MAX, device_words(KIB, 2)));
    succeeds(sent);
    succeeds(received);
    holds(first, 1);
    holds(second, 2);
}

/* Cuts size bytes into extents with gaps between them, in a random order. */
static size_t scatter(struct evgpu_extent *extents, size_t size, size_t largest, uint64_t *dice)
{
    size_t count = 0;

    for (size_t offset = 0; size; count++) {
        size_t part = random_next(dice) % (largest + 1), other = random_next(dice) % (count + 1);

        part = part < size ? part : size;
        extents[count] = extents[other];
        extents[other] = (struct evgpu_extent){offset, part};
        offset += part + (part && random_next(dice) % 2);
        size -= part;
    }
    return count;
}

PAIR(transfers, the_two_sides_may_cut_the_bytes_differently)
{
    const struct {
        size_t size, largest[2];
    } cases[] = {{5000, {3, 700}}, {200 * KIB, {40, 9}}, {3 * MIB, {32 * KIB, 2 * MIB}}};
    struct evgpu_extent *from = memory_new(MIB), *to = memory_new(MIB);
    uint64_t dice = 1;

    for (size_t tag = 0; tag < 2 * COUNT(cases); tag++) {
        size_t size = cases[tag / 2].size, room = 2 * size, done = 0;
        size_t sources = scatter(from, size, cases[tag / 2].largest[0], &dice);
        size_t targets = scatter(to, size, cases[tag / 2].largest[1], &dice);
        struct evgpu_buf *src = buf_in(tag % 2, room, 1), *dst = buf_in(tag % 2, room, 2);
        char *source = fetch(src), *expected = fetch(dst), *packed = memory_new(size);
        struct evgpu_chain *send = chain_new(), *receive = chain_new();

        for (size_t i = 0; i < sources; done += from[i++].size)
            memcpy(packed + done, source + from[i].offset, from[i].size);
        for (size_t i = 0; i < targets; packed += to[i++].size)
            memcpy(expected + to[i].offset, packed, to[i].size);
        evgpu_send(send, near, tag, src, from, sources);
        evgpu_receive(receive, far, tag, dst, to, targets);
        memset(from, 0xff, MIB); /* they have been copied */
        memset(to, 0xff, MIB);
        submit(send);
        run(receive);
        cr_assert(memcmp(fetch(dst), expected, room) == 0, "case %zu", tag);
    }
    drain();
}

PAIR(transfers, an_evbuffer_s_bytes_can_be_sent)
{
    struct evbuffer *bytes = evbuffer_new();
    struct evgpu_buf *src, *dst = host_buf(2 * MIB);
    char *memory = memory_new(2 * MIB);

    pattern_write(memory, 2 * MIB, 3);
    for (size_t done = 0; done < 2 * MIB; done += 128 * KIB)
        evbuffer_add_reference(bytes, memory + done, 128 * KIB, NULL, NULL);
    gives(evgpu_buf_from_evbuffer(dev, bytes, 2 * MIB, &src), 0);
    transfer(1, dst, keep(src));
    cr_assert(pattern_found(evgpu_buf_data(dst), 2 * MIB, 3));
    evbuffer_free(bytes);
}

PAIR(transfers, are_ordered_by_their_buffers)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *src = device_buf(KIB), *dst = device_buf(KIB), *sum = device_buf(KIB);

    submit(step_set(chain_new(), src, 5, gate));
    sending(1, src);
    submit(step_set(chain_new(), src, 9, NULL));
    receiving(1, dst);

    struct outcome *added = submit(step_add(chain_new(), sum, dst, 1, NULL));

    reach(gate);
    still_waits(added);
    gate_open(gate);
    drain();
    holds(sum, 6);
    holds(src, 9);
}

PAIR(transfers, use_only_the_parts_that_they_touch)
{
    struct evgpu_buf *pages = device_buf(4 * KIB);
    struct evgpu_chain *receive = chain_new(), *other = chain_new();

    gives(evgpu_buf_partition(pages, KIB), 0);
    evgpu_receive(receive, far, 1, pages, (struct evgpu_extent[]){{3 * KIB, KIB}, {0, KIB}}, 2);

    struct outcome *received = submit(receive);

    evgpu_fill(other, pages, KIB, 2 * KIB, 7);
    run(other);
    gives(evgpu_buf_range_status(pages, 0, 1), EVGPU_EBUSY);
    gives(evgpu_buf_range_status(pages, 3 * KIB, 1), EVGPU_EBUSY);
    succeeds(sending(1, host_words(2 * KIB, 0x07070707)));
    succeeds(received);
    holds(pages, 0x07070707);
}

PAIR(transfers, never_show_another_buffer_s_bytes)
{
    drop(device_words(8 * KIB, 0xdeadbeef));

    struct evgpu_buf *unwritten = device_buf(4 * KIB), *partly = device_buf(4 * KIB);
    struct evgpu_buf *dst = host_words(4 * KIB, 1);
    struct evgpu_chain *receive = chain_new();

    transfer(1, dst, unwritten);
    holds(dst, 0);
    evgpu_receive(receive, far, 2, partly, &(struct evgpu_extent){8, 8}, 1);
    sending(2, host_words(8, 0));
    run(receive);
    holds(partly, 0);
    drain();
}

PAIR(transfers, those_that_wait_hold_up_nothing)
{
    enum { MANY = 2 * WINDOW_SLOTS };
    struct evgpu_buf *big = device_words(MIB, 1), *small = device_words(64, 2), *dst[MANY];

    for (uint64_t i = 0; i < MANY; i++) {
        sending(i, big);
        receiving(MANY + i, dst[i] = device_buf(64));
    }
    holds(device_words(KIB, 3), 3);
    round_trip();
    for (uint64_t i = MANY; i--;)
        sending(MANY + i, small);
    for (uint64_t i = 0; i < MANY; i += 37)
        holds(dst[i], 2);
}

PAIR(transfers, a_small_one_passes_a_big_one)
{
    struct gate *gate = fragment_gate();
    struct evgpu_buf *src = host_buf(16 * MIB), *little = host_buf(64);

    receiving(2, host_buf(64));
    receiving(1, host_buf(16 * MIB));

    struct outcome *big = sending(1, src);

    reach(gate);

    struct outcome *small = sending(2, little);

    gate_open(gate);
    succeeds(big);
    cr_assert(small->calls == 1 && small->turn < big->turn);
    drain();
}

PAIR(transfers, a_buffer_may_be_another_device_s)
{
    struct evgpu_device *first = dev;

    dev = open_device(NULL, NULL);

    struct evgpu_buf *src = device_words(100 * KIB, 4), *dst = device_buf(100 * KIB);

    dev = first;
    transfer(1, dst, src);
    holds(dst, 4);
}

PAIR(transfers, staging_takes_no_more_pinned_memory_than_a_copy)
{
    skip_unless(target_is_standin(), "only the stand-in counts pinned memory");

    struct evgpu_buf *src = buf_in(DEVICE, 20 * MIB, 5), *dst = device_buf(20 * MIB);
    uint64_t pinned = standin()->count("pinned_peak");

    transfer(1, dst, src);
    /* A worker that waits long for a core gets a spare chunk in its place. */
    cr_assert_leq(standin()->count("pinned_peak"), pinned + 16 * MIB);
    cr_assert_eq(standin()->count("pageable_copies"), 0);
    cr_assert(pattern_found(fetch(dst), 20 * MIB, 5));
}

TEST(transfers, device_memory_goes_straight_to_a_ucx_that_takes_it)
{
    skip_unless(target_is_standin() || getenv("PEERS_UCX_HAS_CUDA"),
                "it needs the stand-in, or a GPU and PEERS_UCX_HAS_CUDA=1");
    spy.pretend_cuda = target_is_standin();
    pair_open();

    /* Two whole fragments, and a short one that arrives in UCX's own memory. */
    struct evgpu_buf *src = buf_in(DEVICE, 2 * MIB + 5, 6), *dst = device_buf(2 * MIB + 5);

    transfer(1, dst, src);
    cr_assert_eq(spy.cuda_requests, 3 + 2);
    cr_assert(pattern_found(fetch(dst), 2 * MIB + 5, 6));
}
