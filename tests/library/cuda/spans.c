/* Rows and lists: which of the driver's calls they take, and how many. */
#include <stdlib.h>

#include "raw.h"
#include "support/scatter.h"

enum direction { UPLOAD, DOWNLOAD, ON_DEVICE, DIRECTIONS };

static const char *const flat_calls[] = {"cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync",
                                         "cuMemcpyDtoDAsync"};
static const char *const row_calls[] = {"cuMemcpy2DAsync", "cuMemcpy2DAsync", "cuMemcpy3DAsync"};
static const struct evgpu_span odd_row = {.dst_offset = 3, .src_offset = 5, .size = 77};

static struct scatter between(enum direction direction, size_t size)
{
    return scatter_new(direction == DOWNLOAD ? host_buf(size) : device_buf(size),
                       direction == UPLOAD ? host_buf(size) : device_buf(size));
}

static void open_with(const char *options)
{
    driver_set(options);
    fixture_open(NULL, NULL);
}

/* Runs the chain, checks its result, and gives how many calls of that name it took. */
static uint64_t calls_in(struct evgpu_chain *chain, const struct scatter *scatter, const char *name)
{
    uint64_t before = driver_count(name);

    run(chain);

    uint64_t calls = driver_count(name) - before;

    scatter_check(scatter);
    return calls;
}

STANDIN_TEST(rows, a_padded_1080p_frame_takes_under_10_driver_calls_beside_polls)
{
    enum { ROWS = 1080, WIDTH = 1920 * 4, PITCH = 8192 };

    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        struct scatter frame = between(direction, (size_t)ROWS * PITCH);
        uint64_t fewest = UINT64_MAX;

        /* The first copies also make their events, and the watchdog may look in on any. */
        for (int i = 0; i < 20 && fewest >= 10; i++) {
            uint64_t before = calls_but_polls();

            run(scatter_rows(chain_new(), &frame, WIDTH, PITCH, (struct evgpu_span){.size = WIDTH},
                             ROWS));
            fewest = calls_but_polls() - before;
        }
        cr_assert_lt(fewest, 10, "%d calls in direction %d", (int)fewest, direction);
        scatter_check(&frame);
    }
}

TEST_BARE(rows, take_one_call_at_any_pitch_on_the_oldest_driver)
{
    open_with("version=12000");
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        struct scatter copy = between(direction, 64 * KIB);

        cr_assert_eq(calls_in(scatter_rows(chain_new(), &copy, 101, 99, odd_row, 500), &copy,
                              row_calls[direction]),
                     1);
    }
}

STANDIN_TEST(rows, may_be_interleaved_with_their_own_targets)
{
    struct evgpu_buf *x = device_buf(64 * KIB);
    struct scatter copy = scatter_new(x, x);

    cr_assert_eq(
        calls_in(scatter_rows(chain_new(), &copy, 100, 100, (struct evgpu_span){50, 1, 40}, 500),
                 &copy, "cuMemcpy3DAsync"),
        1);
}

TEST_BARE(rows, that_the_driver_would_refuse_go_as_a_list)
{
    static const size_t pitches[][2] = {{1001, 100}, {100, 1001}, {100, 76}, {100, 0}};

    open_with("max_pitch=1000");
    for (size_t i = 0; i < COUNT(pitches); i++) {
        struct scatter copy = between((enum direction)(i % DIRECTIONS), 64 * KIB);

        cr_assert_eq(
            calls_in(scatter_rows(chain_new(), &copy, pitches[i][0], pitches[i][1], odd_row, 60),
                     &copy, "cuMemcpyBatchAsync"),
            1);
    }

    struct scatter copy = between(UPLOAD, 64 * KIB);

    cr_assert_eq(calls_in(scatter_rows(chain_new(), &copy, 1000, 1000, odd_row, 60), &copy,
                          "cuMemcpy2DAsync"),
                 1);
}

static void lists_take(size_t spans, const char *name, uint64_t calls)
{
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        struct scatter copy = between(direction, 32 * spans);
        uint64_t made = calls_in(scatter_list(chain_new(), &copy, spans), &copy,
                                 name ? name : flat_calls[direction]);

        cr_assert_eq(made, calls, "%d calls for %zu spans in direction %d", (int)made, spans,
                     direction);
    }
}

TEST_BARE(lists, take_a_batch_for_each_1024_spans_from_driver_12_8_on)
{
    open_with("version=12080");
    lists_take(2, "cuMemcpyBatchAsync", 1);
    lists_take(1024, "cuMemcpyBatchAsync", 1);
    lists_take(2500, "cuMemcpyBatchAsync", 3);
    lists_take(1, NULL, 1);
}

TEST_BARE(lists, take_a_call_for_each_span_before_that_and_never_fill_the_queue)
{
    open_with("version=12060,order=late");
    lists_take(40, NULL, 40);
    lists_take(2500, NULL, 2500);
    cr_assert_eq(driver_count("queue_full"), 0);
}

TEST_BARE(lists, so_too_where_registered_memory_has_another_address_on_the_device)
{
    open_with("host_pointers=0,order=late");
    lists_take(2, NULL, 2);
    lists_take(2500, NULL, 2500);

    struct scatter staged = scatter_new(device_buf(64 * KIB),
                                        wrap(EVGPU_BUF_HOST, memory_new(64 * KIB), 64 * KIB, NULL));

    cr_assert_eq(calls_in(scatter_list(chain_new(), &staged, 50), &staged, "cuMemcpyBatchAsync"),
                 0);
    cr_assert_eq(driver_count("queue_full"), 0);
}

TEST_BARE(lists, and_where_the_environment_bans_the_batch_call)
{
    setenv("EVGPU_CUDA_NO_BATCH_COPY", "1", 1);
    open_with("");
    lists_take(40, NULL, 40);
}

STANDIN_TEST(lists, and_also_if_the_batch_call_is_there_but_not_supported)
{
    driver_set("fail_on=cuMemcpyBatchAsync,fail_at=1,fail_for_good=1,fail_with=801");
    lists_take(40, NULL, 40);
    cr_assert_gt(driver_count("failures"), 0);
}

STANDIN_TEST(lists, have_one_marker)
{
    struct scatter copy = between(UPLOAD, 32 * 1000);

    cr_assert_eq(calls_in(scatter_list(chain_new(), &copy, 1000), &copy, "cuEventRecord"), 1);
}

/* Gives the bytes that were staged. Either GPU's chain has the copies in turn. */
static uint64_t copy_between_gpus(const char *options)
{
    open_with(options);

    struct evgpu_device *pair[] = {dev, open_device("cuda:1", NULL)};
    uint64_t staged = 0;

    for (int i = 0; i < 2; i++) {
        dev = pair[0];

        struct evgpu_buf *src = device_buf(64 * KIB);

        dev = pair[1];

        struct scatter copy = scatter_new(device_buf(64 * KIB), src);

        dev = pair[i];
        staged -= stats().bytes_staged;
        run(scatter_list(scatter_rows(chain_new(), &copy, 101, 99, odd_row, 500), &copy, 50));
        staged += stats().bytes_staged;
        scatter_check(&copy);
    }
    return staged;
}

TEST_BARE(spans, go_straight_from_one_gpu_to_its_peer)
{
    cr_assert_eq(copy_between_gpus("gpus=2"), 0);
    cr_assert(driver_count("cuMemcpy3DAsync") == 2 && driver_count("cuMemcpyBatchAsync") == 2);
}

TEST_BARE(spans, on_an_old_driver_too)
{
    cr_assert_eq(copy_between_gpus("gpus=2,version=12000"), 0);
    cr_assert_eq(driver_count("peer_direct"), 100);
}

TEST_BARE(spans, go_through_the_host_between_gpus_that_are_not_peers)
{
    cr_assert_gt(copy_between_gpus("gpus=2,peer=0"), 0);
}

static struct evgpu_chain *add_kind(const struct scatter *copy, bool rows)
{
    return rows ? scatter_rows(chain_new(), copy, 101, 99, odd_row, 500)
                : scatter_list(chain_new(), copy, 50);
}

STANDIN_TEST(spans, a_refused_call_spoils_the_target_and_no_more)
{
    for (int i = 0; i < 2 * DIRECTIONS; i++) {
        enum direction direction = (enum direction)(i / 2);
        struct scatter copy = between(direction, 64 * KIB);

        driver_fail(i % 2 ? row_calls[direction] : "cuMemcpyBatchAsync", 1, 1);

        struct outcome *done = submit(add_kind(&copy, i % 2));

        ends_with(done, EVGPU_EDRIVER);
        mentions(done->sentence, "CUDA_ERROR_INVALID_VALUE");
        drain();
        gives(evgpu_buf_status(copy.dst), EVGPU_EDEPEND);
        gives(evgpu_buf_mark_valid(copy.dst), 0);
        run(add_kind(&copy, i % 2));
        scatter_check(&copy);
    }
}

TEST_BARE(spans, a_list_that_is_refused_part_way_keeps_its_memory_until_the_rest_has_run)
{
    open_with("version=12000");

    struct scatter copy = between(DOWNLOAD, 64 * KIB);
    struct evgpu_chain *chain = add_kind(&copy, false);
    struct outcome *released = on_release(chain);

    driver_set("pause=download");
    driver_fail("cuMemcpyDtoHAsync", 10, 2);

    struct outcome *done = submit(chain);

    RUN_UNTIL(driver_count("failures") > 0);
    still_waits(released);
    gives(evgpu_buf_status(copy.dst), EVGPU_EBUSY);
    driver_set("pause=none");
    ends_with(done, EVGPU_ENOMEM);
    drain();
    cr_assert_eq(driver_count("cuMemcpyDtoHAsync"), 10);
}

TEST_BARE(spans, a_fault_in_any_of_their_calls_loses_the_device_by_name)
{
    static const char *const calls[] = {"cuMemcpy2DAsync", "cuMemcpyBatchAsync", "cuMemcpy3DAsync"};

    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        open_with("fault=none");

        struct scatter copy = between(direction, 64 * KIB);

        driver_fail(calls[direction], 1, 700);
        ends_with(submit(add_kind(&copy, direction != DOWNLOAD)), EVGPU_ELOST);
        fails(evgpu_device_status(dev), EVGPU_ELOST, "ILLEGAL_ADDRESS");
        fixture_close();
    }
}
