/* The pools: limits, growth, giving back, fragmentation and poisoning. These tests are linked
 * twice, with jemalloc and without. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

#ifdef UNDER_ASAN
#include <sanitizer/asan_interface.h>
#endif

#define NO_RESERVES .device_reserve = EVGPU_NO_RESERVE, .host_reserve = EVGPU_NO_RESERVE

static const unsigned both_pools[] = {EVGPU_BUF_DEVICE, EVGPU_BUF_HOST};

struct pool {
    uint64_t used, peak, pooled, limit;
};

static struct pool pool(unsigned kind)
{
    struct evgpu_device_stats s = stats();

    if (kind == EVGPU_BUF_DEVICE)
        return (struct pool){s.device_used, s.device_peak, s.device_pooled, s.device_limit};
    return (struct pool){s.host_used, s.host_peak, s.host_pooled, s.host_limit};
}

static size_t slab_size(unsigned kind)
{
    return kind == EVGPU_BUF_DEVICE ? 32 * MIB : 16 * MIB;
}

static struct evgpu_buf *buf_in(unsigned kind, size_t size)
{
    return kind == EVGPU_BUF_DEVICE ? device_buf(size) : host_buf(size);
}

/* Waits until the buffer's memory is really there. */
static void touch(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_fill(chain, buf, evgpu_buf_size(buf) - 1, 1, 0);
    run(chain);
}

TEST(pool, the_description_says_what_carves_host_memory)
{
    mentions(evgpu_device_describe(dev),
             dlsym(RTLD_DEFAULT, "mallocx") ? "host pool: jemalloc" : "host pool: range allocator");
}

TEST(pool, buffers_have_their_size_are_aligned_and_count_rounded_up)
{
    const size_t sizes[] = {0, 1, 255, 256, 257, 768, 4097, 14336, 100000, MIB + 1};
    uint64_t total = 0;

    for (size_t i = 0; i < 3 * COUNT(sizes); i++) {
        size_t size = sizes[i / 3];
        struct evgpu_buf *h = host_buf(size), *x = device_buf(size);

        cr_assert(evgpu_buf_size(h) == size && evgpu_buf_size(x) == size);
        cr_assert_null(evgpu_buf_data(x));
        cr_assert(evgpu_buf_data(h) || size == 0);
        cr_assert_eq((uintptr_t)evgpu_buf_data(h) % 256, 0);
        total += (size + 255) / 256 * 256;
        cr_assert(stats().host_used == total && stats().device_used == total);
    }
}

static void *look_at_buffer(void *buf)
{
    return evgpu_buf_size(buf) == SMALL ? evgpu_buf_data(buf) : NULL;
}

TEST(pool, any_thread_may_ask_for_a_buffer_s_size_and_bytes)
{
    struct evgpu_buf *h = host_buf(SMALL), *x = device_words(SMALL, 1);
    pthread_t thread;
    void *seen;

    cr_assert_eq(pthread_create(&thread, NULL, look_at_buffer, h), 0);
    struct evgpu_chain *chain = chain_new();
    evgpu_discard(chain, h);
    run(step_copy(chain, h, x));
    cr_assert_eq(pthread_join(thread, &seen), 0);
    cr_assert_eq(seen, evgpu_buf_data(h));
}

TEST_WITH(pool, the_limit_is_exact_and_running_out_is_only_a_status, .device_limit = 4 * KIB,
          .host_limit = 4 * KIB)
{
    for (size_t i = 0; i < COUNT(both_pools); i++) {
        unsigned kind = both_pools[i];
        struct evgpu_buf *most = buf_in(kind, 4 * KIB - 511), *last = buf_in(kind, 1), *none;

        fails(evgpu_buf_new(dev, kind, 1, &none), EVGPU_EAGAIN, "4096");
        fails(evgpu_buf_new(dev, kind, 4 * KIB, &none), EVGPU_EAGAIN, "4096");
        fails(evgpu_buf_new(dev, kind, 4 * KIB + 1, &none), EVGPU_ENOMEM, "4096");
        fails(evgpu_buf_new(dev, kind, SIZE_MAX, &none), EVGPU_ENOMEM, "4096");
        buf_in(kind, 0);
        cr_assert(pool(kind).used == 4 * KIB && pool(kind).limit == 4 * KIB);
        drop(most);
        drop(last);
        struct evgpu_buf *all = buf_in(kind, 4 * KIB);
        touch(all);
        drop(all);
        cr_assert(pool(kind).used == 0 && pool(kind).peak == 4 * KIB);
    }
}

TEST_WITH(pool, a_limit_between_two_multiples_of_256_holds_the_lower, .device_limit = 1000)
{
    struct evgpu_buf *none;

    gives(evgpu_buf_new(dev, EVGPU_BUF_DEVICE, 769, &none), EVGPU_ENOMEM);
    device_buf(768);
    gives(evgpu_buf_new(dev, EVGPU_BUF_DEVICE, 1, &none), EVGPU_EAGAIN);
}

TEST_WITH(pool, scratch_that_does_not_fit_refuses_its_chain, .device_limit = SMALL)
{
    struct evgpu_chain *full = chain_new(), *huge = chain_new();

    cr_assert_not_null(evgpu_scratch(full, EVGPU_BUF_DEVICE, SMALL));
    struct evgpu_buf *none = evgpu_scratch(full, EVGPU_BUF_DEVICE, 1);
    cr_assert_null(none);
    evgpu_fill(full, none, 0, 1, 0);
    refused(full, EVGPU_EAGAIN, "1024");
    cr_assert_null(evgpu_scratch(huge, EVGPU_BUF_DEVICE, SMALL + 1));
    refused(huge, EVGPU_ENOMEM, "1024");
    holds(device_words(SMALL, 1), 1);
}

TEST_WITH(pool, fragments_never_refuse_what_the_limit_allows, .device_limit = 8 * MIB,
          .host_limit = 8 * MIB)
{
    for (size_t i = 0; i < COUNT(both_pools); i++) {
        struct evgpu_buf *pieces[128];

        for (size_t j = 0; j < COUNT(pieces); j++)
            pieces[j] = buf_in(both_pools[i], 64 * KIB);
        for (size_t j = 0; j < COUNT(pieces); j += 2)
            drop(pieces[j]);
        touch(buf_in(both_pools[i], 4 * MIB));
    }
}

TEST(pool, the_defaults_reserve_a_slab_and_leave_room_for_others)
{
    cr_assert_eq(stats().device_pooled, 32 * MIB);
    cr_assert_eq(stats().host_pooled, 16 * MIB);
    cr_assert_gt(stats().device_limit, 32 * MIB);
    cr_assert(stats().host_limit > 16 * MIB && stats().host_limit <= 4096 * MIB);
}

TEST_WITH(pool, the_reserve_is_taken_at_open_and_serves_without_growth, .device_reserve = 40 * MIB,
          .host_reserve = 20 * MIB)
{
    uint64_t device_pooled = stats().device_pooled, host_pooled = stats().host_pooled;

    cr_assert(device_pooled >= 40 * MIB && host_pooled >= 20 * MIB);
    for (int i = 0; i < 18; i++) {
        device_buf(2 * MIB);
        host_buf(MIB);
    }
    cr_assert(stats().device_pooled == device_pooled && stats().host_pooled == host_pooled);
}

TEST_WITH(pool, grows_at_once_and_chains_wait_for_the_memory, NO_RESERVES)
{
    module();
    cr_assert(stats().device_pooled == 0 && stats().host_pooled == 0);

    struct evgpu_buf *h = host_words(MIB, 1), *x = device_buf(MIB), *y = device_buf(40 * MIB);
    struct evgpu_chain *chain = step_add(step_copy(chain_new(), x, h), x, x, 1, NULL);
    evgpu_copy_range(chain, y, 39 * MIB, x, 0, MIB);
    evgpu_copy_range(chain, h, 0, y, 39 * MIB, MIB);
    run(chain);
    holds(h, 2);
    cr_assert(stats().device_pooled >= 41 * MIB && stats().host_pooled >= MIB);
}

TEST_WITH(pool, a_buffer_may_go_before_its_memory_has_come, NO_RESERVES)
{
    for (size_t i = 0; i < 8; i++) {
        struct evgpu_buf *buf = buf_in(both_pools[i % 2], (33 + i) * MIB);
        struct evgpu_chain *chain = chain_new();

        evgpu_fill(chain, buf, 0, 1, 0);
        cancel(submit(chain));
        drop(buf);
    }
    drain();
    cr_assert(stats().device_used == 0 && stats().host_used == 0);
}

TEST_WITH(pool, memory_that_the_machine_lacks_fails_the_call_or_the_chain_alone,
          .device_limit = UINT64_MAX / 4, .host_limit = UINT64_MAX / 4)
{
    for (size_t i = 0; i < COUNT(both_pools); i++) {
        struct evgpu_buf *buf;
        int status = evgpu_buf_new(dev, both_pools[i], (size_t)1 << 50, &buf);

        if (status == 0) {
            struct evgpu_chain *chain = chain_new();

            evgpu_fill(chain, keep(buf), 0, 1, 0);
            struct outcome *done = submit(chain);
            ends_with(done, EVGPU_ENOMEM);
            mentions(done->sentence, "memory|bytes|size");
            drop(buf);
        } else {
            fails(status, EVGPU_ENOMEM, "memory|bytes");
        }
        drain();
        cr_assert_eq(pool(both_pools[i]).used, 0);
        touch(buf_in(both_pools[i], 33 * MIB));
    }
    gives(evgpu_device_status(dev), 0);
}

TEST(pool, idle_slabs_go_back_down_to_the_reserve_without_a_dispatch)
{
    struct evgpu_buf *kept = device_words(SMALL, 7), *extra[6];

    for (size_t i = 0; i < COUNT(extra); i++)
        touch(extra[i] = buf_in(both_pools[i % 2], slab_size(both_pools[i % 2]) / 4 * 3));
    cr_assert(stats().device_pooled >= 72 * MIB && stats().host_pooled >= 36 * MIB);
    for (size_t i = 0; i < COUNT(extra); i++)
        drop(extra[i]);
    WAIT_UNTIL(stats().device_pooled <= 32 * MIB && stats().host_pooled <= 16 * MIB);
    cr_assert(stats().device_pooled == 32 * MIB && stats().host_pooled == 16 * MIB);
    holds(kept, 7);
    touch(device_buf(40 * MIB));
    touch(host_buf(20 * MIB));
}

TEST_WITH(pool, a_slab_that_empties_while_it_grows_goes_back_without_a_dispatch, NO_RESERVES)
{
    drop(device_buf(SMALL));
    drop(host_buf(SMALL));
    drop(host_buf(20 * MIB));
    WAIT_UNTIL(stats().device_pooled == 0 && stats().host_pooled == 0);
    holds(device_words(SMALL, 1), 1);
}

/* Sizes from 1 byte to 4 MiB, as many small as big. */
static size_t random_size(uint64_t *seed)
{
    return 1 + random_next(seed) % ((size_t)256 << random_next(seed) % 15);
}

static void churn(unsigned kind, unsigned flags, size_t allocations, uint64_t halves_of_peak)
{
    enum { SLOTS = 256 };
    struct evgpu_buf *live[SLOTS] = {0};
    uint64_t seed = kind, most_pooled = 0;

#if defined(UNDER_ASAN) || defined(UNDER_TSAN)
    allocations = rounds(allocations / 50, allocations);
#endif
    for (size_t i = 0; i < allocations; i++) {
        struct evgpu_buf **slot = &live[random_next(&seed) % SLOTS];

        evgpu_buf_unref(*slot);
        gives(evgpu_buf_new(dev, kind | flags, random_size(&seed), slot), 0);
        if (i % 64 == 0) {
            cr_assert_geq(evgpu_dispatch(gpu), 0);
            if (pool(kind).pooled > most_pooled)
                most_pooled = pool(kind).pooled;
        }
    }
    for (size_t i = 0; i < SLOTS; i++)
        evgpu_buf_unref(live[i]);
    cr_assert_eq(pool(kind).used, 0);
    cr_assert_gt(pool(kind).peak, 2 * slab_size(kind));
    cr_assert_leq(most_pooled, pool(kind).peak / 2 * halves_of_peak + slab_size(kind),
                  "%d MiB of slabs for a peak of %d MiB", (int)(most_pooled / MIB),
                  (int)(pool(kind).peak / MIB));
}

TEST(pool, a_million_device_allocations_stay_within_half_again_the_peak_and_a_slab)
{
    churn(EVGPU_BUF_DEVICE, 0, 1000000, 3);
}

TEST(pool, a_million_host_allocations_stay_within_half_again_the_peak_and_a_slab)
{
    churn(EVGPU_BUF_HOST, EVGPU_BUF_UNCLEARED, 1000000, 3);
}

TEST(pool, host_memory_that_waits_to_be_cleared_is_bounded)
{
    churn(EVGPU_BUF_HOST, 0, 50000, 5);
}

TEST_WITH(pool, live_buffers_never_share_bytes, NO_RESERVES)
{
    enum { SLOTS = 64 };
    struct evgpu_buf *host[SLOTS] = {0}, *device[SLOTS] = {0};
    uint64_t seed = 5;

    for (size_t i = 0; i < rounds(300, 20000); i++) {
        size_t slot = random_next(&seed) % SLOTS, size = random_size(&seed) / 16 + 1;

        if (host[slot]) {
            size_t old_size = evgpu_buf_size(host[slot]);

            cr_assert(pattern_found(evgpu_buf_data(host[slot]), old_size, slot));
            memset(evgpu_buf_data(host[slot]), 0, old_size);
            run(step_copy(chain_new(), host[slot], device[slot]));
            cr_assert(pattern_found(evgpu_buf_data(host[slot]), old_size, slot));
            drop(host[slot]);
            drop(device[slot]);
        }
        pattern_write(evgpu_buf_data(host[slot] = host_buf(size)), size, slot);
        run(step_copy(chain_new(), device[slot] = device_buf(size), host[slot]));
    }
}

TEST(pool, host_buffers_are_pinned_so_their_copies_are_not_staged)
{
    struct evgpu_buf *x = device_buf(20 * MIB), *grown = host_buf(20 * MIB);

    run(step_copy(step_copy(chain_new(), x, grown), grown, x));
    holds(device_words(SMALL, 1), 1);
    cr_assert_eq(stats().bytes_staged, 0);
}

TEST(pool, freed_memory_is_poisoned_for_address_sanitizer)
{
#ifdef UNDER_ASAN
    const size_t sizes[] = {8, 1000, 64 * KIB, 20 * MIB};

    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct evgpu_buf *h = host_buf(sizes[i]);
        char *bytes = evgpu_buf_data(h);

        cr_assert_null(__asan_region_is_poisoned(bytes, sizes[i]));
        drop(h);
        cr_assert(__asan_address_is_poisoned(bytes));
        cr_assert(__asan_address_is_poisoned(bytes + sizes[i] - 1));
    }
#else
    skip_unless(false, "this build has no AddressSanitizer");
#endif
}

TEST_WITH(pool, host_bytes_outlive_the_handle, .host_reserve = MIB)
{
    struct evgpu_buf *reserved = host_words(SMALL, 1), *grown = host_words(17 * MIB, 2);
    struct evgpu_buf *x = device_words(SMALL, 3), *result = host_buf(SMALL);

    run(step_copy(chain_new(), result, x));
    free_handle();
    holds(reserved, 1);
    drop(reserved);
    holds(grown, 2);
    holds(result, 3);
    cr_assert_eq(evgpu_buf_size(x), SMALL);
    gives(evgpu_buf_status(result), 0);
    drop(keep(evgpu_buf_ref(result)));
}

TEST_BARE(pool, many_handles_one_after_another_each_get_a_working_pool)
{
    for (uint32_t i = 0; i < rounds(10, 5000); i++) {
        /* With a host reserve, most of the time goes on pinning the staging memory. */
        fixture_open(NULL, DEVICE_OPTS(.device_reserve = MIB,
                                       .host_reserve = i < 10 ? MIB : EVGPU_NO_RESERVE));
        holds(device_words(SMALL, i), i);
        fixture_close();
    }
}

TEST_WITH(pool, idle_slabs_of_ever_other_sizes_do_not_pile_up, .device_reserve = EVGPU_NO_RESERVE)
{
    for (size_t size = 8 * MIB; size < 100 * MIB; size += size / 3) {
        struct evgpu_buf *buf = device_buf(size);
        struct evgpu_chain *chain = chain_new();

        evgpu_fill(chain, buf, 0, 1, 1); /* a slab that never came would go at once */
        run(chain);
        drop(buf);

        uint64_t most = size / 2 * 3 + 32 * MIB;

        /* Elsewhere the reaper may have met the fill, and then waits until the device is idle. */
        if (target_is_cpu())
            cr_assert_leq(stats().device_pooled, most);
        RUN_UNTIL(stats().device_pooled <= most);
    }
}

TEST_WITH(pool, survivors_of_a_burst_keep_only_small_slabs, NO_RESERVES)
{
    struct evgpu_buf *bufs[128];

    for (size_t i = 0; i < COUNT(both_pools); i++) {
        for (size_t j = 0; j < COUNT(bufs); j++)
            bufs[j] = buf_in(both_pools[i], MIB);
        for (size_t j = 0; j < COUNT(bufs); j++)
            if (j % 32)
                drop(bufs[j]);
    }
    RUN_UNTIL(stats().device_pooled == 16 * MIB && stats().host_pooled == 16 * MIB);
}

/* A jemalloc that is given more than it needs keeps it for good. */
TEST(pool, a_host_buffer_of_any_size_leaves_nothing_behind)
{
    struct evgpu_buf *bufs[40];

    for (size_t size = 200; size < 2 * MIB; size += size / 16) {
        size_t count = size < 64 * KIB ? COUNT(bufs) : 2;

        for (size_t i = 0; i < count; i++)
            cr_assert_eq(evgpu_buf_new(dev, EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, size, &bufs[i]),
                         0);
        for (size_t i = 0; i < count; i++)
            evgpu_buf_unref(bufs[i]);
    }
    pool_buf(EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, 16 * MIB);
    cr_assert_eq(stats().host_pooled, 16 * MIB);
}

TEST_WITH(pool, the_smallest_host_buffers_are_packed_with_no_gaps, .host_limit = 2 * MIB)
{
    enum { BUFS = 2 * MIB / 256 };
    struct evgpu_buf **bufs = memory_new(BUFS * sizeof(struct evgpu_buf *));

    for (size_t i = 0; i < BUFS; i++)
        cr_assert_eq(evgpu_buf_new(dev, EVGPU_BUF_HOST, 256, &bufs[i]), 0);
    cr_assert_eq(stats().host_pooled, 2 * MIB);
    for (size_t i = 0; i < BUFS; i++)
        evgpu_buf_unref(bufs[i]);
}
