/* The pools on a GPU that is busy, nearly full, or open on several handles. */
#include "raw.h"

#define NO_RESERVES .device_reserve = EVGPU_NO_RESERVE, .host_reserve = EVGPU_NO_RESERVE

/* A test on a stand-in with these options, and a device with these. */
#define POOL_TEST(name, driver_options, ...) \
    HARNESS_TEST(pools, name,                \
                 (driver_set(driver_options), fixture_open(NULL, DEVICE_OPTS(__VA_ARGS__))))

static struct evgpu_chain *use(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = chain_new();

    if (evgpu_buf_data(buf))
        evgpu_copy_range(chain, evgpu_scratch(chain, EVGPU_BUF_DEVICE, 1), 0, buf, 0, 1);
    else
        evgpu_fill(chain, buf, 0, 1, 1);
    return chain;
}

static struct evgpu_buf *used(struct evgpu_buf *buf)
{
    run(use(buf));
    return buf;
}

static uint64_t frees(void)
{
    return driver_count("cuMemFree") + driver_count("cuMemHostUnregister");
}

/* Keeps the GPU busy with a download, which stays paused until end_work(). */
static struct outcome *begin_work(void)
{
    struct evgpu_buf *from = used(device_buf(KIB)), *to = used(host_buf(KIB));

    driver_set("pause=download");

    struct outcome *work = submit(step_copy(chain_new(), to, from));

    RUN_UNTIL(driver_count("cuMemcpyDtoHAsync") > 0);
    settle();
    return work;
}

static void end_work(struct outcome *work)
{
    driver_set("pause=none");
    succeeds(work);
}

/* Returns once a slab that empties now has gone back, on a device that nothing holds up. */
static void outlast_the_idle_time(void)
{
    struct evgpu_device *own = dev;

    dev = open_device("cpu", DEVICE_OPTS(NO_RESERVES));
    drop(used(device_buf(KIB)));
    RUN_UNTIL(stats().device_pooled == 0);
    settle();
    dev = own;
}

POOL_TEST(nothing_goes_back_while_the_gpu_works_and_all_does_afterwards, "", 0)
{
    struct outcome *work = begin_work();

    drop(used(device_buf(64 * MIB)));
    drop(used(host_buf(20 * MIB)));
    /* These do not fit in the idle slabs, which a GPU with no work would now be given. */
    drop(used(device_buf(100 * MIB)));
    drop(used(host_buf(30 * MIB)));
    outlast_the_idle_time();
    cr_assert_eq(frees(), 0);
    cr_assert_eq(stats().device_pooled, driver_count("device_bytes"));

    uint64_t allocations = driver_count("cuMemAlloc");

    drop(used(device_buf(64 * MIB)));
    cr_assert_eq(driver_count("cuMemAlloc"), allocations);
    end_work(work);
    WAIT_UNTIL(frees() == 4 && stats().device_pooled == 32 * MIB &&
               stats().host_pooled == 16 * MIB);
}

/* On a new handle, which the caller frees. */
static struct evgpu *leave_an_idle_slab(const char *name, size_t size)
{
    struct evgpu *own_gpu = gpu, *other;
    struct evgpu_device *own_dev = dev;
    struct evgpu_buf *buf;

    gives(evgpu_new(NULL, &other), 0);
    gpu = other;
    gives(evgpu_device_open(gpu, name, DEVICE_OPTS(NO_RESERVES), &dev), 0);
    gives(evgpu_buf_new(dev, EVGPU_BUF_DEVICE, size, &buf), 0);
    evgpu_buf_unref(used(buf));
    gpu = own_gpu;
    dev = own_dev;
    return other;
}

POOL_TEST(another_handle_s_work_holds_back_only_the_slabs_of_its_own_gpu, "gpus=2", 0)
{
    struct outcome *work = begin_work();
    struct evgpu *same = leave_an_idle_slab("cuda:0", 64 * MIB);
    struct evgpu *other = leave_an_idle_slab("cuda:1", 16 * MIB);

    RUN_UNTIL(driver_count("device_bytes") < (32 + 64 + 16) * MIB);
    settle();
    cr_assert_eq(driver_count("device_bytes"), (32 + 64) * MIB);
    end_work(work);
    WAIT_UNTIL(driver_count("device_bytes") == 32 * MIB);
    evgpu_free(same);
    evgpu_free(other);
}

POOL_TEST(a_refusal_takes_the_idle_slabs_of_every_handle_although_the_gpu_works, "memory=256M",
          .device_limit = 256 * MIB)
{
    struct outcome *work = begin_work();

    drop(used(device_buf(64 * MIB)));

    struct evgpu *other = leave_an_idle_slab("cuda", 128 * MIB);

    used(device_buf(200 * MIB));
    cr_assert_eq(frees(), 2);
    end_work(work);
    evgpu_free(other);
}

POOL_TEST(a_gpu_that_always_works_does_not_pin_ever_more, "", .host_limit = 16 * MIB,
          .host_reserve = MIB)
{
    struct outcome *work = begin_work();
    uint64_t others = driver_count("pinned_bytes") - MIB;

    for (size_t size = 3 * MIB; size < 16 * MIB; size += size / 8)
        drop(used(host_buf(size)));
    cr_assert_leq(driver_count("pinned_peak") - others, (24 + 16) * MIB);
    end_work(work);
}

static void never_waits_for_growth(struct evgpu_buf *(*new_buf)(size_t size), size_t ready_size)
{
    struct evgpu_buf *ready = used(new_buf(ready_size));

    driver_set("hold=cuMemAlloc+cuMemHostRegister");

    struct outcome *growing = submit(use(new_buf(KIB)));

    drop(ready);
    used(new_buf(KIB));
    used(new_buf(100 * KIB));
    cr_assert_eq(growing->calls, 0);
    driver_set("hold=none");
    succeeds(growing);
}

static struct evgpu_buf *uncleared_host_buf(size_t size)
{
    return pool_buf(EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, size);
}

POOL_TEST(a_buffer_takes_the_empty_reserve_before_a_slab_that_is_growing, "", 0)
{
    never_waits_for_growth(device_buf, 32 * MIB);
    never_waits_for_growth(uncleared_host_buf, 16 * MIB);
}

POOL_TEST(a_buffer_takes_an_idle_slab_before_one_that_is_growing, "", NO_RESERVES)
{
    never_waits_for_growth(device_buf, 8 * MIB);
}

POOL_TEST(a_slab_that_could_not_be_pinned_gets_no_more_buffers, "", 0)
{
    struct evgpu_buf *whole = uncleared_host_buf(16 * MIB);

    driver_set("pin_limit=1");
    ends_with(submit(use(host_buf(KIB))), EVGPU_ENOMEM);
    drop(whole);
    used(host_buf(KIB));
}

POOL_TEST(each_of_many_idle_slabs_is_found_by_its_size, "", NO_RESERVES, .device_limit = 4000 * MIB)
{
    struct outcome *work = begin_work(); /* so that none goes back */
    struct evgpu_buf *bufs[24];

    for (size_t i = 0; i < COUNT(bufs); i++)
        bufs[i] = used(device_buf((5 + i) * MIB));
    for (size_t i = 0; i < COUNT(bufs); i++)
        drop(bufs[i]);

    uint64_t allocations = driver_count("cuMemAlloc");

    for (size_t i = 0; i < COUNT(bufs); i++)
        used(device_buf((5 + i * 7 % COUNT(bufs)) * MIB));
    cr_assert_eq(driver_count("cuMemAlloc"), allocations);
    end_work(work);
}

/* Fills the pool with buffers of 1 MiB, and leaves every fourth: one in each slab. */
static size_t scatter(struct evgpu_buf *survivors[static 64])
{
    struct evgpu_buf *bufs[256];
    size_t count = stats().device_limit / MIB;

    for (size_t i = 0; i < count; i++)
        bufs[i] = used(device_buf(MIB));
    for (size_t i = 0; i < count; i++) {
        if (i % 4)
            drop(bufs[i]);
        else
            survivors[i / 4] = bufs[i];
    }
    return count / 4;
}

POOL_TEST(room_is_granted_only_once_it_fits_beside_the_survivors_slabs, "memory=256M", NO_RESERVES,
          .device_limit = 192 * MIB)
{
    struct evgpu_buf *survivors[64], *none;

    scatter(survivors);
    succeeds(when_room(64 * MIB, 0));

    struct outcome *room = when_room(99 * MIB, 0);

    fails(evgpu_buf_new(dev, EVGPU_BUF_DEVICE, 99 * MIB, &none), EVGPU_EAGAIN, "scattered");
    drop(used(device_buf(3 * MIB)));
    for (size_t i = 0; i < 8; i++)
        drop(survivors[i]);
    still_waits(room);
    drop(survivors[8]);
    succeeds(room);
    used(device_buf(99 * MIB));
}

/* Its caller would wait for room, be granted it at once, and be refused again, for ever. */
POOL_TEST(a_shareable_buffer_is_not_told_to_wait_for_room_that_is_there, "memory=256M",
          .device_reserve = 192 * MIB, .device_limit = 192 * MIB)
{
    const unsigned flags = EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE;
    struct evgpu_buf *buf;

    device_buf(KIB);
    succeeds(when_room(65 * MIB, 0));
    fails(evgpu_buf_new(dev, flags, 65 * MIB, &buf), EVGPU_ENOMEM, "a slab of their own");
    gives(evgpu_buf_new(dev, flags, 64 * MIB, &buf), 0);
    used(keep(buf));
    fails(evgpu_buf_new(dev, flags, 128 * MIB, &buf), EVGPU_EAGAIN, "device_limit");
}

POOL_TEST(a_default_limit_leaves_memory_to_others_whatever_survives, "memory=512M", NO_RESERVES)
{
    struct evgpu_buf *survivors[64], *buf;

    scatter(survivors);
    while (evgpu_buf_new(dev, EVGPU_BUF_DEVICE, 10 * MIB, &buf) == 0)
        used(keep(buf));
    cr_assert_eq(driver_count("device_bytes"), (384 + 32) * MIB);
    succeeds(when_room(3 * MIB, 0));
    used(device_buf(3 * MIB));
}

static struct evgpu_chain *overwrite(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_discard(chain, buf);
    evgpu_fill(chain, buf, 0, evgpu_buf_size(buf), 1);
    return chain;
}

POOL_TEST(a_discard_whose_new_memory_is_refused_waits_for_the_old, "memory=40M",
          .device_limit = 64 * MIB)
{
    struct evgpu_buf *buf = device_buf(20 * MIB);

    submit(overwrite(buf));
    run(overwrite(buf));
    drain();
    holds(buf, 0x01010101);
    cr_assert(stats().device_used == 20 * MIB && stats().device_pooled == 32 * MIB);
}

POOL_TEST(buffers_leave_a_refused_slab_one_by_one_for_memory_that_has_come_free, "memory=33M",
          .device_limit = 64 * MIB)
{
    struct evgpu_buf *whole = device_buf(32 * MIB);

    driver_set("hold=cuMemAlloc");

    struct evgpu_buf *first = device_buf(MIB), *second = device_buf(MIB);
    struct outcome *refusal = submit(use(first));

    driver_set("hold=none");
    ends_with(refusal, EVGPU_ENOMEM);
    drop(whole);
    run(overwrite(second));
    run(overwrite(first));
    cr_assert_eq(stats().device_pooled, 32 * MIB);
}

POOL_TEST(a_discard_that_waits_for_memory_moves_on_when_a_later_chain_finds_some, "memory=45M",
          NO_RESERVES, .device_limit = 128 * MIB)
{
    struct evgpu_buf *other = used(device_buf(20 * MIB)), *buf = device_buf(20 * MIB);
    struct gate *gate = gate_new();

    submit(step_hold(overwrite(buf), EVGPU_IN(buf), gate));
    reach(gate);

    struct outcome *waiting = submit(overwrite(buf));

    RUN_UNTIL(driver_count("cuMemAlloc") > 2);
    still_waits(waiting);
    drop(other);

    struct outcome *finder = submit(use(buf));

    gate_open(gate);
    succeeds(waiting);
    succeeds(finder);
}

POOL_TEST(a_shareable_buffer_whose_slab_was_refused_is_not_frozen_but_asks_again, "memory=33M",
          .device_limit = 64 * MIB)
{
    struct evgpu_buf *buf, *copy;

    gives(evgpu_buf_new(dev, EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE, 2 * MIB, &buf), 0);
    ends_with(submit(overwrite(keep(buf))), EVGPU_ENOMEM);
    gives(evgpu_buf_mark_valid(buf), 0);
    fails(evgpu_buf_freeze(buf), EVGPU_EINVAL, "written");
    driver_set("memory=1G");
    run(overwrite(buf));
    gives(evgpu_buf_freeze(buf), 0);
    gives(evgpu_buf_import(open_device(NULL, DEVICE_OPTS(NO_RESERVES)), buf, &copy), 0);
    cr_assert_eq(driver_count("device_bytes"), 34 * MIB);
    evgpu_buf_unref(copy);
}

POOL_TEST(a_staged_copy_is_work_too, "", 0)
{
    struct evgpu_buf *from = used(device_buf(8 * MIB));
    struct evgpu_buf *to = wrap(EVGPU_BUF_HOST, memory_new(8 * MIB), 8 * MIB, NULL);

    driver_set("pause=download");

    struct outcome *work = submit(step_copy(chain_new(), to, from));

    RUN_UNTIL(driver_count("cuMemcpyDtoHAsync") > 0);
    drop(used(device_buf(64 * MIB)));
    outlast_the_idle_time();
    cr_assert_eq(frees(), 0);
    end_work(work);
    WAIT_UNTIL(frees() == 1);
}

/* The refusal comes while a kernel still reads the old bytes, and more discards follow. */
POOL_TEST(discards_behind_a_refused_one_wait_too_and_give_zeros, "memory=40M",
          .device_limit = 128 * MIB)
{
    struct evgpu_buf *buf = device_buf(20 * MIB), *seen = host_words(KIB, 7);
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_new();

    submit(step_hold(overwrite(buf), EVGPU_IN(buf), gate));
    reach(gate);

    struct outcome *first = submit(overwrite(buf));

    RUN_UNTIL(driver_count("cuMemAlloc") > 1);
    still_waits(first);
    evgpu_discard(chain, buf);
    evgpu_copy_range(chain, seen, 0, buf, MIB, KIB);

    struct outcome *second = submit(chain);

    gate_open(gate);
    succeeds(first);
    succeeds(second);
    holds(seen, 0);
}
