/* The default limits of a process's devices share the GPU and RAM, and reloads stay within them. */
#include <unistd.h>

#include "raw.h"

#define NO_RESERVES .device_reserve = EVGPU_NO_RESERVE, .host_reserve = EVGPU_NO_RESERVE
#define GPU_SIZE (256 * MIB)

struct loop {
    struct evgpu *gpu;
    struct evgpu_device *dev;
};

/* On a handle of its own, which the caller frees. */
static struct loop open_loop(const char *name, const struct evgpu_device_opts *opts)
{
    struct loop loop;

    gives(evgpu_new(NULL, &loop.gpu), 0);
    gives(evgpu_device_open(loop.gpu, name, opts, &loop.dev), 0);
    return loop;
}

static struct evgpu_device_stats stats_of(const struct evgpu_device *device)
{
    struct evgpu_device_stats stats = {.size = sizeof stats};

    gives(evgpu_device_stats(device, &stats), 0);
    return stats;
}

static void open_small_gpus(void)
{
    driver_set("gpus=2,memory=256M");
    fixture_open(NULL, DEVICE_OPTS(NO_RESERVES));
    cr_assert_eq(stats().device_limit, GPU_SIZE / 2);
}

TEST_BARE(limits, by_default_fit_the_gpu_together_and_rise_again_when_devices_close)
{
    struct loop others[5];

    open_small_gpus();
    for (size_t count = 1; count <= COUNT(others); count++) {
        others[count - 1] = open_loop("cuda:0", DEVICE_OPTS(NO_RESERVES));
        for (size_t i = 0; i < count; i++)
            cr_assert_eq(stats_of(others[i].dev).device_limit, stats().device_limit);
        cr_assert_eq(stats().device_limit, GPU_SIZE / 4 * 3 / (count + 1));
    }
    for (size_t i = 0; i < COUNT(others); i++)
        evgpu_free(others[i].gpu);
    cr_assert_eq(stats().device_limit, GPU_SIZE / 2);
}

TEST_BARE(limits, leave_a_device_what_it_has_and_concern_neither_another_gpu_nor_one_s_own_choice)
{
    open_small_gpus();

    struct evgpu_device *elsewhere = open_device("cuda:1", DEVICE_OPTS(NO_RESERVES));
    struct evgpu_device *chosen =
        open_device("cuda:0", DEVICE_OPTS(NO_RESERVES, .device_limit = 200 * MIB));

    device_buf(GPU_SIZE / 2);

    struct evgpu_device *newcomer = open_device("cuda:0", DEVICE_OPTS(NO_RESERVES));

    cr_assert_eq(stats().device_limit, GPU_SIZE / 2);
    cr_assert_eq(stats_of(newcomer).device_limit, GPU_SIZE / 2 / 4 * 3 / 2);
    cr_assert_eq(stats_of(elsewhere).device_limit, GPU_SIZE / 2);
    cr_assert_eq(stats_of(chosen).device_limit, 200 * MIB);
}

TEST_BARE(limits, by_default_fit_ram_together_on_any_kinds_of_device)
{
    struct evgpu_device *devices[8];
    uint64_t sum = 0;

    open_small_gpus();
    for (size_t i = 0; i < COUNT(devices); i++)
        devices[i] = open_device(i % 4 ? "cpu" : "cuda:1", DEVICE_OPTS(NO_RESERVES));
    for (size_t i = 0; i < COUNT(devices); i++)
        sum += stats_of(devices[i]).host_limit + (i % 4 ? stats_of(devices[i]).device_limit : 0);
    cr_assert_leq(sum + stats().host_limit,
                  (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE));
}

TEST_BARE(limits, that_another_handle_lowers_end_a_wait_for_room_that_can_no_longer_come)
{
    open_small_gpus();
    device_buf(MIB);

    struct outcome *room = when_room(GPU_SIZE / 2, 0);

    still_waits(room);

    struct loop other = open_loop("cuda:0", DEVICE_OPTS(NO_RESERVES));

    ends_with(room, EVGPU_ENOMEM);
    mentions(room->sentence, "device_limit");
    evgpu_free(other.gpu);
}

TEST_BARE(limits, that_another_handle_raises_give_a_waiter_its_room)
{
    open_small_gpus();

    struct loop other = open_loop("cuda:0", DEVICE_OPTS(NO_RESERVES));

    device_buf(stats().device_limit);

    struct outcome *room = when_room(MIB, 0);

    still_waits(room);
    evgpu_free(other.gpu);
    succeeds(room);
}

/* The importer lets go last, so its pool, which never grows, gets each old copy. */
TEST_BARE(limits, bound_what_reloads_leave_behind_on_a_gpu_that_is_never_idle)
{
    const size_t size = 2 * MIB, limit = 4 * size, budget = limit + limit / 2 + limit;
    const struct evgpu_device_opts *opts = DEVICE_OPTS(NO_RESERVES, .device_limit = limit);
    struct evgpu_buf *imported = NULL;

    driver_set("pause=download");
    fixture_open(NULL, opts);
    submit(step_copy(chain_new(), host_buf(KIB), device_words(KIB, 1)));
    RUN_UNTIL(driver_count("cuMemcpyDtoHAsync") > 0);

    struct loop importer = open_loop("cuda", opts);
    uint64_t before = driver_count("device_bytes");

    for (int reloads = 0; reloads < 30; reloads++) {
        struct evgpu_buf *weights = pool_buf(EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE, size);
        struct evgpu_chain *chain = chain_new();

        evgpu_fill(chain, weights, 0, size, 1);
        run(chain);
        gives(evgpu_buf_freeze(weights), 0);
        evgpu_buf_unref(imported);
        gives(evgpu_buf_import(importer.dev, weights, &imported), 0);
        drop(weights);
    }
    RUN_UNTIL(driver_count("device_bytes") - before <= budget + size);
    driver_set("pause=none");
    evgpu_buf_unref(imported);
    evgpu_free(importer.gpu);
}
