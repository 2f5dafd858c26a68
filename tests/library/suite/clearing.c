/* A pool's memory reads as zero until it is written, however the buffer came by it and whatever
 * uses it first. The pools are small, and are filled with dirt beforehand. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#define POOL (2 * MIB)
#define SMALL_POOL .device_reserve = POOL, .device_limit = POOL
#define SHAREABLE (EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE)

enum { DIRT = 0xa5, INK = 1, INK_WORD = 0x01010101, ROW = 512 };

static struct evgpu_chain *step_fill(struct evgpu_chain *chain, struct evgpu_buf *buf, size_t size,
                                     uint8_t byte)
{
    evgpu_fill(chain, buf, 0, size, byte);
    return chain;
}

static struct evgpu_chain *step_discard(struct evgpu_chain *chain, struct evgpu_buf *buf)
{
    evgpu_discard(chain, buf);
    return chain;
}

static struct evgpu_buf *dirtied(struct evgpu_buf *buf)
{
    run(step_fill(chain_new(), buf, evgpu_buf_size(buf), DIRT));
    drain();
    return buf;
}

/* Leaves dirt in the memory that the next such buffer gets. */
static void soil(unsigned flags, size_t size)
{
    drain();
    drop(dirtied(pool_buf(flags | EVGPU_BUF_UNCLEARED, size)));
}

static void assert_ink_then_zeros(const uint8_t *bytes, size_t size, size_t inked, const char *what)
{
    static uint8_t zeros[4 * KIB];
    size_t at = 0;

    while (at < inked && bytes[at] == INK)
        at++;
    while (at >= inked && at + sizeof zeros <= size && !memcmp(bytes + at, zeros, sizeof zeros))
        at += sizeof zeros;
    while (at >= inked && at < size && !bytes[at])
        at++;
    cr_assert_eq(at, size, "%s: byte %zu of %zu is 0x%02x", what, at, size, bytes[at % size]);
}

static void has_ink_then_zeros(struct evgpu_buf *buf, size_t inked, const char *what)
{
    size_t size = evgpu_buf_size(buf);
    struct evgpu_buf *copy = pool_buf(EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, size);

    memset(evgpu_buf_data(copy), DIRT, size);
    run(step_copy(chain_new(), copy, buf));
    assert_ink_then_zeros(evgpu_buf_data(copy), size, inked, what);
    drop(copy);
}

static struct evgpu_graph *graph_of(struct evgpu_chain *chain)
{
    struct evgpu_graph *graph;

    gives(evgpu_graph_new(chain, &graph), 0);
    return graph;
}

/* Adds a run of a graph that is recorded from steps. */
static struct evgpu_chain *step_recorded(struct evgpu_chain *chain, struct evgpu_chain *steps)
{
    struct evgpu_graph *graph = graph_of(steps);

    evgpu_launch_graph(chain, graph, NULL, 0);
    evgpu_graph_free(graph);
    return chain;
}

/* ---- Ways to come by a device buffer that should read as zero ---- */

enum origin {
    NEW,
    SCRATCH,
    DISCARDED,
    DISCARDED_UNDER_A_READER,
    DISCARDED_BY_A_GRAPH,
    PARTITIONED,
    PARTITIONED_AND_DISCARDED,
    SHARED,
    SHARED_PARTS,
    SHARED_PARTS_DISCARDED,
    WRITE_SKIPPED,
    ORIGINS
};

static struct evgpu_buf *partitioned(struct evgpu_buf *buf)
{
    gives(evgpu_buf_partition(buf, evgpu_buf_size(buf) / 5), 0);
    return buf;
}

/* The chain may get steps that the buffer's first use has to follow. */
static struct evgpu_buf *come_by(enum origin origin, struct evgpu_chain *chain, size_t size)
{
    bool shared = origin >= SHARED && origin <= SHARED_PARTS_DISCARDED;

    soil(shared ? SHAREABLE : EVGPU_BUF_DEVICE, shared ? size : POOL);
    if (origin == SCRATCH)
        return keep(evgpu_buf_ref(evgpu_scratch(chain, EVGPU_BUF_DEVICE, size)));

    struct evgpu_buf *buf = pool_buf(shared ? SHAREABLE : EVGPU_BUF_DEVICE, size);

    switch (origin) {
    case DISCARDED:
        step_discard(chain, dirtied(buf));
        break;
    case DISCARDED_UNDER_A_READER:
        submit(step_hold(chain_new(), EVGPU_IN(dirtied(buf)), NULL));
        step_discard(chain, buf);
        break;
    case DISCARDED_BY_A_GRAPH:
        step_recorded(chain, step_discard(step_fill(chain_new(), buf, size, DIRT), buf));
        break;
    case PARTITIONED:
    case SHARED_PARTS:
        partitioned(buf);
        break;
    case PARTITIONED_AND_DISCARDED:
    case SHARED_PARTS_DISCARDED:
        step_discard(chain, dirtied(partitioned(buf)));
        break;
    case WRITE_SKIPPED:
        spoil(buf);
        gives(evgpu_buf_mark_valid(buf), 0);
        break;
    default:
        break;
    }
    return buf;
}

/* ---- First uses. Each reads all of the buffer, or writes ink to its first half. ---- */

enum use {
    DOWNLOAD,
    PAGEABLE_DOWNLOAD,
    TO_A_FILE,
    TO_ANOTHER_DEVICE,
    KERNEL_READS,
    GRAPH_READS,
    COPY_WITHIN,
    FILL,
    UPLOAD,
    PAGEABLE_UPLOAD,
    FROM_A_FILE,
    FROM_ANOTHER_DEVICE,
    ROWS,
    KERNEL_WRITES_LESS_THAN_IT_SAYS,
    GRAPH_WRITES,
    USES
};

static struct evgpu_device *other_device;
static int file;

static struct evgpu_buf *partner_for(enum use use, size_t size)
{
    struct evgpu_buf *buf;

    switch (use) {
    case PAGEABLE_DOWNLOAD:
    case PAGEABLE_UPLOAD:
        return wrap(EVGPU_BUF_HOST, memory_new(size), size, NULL);
    case TO_A_FILE:
    case FROM_A_FILE:
        gives(evgpu_buf_from_fd(dev, 0, file, 0, size, NULL, NULL, &buf), 0);
        return keep(buf);
    case TO_ANOTHER_DEVICE:
    case FROM_ANOTHER_DEVICE:
        gives(evgpu_buf_new(other_device, EVGPU_BUF_DEVICE, size, &buf), 0);
        return keep(buf);
    default:
        return use == KERNEL_READS || use == GRAPH_READS ? device_buf(size) : host_buf(size);
    }
}

static void add_use(enum use use, struct evgpu_chain *chain, struct evgpu_buf *buf,
                    struct evgpu_buf *partner)
{
    size_t half = evgpu_buf_size(buf) / 2;
    uint32_t words = (uint32_t)half / 4, ink = INK_WORD;
    uint64_t no_gate = 0;
    struct evgpu_arg args[] = {EVGPU_OUT(buf), EVGPU_VALUE(words), EVGPU_VALUE(ink),
                               EVGPU_VALUE(no_gate)};

    if (use <= TO_ANOTHER_DEVICE)
        step_copy(chain, partner, buf);
    else if (use == KERNEL_READS)
        step_add(chain, partner, buf, 0, NULL);
    else if (use == GRAPH_READS)
        step_recorded(chain, step_copy(chain_new(), partner, buf));
    else if (use == COPY_WITHIN)
        evgpu_copy_range(chain, buf, 0, buf, half, half);
    else if (use == FILL)
        step_fill(chain, buf, half, INK);
    else if (use == ROWS)
        evgpu_copy_2d(chain, buf, ROW, partner, 2 * ROW, &(struct evgpu_span){0, 0, ROW},
                      half / ROW);
    else if (use == KERNEL_WRITES_LESS_THAN_IT_SAYS)
        evgpu_launch(chain, kernel("test_set"), &test_one_thread, args, COUNT(args));
    else if (use == GRAPH_WRITES)
        step_recorded(chain, step_fill(chain_new(), buf, half, INK));
    else
        evgpu_copy_range(chain, buf, 0, partner, 0, half);
}

static void every_origin_and_use(size_t size)
{
    struct evgpu_buf *ink = host_words(size, INK_WORD);
    char what[40];

    other_device = open_device(target_is_cpu() ? "cpu" : NULL, DEVICE_OPTS(SMALL_POOL));
    file = memfd_create("file", MFD_CLOEXEC);
    for (int i = 0; i < ORIGINS * USES; i++) {
        enum use use = (enum use)(i % USES);
        struct evgpu_chain *chain = chain_new();
        struct evgpu_buf *buf = come_by((enum origin)(i / USES), chain, size);
        struct evgpu_buf *partner = partner_for(use, size);

        snprintf(what, sizeof what, "origin %d, use %d", i / USES, use);
        submit(step_copy(chain_new(), partner, ink));
        add_use(use, chain, buf, partner);
        run(chain);
        has_ink_then_zeros(use < COPY_WITHIN ? partner : buf, use >= FILL ? size / 2 : 0, what);
        drop(buf);
        drop(partner);
    }
    drain();
    close(file);
}

TEST_WITH(cleared, a_small_device_buffer_whatever_its_origin_and_first_use, SMALL_POOL)
{
    every_origin_and_use(5 * KIB);
}

TEST_WITH(cleared, so_is_one_whose_staged_copies_go_in_pieces, SMALL_POOL)
{
    every_origin_and_use(160 * KIB);
}

/* This also shows that soil() works. */
TEST_WITH(cleared, is_not_what_an_uncleared_buffer_is, SMALL_POOL)
{
    soil(EVGPU_BUF_DEVICE, POOL);

    struct evgpu_buf *x = pool_buf(EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED, SMALL), *none;

    holds(x, 0xa5a5a5a5);
    run(step_discard(chain_new(), x));
    holds(x, 0xa5a5a5a5);
    fails(evgpu_buf_wrap(dev, EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, &none, 1, NULL, NULL, &none),
          EVGPU_EINVAL, "pool");
}

/* ---- Writes that do not happen, and readers that meet ---- */

static struct evgpu_buf *new_on_dirt(size_t size)
{
    soil(EVGPU_BUF_DEVICE, POOL);
    return device_buf(size);
}

TEST_WITH(cleared, before_its_address_is_given_after_a_kernel_that_wrote_an_empty_range, SMALL_POOL)
{
    needs_addresses();

    struct evgpu_buf *x = new_on_dirt(SMALL);
    void *address;

    run(step_fill(chain_new(), x, 0, INK));
    gives(evgpu_buf_address(x, &address), EVGPU_EBUSY);
    run(step_hold(chain_new(), EVGPU_RANGE(EVGPU_ARG_WRITE, x, SMALL, 0), NULL));
    gives(evgpu_buf_address(x, &address), 0);
    has_ink_then_zeros(x, 0, "once its address has been given");
}

TEST_WITH(cleared, by_a_write_that_mends_what_a_cancelled_one_left, SMALL_POOL)
{
    for (int discarded = 0; discarded < 2; discarded++) {
        struct evgpu_buf *x = new_on_dirt(SMALL);
        struct gate *gate = gate_new();
        struct evgpu_chain *upload = chain_behind(gate);

        if (discarded)
            submit(step_discard(step_fill(chain_behind(gate), x, SMALL, DIRT), x));
        cancel(submit(step_copy(upload, x, host_words(SMALL, 7))));
        submit(step_hold(chain_new(), EVGPU_OUT(x), NULL));
        gate_open(gate);
        has_ink_then_zeros(x, 0, "mended");
        drop(x);
    }
}

TEST_WITH(cleared, for_a_reader_although_the_first_is_cancelled, SMALL_POOL)
{
    struct evgpu_buf *x = new_on_dirt(SMALL);
    struct gate *gate = gate_new();

    cancel(submit(step_hold(chain_behind(gate), EVGPU_IN(x), NULL)));
    holds(x, 0);
}

TEST_WITH(cleared, for_a_reader_who_does_not_wait_for_the_first, SMALL_POOL)
{
    struct evgpu_buf *x = new_on_dirt(SMALL);
    struct gate *gate = gate_new();
    struct outcome *first = submit(step_hold(chain_new(), EVGPU_IN(x), gate));

    reach(gate);
    holds(x, 0);
    cr_assert_eq(first->calls, 0);
}

static void reads_zeros_behind_a_write_of_nothing(struct evgpu_buf *x)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_behind(gate);
    struct evgpu_buf *copy = host_words(SMALL, 7);

    evgpu_launch(chain, kernel("test_shape"), &(struct evgpu_grid){.threads = {1}}, &EVGPU_OUT(x),
                 1);

    struct outcome *done = submit(step_copy(chain, copy, x));

    gate_open(gate);
    succeeds(done);
    holds(copy, 0);
    drop(x);
}

TEST_WITH(cleared, for_a_reader_behind_a_launch_with_no_blocks, SMALL_POOL)
{
    reads_zeros_behind_a_write_of_nothing(new_on_dirt(SMALL));
    reads_zeros_behind_a_write_of_nothing(partitioned(new_on_dirt(SMALL)));
    reads_zeros_behind_a_write_of_nothing(come_by(WRITE_SKIPPED, NULL, SMALL));
}

TEST_WITH(cleared, a_part_s_neighbours_keep_their_bytes, SMALL_POOL)
{
    struct evgpu_buf *x = new_on_dirt(5 * SMALL), *copy = host_words(SMALL, 7);
    struct evgpu_chain *chain = step_fill(chain_new(), partitioned(x), 2 * SMALL, INK);

    evgpu_copy_range(chain, copy, 0, x, 2 * SMALL, SMALL);
    run(chain);
    holds(copy, 0);
    has_ink_then_zeros(x, 2 * SMALL, "parts");
}

TEST_WITH(cleared, in_no_statistic, SMALL_POOL)
{
    struct evgpu_buf *x = new_on_dirt(SMALL);
    struct evgpu_device_stats before = stats();

    holds(x, 0);
    drain();
    cr_assert_eq(stats().chains_submitted - before.chains_submitted, 1);
    cr_assert_eq(stats().chains_succeeded - before.chains_succeeded, 1);
    cr_assert(stats().bytes_uploaded == before.bytes_uploaded &&
              stats().waits_issued == before.waits_issued);
    cr_assert(!stats().steps_waiting && !stats().steps_running && !stats().chains_held);
}

/* ---- Graphs and shared buffers ---- */

/* Each run reads its scratch and a buffer that it discards, and leaves both dirty. */
TEST_WITH(cleared, a_graph_s_scratch_and_discards_in_each_run, SMALL_POOL)
{
    for (int i = 0; i < 6; i++) {
        struct evgpu_buf *kept = new_on_dirt(SMALL),
                         *seen[] = {device_buf(SMALL), device_buf(SMALL)};
        struct evgpu_chain *chain = step_discard(chain_new(), i % 2 ? partitioned(kept) : kept);
        struct evgpu_buf *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);

        step_fill(chain, i % 2 ? partitioned(scratch) : scratch, 100, INK);
        step_copy(step_copy(chain, seen[0], scratch), seen[1], kept);
        step_fill(step_fill(chain, scratch, SMALL, DIRT), kept, SMALL, DIRT);
        for (int steps = i / 2 * 40; steps > 0; steps--) /* OpenCL replays a long one in pieces */
            step_empty(chain);

        struct evgpu_graph *graph = graph_of(chain);

        for (int runs = 0; runs < 2; runs++) {
            evgpu_launch_graph(chain = chain_new(), graph, NULL, 0);
            run(chain);
            has_ink_then_zeros(seen[0], 100, "scratch");
            has_ink_then_zeros(seen[1], 0, "discarded");
        }
        evgpu_graph_free(graph);
        drop(kept);
        drop(seen[0]);
        drop(seen[1]);
    }
}

TEST_WITH(cleared, what_an_import_shows_of_a_buffer_that_was_written_in_part, SMALL_POOL)
{
    skip_unless(!target_is_opencl(), "OpenCL cannot import");
    other_device = open_device(NULL, DEVICE_OPTS(SMALL_POOL));
    for (enum origin origin = SHARED; origin <= SHARED_PARTS_DISCARDED; origin++) {
        struct evgpu_chain *chain = chain_new();
        struct evgpu_buf *weights = come_by(origin, chain, 64 * KIB), *imported;

        run(step_fill(chain, weights, 100, INK));
        gives(evgpu_buf_freeze(weights), 0);
        gives(evgpu_buf_import(other_device, weights, &imported), 0);
        has_ink_then_zeros(keep(imported), 100, "imported");
        drop(imported);
        drop(weights);
    }
}

/* ---- The host ---- */

/* Sizes on both sides of jemalloc's, of what the loop clears itself, and of a slab of its own. */
TEST_WITH(cleared, a_host_buffer_of_any_size_at_once_whoever_had_its_memory, .host_limit = 24 * MIB,
          .host_reserve = 4 * MIB)
{
    const size_t sizes[] = {1, 300, 4097, 14 * KIB, 100 * KIB, 257 * KIB, MIB + 5, 5 * MIB};
    struct evgpu_buf *live[4] = {0};
    uint64_t seed = 20;

    for (size_t i = 0; i < rounds(200, 20000); i++) {
        struct evgpu_buf **place = &live[random_next(&seed) % COUNT(live)];
        size_t size = sizes[random_next(&seed) % COUNT(sizes)];
        unsigned flags = random_next(&seed) % 3 ? 0 : EVGPU_BUF_UNCLEARED;

        evgpu_buf_unref(*place);
        gives(evgpu_buf_new(dev, EVGPU_BUF_HOST | flags, size, place), 0);
        if (!flags)
            assert_ink_then_zeros(evgpu_buf_data(*place), size, 0, "new");
        memset(evgpu_buf_data(*place), DIRT, size);
        if (i % 16 == 0)
            turn();
    }
    for (size_t i = 0; i < COUNT(live); i++)
        evgpu_buf_unref(live[i]);
}

/* An uncleared buffer does not wait for the worker, but takes its queue back. */
TEST(cleared, a_host_buffer_whose_memory_the_worker_did_not_get_to)
{
    struct evgpu_buf *bufs[16];

    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT(bufs); i++) {
            bufs[i] = host_buf(MIB);
            assert_ink_then_zeros(evgpu_buf_data(bufs[i]), MIB, 0, "reused");
            memset(evgpu_buf_data(bufs[i]), DIRT, MIB);
        }
        for (size_t i = 0; i < COUNT(bufs); i++)
            drop(bufs[i]);
        drop(pool_buf(EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, 8 * MIB));
    }
}

TEST(cleared, a_big_host_buffer_by_a_worker_and_a_small_one_by_the_loop)
{
    drop(host_words(100 * KIB, 7));
    holds(host_buf(100 * KIB), 0);
    cr_assert_eq(count_threads("evgpu-wash"), 0);
    drop(host_words(4 * MIB, 7));
    WAIT_UNTIL(count_threads("evgpu-wash") == 1);
    holds(host_buf(4 * MIB), 0);
}

TEST(cleared, a_host_buffer_by_a_discard_in_its_turn)
{
    for (size_t size = SMALL; size <= 4 * MIB; size *= 64) {
        struct evgpu_buf *x = host_words(size, 7), *seen = host_buf(size);
        struct gate *gate = gate_new();

        submit(step_copy(chain_behind(gate), seen, x));

        struct outcome *discard = submit(step_discard(chain_new(), x));

        gate_open(gate);
        succeeds(discard);
        holds(seen, 7);
        holds(x, 0);
    }
}
