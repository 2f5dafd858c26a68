/* Memory as the driver sees it: running out, growing and shrinking, and staging. */
#include <event2/buffer.h>
#include <evgpu/libevent.h>

#include "raw.h"

static struct evgpu_chain *touch(struct evgpu_buf *device, struct evgpu_buf *host)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_copy_range(chain, device, 0, host, 0, KIB);
    return chain;
}

static void is_still_usable(void)
{
    gives(evgpu_device_status(dev), 0);
    holds(device_words(KIB, 4), 4);
}

STANDIN_TEST(memory, a_device_that_others_have_filled_fails_only_the_chain_that_needs_more)
{
    struct evgpu_buf *big, *host = host_buf(KIB);
    struct outcome *done;

    driver_set("memory=40M");
    done = submit(touch(big = device_buf(64 * MIB), host));
    ends_with(done, EVGPU_ENOMEM);
    mentions(done->sentence, "memory");
    is_still_usable();

    drop(big);
    driver_set("memory=4G");
    run(touch(device_buf(64 * MIB), host));
}

STANDIN_TEST(memory, host_memory_that_cannot_be_pinned_fails_only_its_chain)
{
    struct evgpu_buf *big, *device = device_buf(KIB);

    driver_set("pin_limit=20M");
    ends_with(submit(touch(device, big = host_buf(32 * MIB))), EVGPU_ENOMEM);
    is_still_usable();
    cr_assert_eq(driver_count("pageable_copies"), 0);

    drop(big);
    driver_set("pin_limit=0");
    run(touch(device, host_buf(32 * MIB)));
}

TEST_BARE(memory, a_reserve_that_the_driver_refuses_fails_the_open)
{
    static const char *const shortages[] = {"memory=4G,pin_limit=1M", "memory=1G,pin_limit=0"};
    struct evgpu_device *opened;

    gives(evgpu_new(NULL, &gpu), 0);
    for (size_t i = 0; i < COUNT(shortages); i++) {
        driver_set(shortages[i]);
        fails(evgpu_device_open(
                  gpu, "cuda",
                  DEVICE_OPTS(.device_reserve = 1500 * MIB, .device_limit = 2000 * MIB), &opened),
              EVGPU_ENOMEM, "memory");
        cr_assert_eq(driver_count("live"), 0);
    }
    dev = open_device(NULL, NULL);
    is_still_usable();
}

TEST_WITH(memory, no_reserve_takes_nothing_from_the_driver, .device_reserve = EVGPU_NO_RESERVE,
          .host_reserve = EVGPU_NO_RESERVE)
{
    cr_assert_eq(driver_count("device_bytes") + driver_count("pinned_bytes"), 0);
    is_still_usable();
}

STANDIN_TEST(memory, a_pool_that_is_growing_holds_up_only_the_chains_that_need_it)
{
    struct outcome *growing;

    driver_set("hold=cuMemAlloc");
    growing = submit(touch(device_buf(64 * MIB), host_buf(KIB)));
    RUN_UNTIL(driver_count("held") == 1);
    is_still_usable();
    still_waits(growing);
    driver_set("hold=none");
    succeeds(growing);
}

STANDIN_TEST(memory, idle_slabs_go_back_to_the_driver_with_no_dispatch)
{
    uint64_t device_bytes = driver_count("device_bytes"), pinned = driver_count("pinned_bytes");
    struct evgpu_buf *device = device_buf(64 * MIB), *host = host_buf(32 * MIB);

    run(touch(device, host));
    drain();
    cr_assert_geq(driver_count("device_bytes"), 64 * MIB);
    cr_assert_geq(driver_count("pinned_bytes"), 32 * MIB);
    drop(device);
    drop(host);
    WAIT_UNTIL(driver_count("device_bytes") <= device_bytes &&
               driver_count("pinned_bytes") <= pinned);
}

STANDIN_TEST(memory, a_launch_that_the_driver_refuses_spoils_its_output_and_no_more)
{
    struct evgpu_buf *x = device_buf(KIB), *y = device_buf(KIB);
    struct outcome *writer, *reader;

    module();
    driver_set("hold=cuLaunchKernel,fail_on=cuLaunchKernel,fail_at=1,fail_with=701");
    writer = submit(step_set(chain_on(0), x, 1, NULL));
    reader = submit(step_add(chain_on(1), y, x, 1, NULL));
    driver_set("hold=none");
    ends_with(writer, EVGPU_EDRIVER);
    mentions(writer->sentence, "701|resources");
    ends_with(reader, EVGPU_EDEPEND);
    is_still_usable();
}

static struct evgpu_chain *fill_start(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_fill(chain, buf, 0, KIB, 1);
    return chain;
}

STANDIN_TEST(memory, the_next_chain_asks_again_for_a_slab_that_was_refused)
{
    driver_set("memory=40M");
    struct evgpu_buf *big = device_buf(64 * MIB);

    ends_with(submit(fill_start(big)), EVGPU_ENOMEM);
    driver_set("memory=4G");
    run(fill_start(big));
}

static void use_once(size_t size)
{
    struct evgpu_buf *buf = device_buf(size);

    run(fill_start(buf));
    drop(buf);
}

STANDIN_TEST(memory, idle_slabs_go_back_when_the_driver_has_no_room_for_a_new_one)
{
    driver_set("memory=4G");
    use_once(400 * MIB); /* after such a peak the pool would keep the next two side by side */
    use_once(100 * MIB);
    driver_set("memory=150M");
    use_once(64 * MIB);
}

static void pageable_round_trip(size_t size)
{
    char *in = memory_new(size), *out = memory_new(size);
    struct evgpu_buf *x = device_buf(size);
    struct evgpu_chain *chain = step_copy(chain_new(), x, wrap(EVGPU_BUF_HOST, in, size, NULL));

    pattern_write(in, size, size);
    run(step_copy(chain, wrap(EVGPU_BUF_HOST, out, size, NULL), x));
    cr_assert(pattern_found(out, size, size));
    drop(x);
}

/* A worker that waits long for a core gets a spare chunk in its place: at most 8 for one copy, and
 * 128 in all. */
TEST_WITH(staging, pins_a_bounded_amount_whatever_the_size, .host_reserve = EVGPU_NO_RESERVE)
{
    driver_set("order=late");
    pageable_round_trip(1);
    pageable_round_trip(rounds(72, 1000) * MIB + 3);
    cr_assert_leq(driver_count("pinned_peak"), (50 + 2 * 8) * MIB);
    cr_assert_eq(driver_count("pageable_copies"), 0);
}

TEST_WITH(staging, and_whatever_the_number_of_copies, .host_reserve = EVGPU_NO_RESERVE)
{
    struct evgpu_buf *source = wrap(EVGPU_BUF_HOST, memory_new(MIB), MIB, NULL);

    driver_set("pause=upload");
    for (int i = 0; i < 192; i++)
        submit(step_copy(chain_new(), device_buf(MIB), source));
    RUN_UNTIL(driver_count("cuMemcpyHtoDAsync") > 0);
    settle();
    driver_set("pause=none");
    drain();
    cr_assert_eq(stats().chains_succeeded, 192);
    cr_assert_leq(driver_count("pinned_peak"), (50 + 128) * MIB);
}

STANDIN_TEST(staging, fills_the_next_chunk_while_one_is_on_its_way)
{
    const size_t size = 16 * MIB;
    struct evgpu_buf *source = wrap(EVGPU_BUF_HOST, memory_new(size), size, NULL);
    struct outcome *done;

    driver_set("pause=upload");
    done = submit(step_copy(chain_new(), device_buf(size), source));
    RUN_UNTIL(driver_count("cuMemcpyHtoDAsync") >= 2);
    driver_set("pause=none");
    succeeds(done);
}

STANDIN_TEST(staging, gathers_an_evbuffers_small_segments_into_few_copies)
{
    enum { SEGMENT = 1000, SEGMENTS = 2000, SIZE = SEGMENT * SEGMENTS };
    struct evbuffer *input = evbuffer_new();
    struct evgpu_buf *source, *x = device_buf(SIZE);
    char *bytes = memory_new(SIZE);

    pattern_write(bytes, SIZE, 3);
    for (size_t i = 0; i < SEGMENTS; i++)
        evbuffer_add_reference(input, bytes + i * SEGMENT, SEGMENT, NULL, NULL);
    gives(evgpu_buf_from_evbuffer(dev, input, SIZE, &source), 0);
    evbuffer_free(input);
    run(step_copy(chain_new(), x, keep(source)));
    cr_assert(pattern_found(fetch(x), SIZE, 3));
    cr_assert_lt(driver_count("cuMemcpyHtoDAsync"), SEGMENTS / 10);
    cr_assert_eq(driver_count("pageable_copies"), 0);
}

TEST_WITH(staging, that_cannot_pin_its_chunks_fails_the_chain_and_recovers,
          .host_reserve = EVGPU_NO_RESERVE)
{
    struct evgpu_buf *source = wrap(EVGPU_BUF_HOST, memory_new(KIB), KIB, NULL);

    driver_set("pin_limit=1");
    ends_with(submit(step_copy(chain_new(), device_buf(KIB), source)), EVGPU_ENOMEM);
    driver_set("pin_limit=0");
    pageable_round_trip(KIB);
}

TEST(staging, is_not_used_for_wrapped_pinned_memory)
{
    uint32_t *pinned = target_pinned_new(KIB);
    struct evgpu_buf *host = wrap(EVGPU_BUF_HOST | EVGPU_BUF_PINNED, pinned, KIB, NULL);

    run(step_copy(chain_new(), host, device_words(KIB, 5)));
    holds(host, 5);
    cr_assert_eq(stats().bytes_staged, 0);
    drain();
    drop(host);
    target_pinned_free(pinned);
}

/* With uploads paused; returns once as many chunks are queued. */
static struct outcome *stage(struct evgpu_buf *target, uint64_t chunks)
{
    size_t size = evgpu_buf_size(target);
    void *bytes = memory_new(size);

    pattern_write(bytes, size, 5);
    driver_set("pause=upload");
    struct outcome *done =
        submit(step_copy(chain_new(), target, wrap(EVGPU_BUF_HOST, bytes, size, NULL)));
    RUN_UNTIL(driver_count("cuMemcpyHtoDAsync") >= chunks);
    return done;
}

STANDIN_TEST(staging, does_not_refill_a_chunk_that_is_still_to_be_sent)
{
    const size_t size = 24 * MIB; /* more than the chunks hold */
    struct evgpu_buf *x = device_buf(size);
    struct outcome *done = stage(x, 8);
    uint64_t queries = driver_count("cuEventQuery");

    RUN_UNTIL(driver_count("cuEventQuery") > queries);
    driver_set("pause=none");
    succeeds(done);
    cr_assert(pattern_found(fetch(x), size, 5));
}

STANDIN_TEST(staging, ends_only_when_its_last_chunk_has_arrived)
{
    struct outcome *done = stage(device_buf(KIB), 1);

    RUN_UNTIL(done->calls || driver_count("cuEventQuery") > 0);
    still_waits(done);
    driver_set("pause=none");
    succeeds(done);
}
