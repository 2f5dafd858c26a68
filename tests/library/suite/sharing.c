/* One copy of device memory for several handles: shareable, frozen and imported buffers. */
#include <pthread.h>

#include "common.h"

#define SHAREABLE (EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE)
#define NO_RESERVES .device_reserve = EVGPU_NO_RESERVE, .host_reserve = EVGPU_NO_RESERVE
#define needs_import() skip_unless(!target_is_opencl(), "OpenCL cannot import a buffer")

static struct evgpu_buf *shareable(size_t size)
{
    struct evgpu_buf *buf;

    gives(evgpu_buf_new(dev, SHAREABLE, size, &buf), 0);
    return keep(buf);
}

static struct evgpu_buf *written(struct evgpu_buf *buf, uint32_t value)
{
    struct evgpu_buf *source = host_words(evgpu_buf_size(buf), value);

    run(step_copy(chain_new(), buf, source));
    drop(source);
    return buf;
}

static struct evgpu_buf *frozen(size_t size, uint32_t value)
{
    struct evgpu_buf *buf = written(shareable(size), value);

    gives(evgpu_buf_freeze(buf), 0);
    return buf;
}

static struct evgpu_buf *imported(const struct evgpu_buf *original)
{
    struct evgpu_buf *buf;

    gives(evgpu_buf_import(dev, original, &buf), 0);
    return keep(buf);
}

static int note_address(void *const *args, void *address)
{
    *(void **)address = args[0];
    return 0;
}

static void *address_of(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = chain_new();
    void *address = NULL;

    evgpu_call(chain, &EVGPU_IN(buf), 1, note_address, &address);
    run(chain);
    cr_assert_not_null(address);
    return address;
}

static struct evgpu_chain *discarding(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_discard(chain, buf);
    return chain;
}

/* ---- Freezing ---- */

TEST(sharing, the_flag_is_only_for_new_device_buffers)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *none;

    fails(evgpu_buf_new(dev, EVGPU_BUF_HOST | EVGPU_BUF_SHAREABLE, SMALL, &none), EVGPU_EINVAL,
          "SHAREABLE");
    fails(evgpu_buf_new(dev, EVGPU_BUF_SHAREABLE, SMALL, &none), EVGPU_EINVAL, "EVGPU_BUF_DEVICE");
    fails(evgpu_buf_wrap(dev, SHAREABLE, NULL, 0, NULL, NULL, &none), EVGPU_EINVAL, "SHAREABLE");
    cr_assert_null(evgpu_scratch(chain, SHAREABLE, SMALL));
    refused(chain, EVGPU_EINVAL, "SHAREABLE");
    fails(evgpu_buf_freeze(device_words(SMALL, 1)), EVGPU_EINVAL, "SHAREABLE");
    gives(evgpu_buf_freeze(NULL), EVGPU_EINVAL);
}

TEST_WITH(sharing, a_shareable_buffer_counts_against_the_limit, .device_limit = MIB)
{
    struct evgpu_buf *none;

    shareable(MIB - 256);
    fails(evgpu_buf_new(dev, SHAREABLE, 257, &none), EVGPU_EAGAIN, "limit");
    fails(evgpu_buf_new(dev, SHAREABLE, SIZE_MAX, &none), EVGPU_ENOMEM, "limit");
    cr_assert_eq(stats().device_used, MIB - 256);
}

TEST(sharing, freezing_needs_a_write_since_the_last_discard)
{
    struct evgpu_buf *buf = shareable(SMALL), *out = device_buf(SMALL);

    fails(evgpu_buf_freeze(buf), EVGPU_EINVAL, "written");
    run(step_copy(chain_new(), out, buf));
    fails(evgpu_buf_freeze(buf), EVGPU_EINVAL, "written");
    run(discarding(written(buf, 1)));
    fails(evgpu_buf_freeze(buf), EVGPU_EINVAL, "written");
    run(step_set(discarding(buf), buf, 2, NULL));
    gives(evgpu_buf_freeze(buf), 0);
    gives(evgpu_buf_freeze(buf), 0);
    holds(buf, 2);
}

static void run_as_graph(struct evgpu_chain *chain)
{
    struct evgpu_graph *graph;

    gives(evgpu_graph_new(chain, &graph), 0);
    evgpu_launch_graph(chain = chain_new(), graph, NULL, 0);
    run(chain);
    evgpu_graph_free(graph);
}

static void run_as_chain(struct evgpu_chain *chain)
{
    run(chain);
}

static void only_real_writes_count(void (*do_it)(struct evgpu_chain *chain), bool in_parts)
{
    struct evgpu_buf *buf = shareable(SMALL);
    struct evgpu_chain *chain = chain_new();

    if (in_parts)
        gives(evgpu_buf_partition(buf, SMALL / 4), 0);
    evgpu_fill(chain, buf, 0, 0, 1);
    evgpu_launch(chain, kernel("test_empty"), &(struct evgpu_grid){0},
                 &EVGPU_RANGE(EVGPU_ARG_WRITE | EVGPU_ARG_HIDDEN, buf, 0, SMALL), 1);
    do_it(chain);
    fails(evgpu_buf_freeze(buf), EVGPU_EINVAL, "written");
    evgpu_fill(chain = chain_new(), buf, 0, SMALL, 1);
    evgpu_discard(chain, buf);
    do_it(chain);
    fails(evgpu_buf_freeze(buf), EVGPU_EINVAL, "written");
    evgpu_fill(chain = discarding(buf), buf, 0, 4, 1);
    do_it(chain);
    gives(evgpu_buf_freeze(buf), 0);
}

TEST(sharing, a_write_of_nothing_is_none_and_a_graph_s_discard_counts)
{
    for (int i = 0; i < 4; i++)
        only_real_writes_count(i & 1 ? run_as_graph : run_as_chain, i & 2);
}

TEST(sharing, freezing_waits_for_writers_even_cancelled_ones_but_not_for_readers)
{
    struct evgpu_buf *buf = written(shareable(SMALL), 1), *out = device_buf(SMALL);
    struct gate *writing = gate_new(), *reading = gate_new();
    struct outcome *writer = submit(step_set(chain_new(), buf, 2, writing));

    fails(evgpu_buf_freeze(buf), EVGPU_EBUSY, "writes");
    reach(writing);
    cancel(writer);
    ends_with(writer, EVGPU_ECANCELED);
    fails(evgpu_buf_freeze(buf), EVGPU_EBUSY, "writes");
    gate_open(writing);
    drain();

    struct outcome *reader = submit(step_add(chain_new(), out, written(buf, 3), 1, reading));

    reach(reading);
    gives(evgpu_buf_freeze(buf), 0);
    gate_open(reading);
    succeeds(reader);
    holds(out, 4);
}

TEST(sharing, a_spoiled_buffer_cannot_be_frozen_until_it_is_sound)
{
    struct evgpu_buf *buf = written(shareable(SMALL), 1);

    spoil(buf);
    fails(evgpu_buf_freeze(buf), EVGPU_EDEPEND, "spoiled");
    gives(evgpu_buf_mark_valid(buf), 0);
    gives(evgpu_buf_freeze(buf), 0);
    holds(buf, 1);
}

TEST(sharing, every_part_counts_for_freezing)
{
    struct evgpu_buf *buf = written(shareable(4 * SMALL), 1);
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_behind(gate);

    gives(evgpu_buf_partition(buf, SMALL), 0);
    evgpu_fill(chain, buf, 3 * SMALL, SMALL, 0);

    struct outcome *writer = submit(chain);

    fails(evgpu_buf_freeze(buf), EVGPU_EBUSY, "writes");
    cancel(writer);
    gate_open(gate);
    drain();
    fails(evgpu_buf_freeze(buf), EVGPU_EDEPEND, "part 3");
    gives(evgpu_buf_mark_valid(buf), 0);
    gives(evgpu_buf_freeze(buf), 0);
}

TEST(sharing, a_graph_that_writes_a_buffer_keeps_it_from_being_frozen)
{
    struct evgpu_buf *buf = written(shareable(SMALL), 1), *out = device_buf(SMALL);
    struct evgpu_chain *late = step_set(chain_new(), buf, 3, NULL), *chain = chain_new();
    struct evgpu_graph *writer, *reader, *none;

    gives(evgpu_graph_new(step_set(chain_new(), buf, 2, NULL), &writer), 0);
    gives(evgpu_graph_new(step_add(chain_new(), out, buf, 1, NULL), &reader), 0);
    fails(evgpu_buf_freeze(buf), EVGPU_EBUSY, "graph");
    evgpu_graph_free(writer);
    gives(evgpu_buf_freeze(buf), 0);
    fails(evgpu_graph_new(late, &none), EVGPU_EINVAL, "frozen");
    evgpu_launch_graph(chain, reader, NULL, 0);
    run(chain);
    holds(out, 2);
}

TEST(sharing, a_chain_that_writes_a_frozen_buffer_is_refused_even_if_it_was_built_before)
{
    struct evgpu_buf *buf = written(shareable(SMALL), 1);
    struct evgpu_chain *early = step_set(chain_new(), buf, 2, NULL), *discard = discarding(buf);

    gives(evgpu_buf_freeze(buf), 0);
    refused(early, EVGPU_EINVAL, "frozen");
    refused(discard, EVGPU_EINVAL, "frozen");
    refused(step_copy(chain_new(), buf, host_words(SMALL, 2)), EVGPU_EINVAL, "read-only");
    refused(discarding(buf), EVGPU_EINVAL, "read-only");
    holds(buf, 1);
}

TEST(sharing, a_discard_leaves_a_busy_shareable_buffer_its_memory)
{
    struct evgpu_buf *buf = written(shareable(SMALL), 1);
    struct gate *gate = gate_new();

    submit(step_copy(chain_behind(gate), host_buf(SMALL), buf));

    struct outcome *writer = submit(step_set(discarding(buf), buf, 2, NULL));

    cr_assert_eq(stats().device_used, SMALL);
    still_waits(writer);
    gate_open(gate);
    succeeds(writer);
    gives(evgpu_buf_freeze(buf), 0);
}

/* ---- Importing ---- */

struct loop_handle {
    struct evgpu *gpu;
    struct evgpu_device *dev;
    struct evgpu_buf *buf;
};

static struct loop_handle open_loop(const struct evgpu_device_opts *opts)
{
    fixture_open(NULL, opts);
    return (struct loop_handle){gpu, dev, NULL};
}

static void switch_to(const struct loop_handle *loop)
{
    gpu = loop->gpu;
    dev = loop->dev;
}

TEST(sharing, importing_says_what_is_wrong)
{
    struct evgpu_buf *buf = written(shareable(SMALL), 1), *none = buf;

    fails(evgpu_buf_import(dev, buf, &none), EVGPU_EINVAL, "frozen");
    cr_assert_null(none);
    fails(evgpu_buf_import(dev, wrap(EVGPU_BUF_HOST | EVGPU_BUF_READONLY, "x", 1, NULL), &none),
          EVGPU_EINVAL, "frozen");
    fails(evgpu_buf_import(dev, NULL, &none), EVGPU_EINVAL, "NULL");
    gives(evgpu_buf_freeze(buf), 0);
    fails(evgpu_buf_import(dev, buf, NULL), EVGPU_EINVAL, "NULL");
    gives(evgpu_buf_import(NULL, buf, &none), EVGPU_EINVAL);
    if (!target_is_cpu())
        fails(evgpu_buf_import(open_device("cpu", NULL), buf, &none), EVGPU_EINVAL,
              evgpu_device_name(dev));
    if (target_is_opencl())
        fails(evgpu_buf_import(dev, buf, &none), EVGPU_ENOTSUP, "opencl");

    struct evgpu_buf *unfrozen = written(shareable(SMALL), 1);

    free_handle();
    gives(evgpu_buf_freeze(unfrozen), EVGPU_ECLOSED);
    fixture_open(NULL, NULL);
    fails(evgpu_buf_import(dev, buf, &none), EVGPU_ECLOSED, "freed");
}

TEST_BARE(sharing, an_import_is_the_same_memory_read_only_and_counts_against_no_limit)
{
    needs_import();

    struct loop_handle owner = open_loop(NULL);
    struct evgpu_buf *original = frozen(MIB, 7), *empty = frozen(0, 0);
    void *address = address_of(original);

    open_loop(DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE, .device_limit = SMALL));

    struct evgpu_buf *buf = imported(original), *again = imported(buf);

    cr_assert(evgpu_buf_size(buf) == MIB && !evgpu_buf_data(buf));
    cr_assert(address_of(buf) == address && address_of(again) == address);
    cr_assert_eq(evgpu_buf_size(imported(empty)), 0);
    gives(evgpu_buf_status(buf), 0);
    gives(evgpu_buf_freeze(buf), 0);
    refused(discarding(buf), EVGPU_EINVAL, "read-only");
    holds(buf, 7);
    drop(buf);
    cr_assert(stats().device_used == 0 && stats().device_peak == 0 && stats().device_pooled == 0);

    struct evgpu *importer = gpu;

    switch_to(&owner);
    cr_assert_eq(stats().device_used, MIB);
    drop(original);
    cr_assert_eq(stats().device_used, 0);
    cr_assert_neq(address_of(frozen(MIB, 8)), address);
    evgpu_free(importer);
}

TEST_BARE(sharing, buffers_and_handles_go_in_any_order)
{
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

    needs_import();
    for (size_t round = 0; round < 2 * COUNT(orders); round++) {
        const int *order = orders[round / 2];
        struct loop_handle loops[3];

        for (size_t i = 0; i < COUNT(loops); i++) {
            loops[i] = open_loop(DEVICE_OPTS(NO_RESERVES));
            loops[i].buf = i ? imported(loops[i - 1].buf) : frozen(SMALL, 7);
        }
        for (size_t i = 0; i < COUNT(loops); i++) {
            switch_to(&loops[order[i]]);
            holds(loops[order[i]].buf, 7);
            if ((round + i) % 2) {
                drop(loops[order[i]].buf);
                written(shareable(SMALL), 8); /* it would take that memory, if it could */
            }
            free_handle();
        }
        fixture_close();
    }
}

TEST_BARE(sharing, the_last_holder_s_steps_keep_the_memory_and_its_pool_then_has_it)
{
    needs_import();

    struct loop_handle owner = open_loop(NULL);
    struct evgpu_buf *original = frozen(MIB, 7);
    void *address = address_of(original);

    open_loop(DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE));

    struct evgpu_buf *buf = imported(original), *out = host_buf(MIB);
    struct gate *gate = gate_new();
    struct outcome *reader = submit(step_copy(chain_behind(gate), out, buf));

    drop(buf);
    evgpu_free(owner.gpu);
    gate_open(gate);
    succeeds(reader);
    holds(out, 7);
    drain();
    buf = written(shareable(MIB), 8);
    cr_assert(address_of(buf) == address || stats().device_pooled == MIB);
    cr_assert_eq(stats().device_used, MIB);
    drop(buf);
    WAIT_UNTIL(stats().device_pooled == 0);
}

TEST_BARE(sharing, a_lost_device_s_importers_keep_the_memory_and_it_gets_no_new_ones)
{
    skip_unless(target_is_cpu(), "a GPU's fault loses every device that is open on it");

    struct loop_handle other = open_loop(NULL), owner = open_loop(NULL);
    struct evgpu_buf *original = frozen(SMALL, 7), *none;

    switch_to(&other);
    other.buf = imported(original);
    switch_to(&owner);
    lose_device();
    switch_to(&other);
    fails(evgpu_buf_import(dev, original, &none), EVGPU_ELOST, "lost");
    drop(original);
    evgpu_free(owner.gpu);
    holds(other.buf, 7);
}

/* ---- Four loops, which take turns to load new weights while all of them serve ---- */

enum { LOOPS = 4, IN_FLIGHT = 4, WEIGHTS_SIZE = 16 * KIB };

static struct {
    pthread_mutex_t lock;
    struct evgpu_buf *weights; /* the loader keeps its reference until all have imported them */
    void *address;
    uint32_t generation, importers, loops_left;
    uint32_t last_generation, first_to_leave; /* set before the loops start */
} board = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct request {
    struct evgpu_buf *result;
    uint32_t expected;
    bool pending;
};

struct server {
    uint32_t index, generation, answered;
    struct evgpu_buf *weights;
    struct request requests[IN_FLIGHT];
};

static _Thread_local struct server *self;

static void answer(int status, void *arg)
{
    struct request *request = arg;

    request->pending = false;
    if (status == EVGPU_ECANCELED)
        return;
    gives(status, 0);
    holds(request->result, request->expected);
    self->answered += request->expected == self->generation + 1;
}

static void keep_busy(void)
{
    for (size_t i = 0; i < IN_FLIGHT && self->weights; i++) {
        struct request *request = &self->requests[i];

        if (request->pending)
            continue;

        struct evgpu_chain *chain = chain_new();
        struct evgpu_buf *sum = evgpu_scratch(chain, EVGPU_BUF_DEVICE, WEIGHTS_SIZE);

        request->expected = self->generation + 1;
        request->pending = true;
        step_copy(step_add(chain, sum, self->weights, 1, NULL), request->result, sum);
        cr_assert_gt(evgpu_submit(chain, answer, request), 0);
    }
}

/* Requests on the old weights are still in flight. */
static void use_weights(struct evgpu_buf *weights, uint32_t generation)
{
    if (self->weights)
        drop(self->weights);
    self->weights = weights;
    self->generation = generation;
    self->answered = 0;
}

static void load_next(void)
{
    struct evgpu_buf *weights = frozen(WEIGHTS_SIZE, self->generation + 1);
    void *address = address_of(weights);

    use_weights(weights, self->generation + 1);
    pthread_mutex_lock(&board.lock);
    board.weights = weights;
    board.address = address;
    board.generation = self->generation;
    board.importers = 0;
    pthread_mutex_unlock(&board.lock);
}

/* Returns whether it is this loop's turn to leave. Each answers from every generation. */
static bool follow_the_board(void)
{
    pthread_mutex_lock(&board.lock);

    struct evgpu_buf *newest = board.weights;
    void *address = board.address;
    uint32_t generation = board.generation, gone = LOOPS - board.loops_left;
    bool all_have_it = board.importers == LOOPS - 1;

    pthread_mutex_unlock(&board.lock);
    if (self->weights && !self->answered)
        return false;
    if (generation > self->generation) {
        use_weights(imported(newest), generation);
        cr_assert_eq(address_of(self->weights), address);
        pthread_mutex_lock(&board.lock);
        board.importers++;
        pthread_mutex_unlock(&board.lock);
    } else if (all_have_it && generation == board.last_generation) {
        return (board.first_to_leave + gone) % LOOPS == self->index;
    } else if (all_have_it && generation % LOOPS == self->index) {
        load_next();
    }
    return false;
}

static void *serve(void *server)
{
    self = server;
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP),
                 DEVICE_OPTS(.device_reserve = MIB, .host_reserve = MIB));
    for (size_t i = 0; i < IN_FLIGHT; i++)
        self->requests[i].result = host_buf(WEIGHTS_SIZE);
    for (uint64_t began = now_us(); !follow_the_board(); turn()) {
        began = self->weights && !self->answered ? now_us() : began;
        hang_guard(began, "new weights, or the turn to leave", __FILE__, __LINE__);
        keep_busy();
    }
    keep_busy();
    if (self->index % 2)
        drop(self->weights);
    fixture_close();
    pthread_mutex_lock(&board.lock);
    board.loops_left--;
    pthread_mutex_unlock(&board.lock);
    return NULL;
}

TEST_BARE(sharing, four_loops_have_one_copy_of_weights_that_are_reloaded_under_load)
{
    needs_import();
    for (uint32_t round = 0; round < LOOPS; round++) {
        struct server servers[LOOPS] = {0};
        pthread_t threads[LOOPS];

        board.generation = 0;
        board.importers = LOOPS - 1;
        board.loops_left = LOOPS;
        board.last_generation = (uint32_t)rounds(1, 100) * LOOPS + 1;
        board.first_to_leave = round;
        for (uint32_t i = 0; i < LOOPS; i++) {
            servers[i].index = i;
            cr_assert_eq(pthread_create(&threads[i], NULL, serve, &servers[i]), 0);
        }
        for (size_t i = 0; i < LOOPS; i++) {
            cr_assert_eq(pthread_join(threads[i], NULL), 0);
            cr_assert(servers[i].generation == board.last_generation && servers[i].answered > 0);
        }
    }
}
