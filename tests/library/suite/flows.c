/* Big copies move in pieces: a small one overtakes them and a cancel stops them, in each direction
 * and for each kind of memory. The stand-in's pause holds the pieces that have been queued. */
#include <event2/buffer.h>
#include <evgpu/libevent.h>
#include <string.h>
#include <sys/mman.h>

#include "common.h"
#include "standin/standin.h"

#define BIG (20 * MIB + 4)
/* A copy that is overtaken still gets the chunks that the other cannot use, and goes on while a
 * worker of the other's waits for a core. So it has to be much the longer of the two. */
#define OVERTAKEN (84 * MIB)
#define OVERTAKING (9 * MIB)

enum memory { PINNED, PAGEABLE };

static struct evgpu_buf *host_of(enum memory kind, size_t size)
{
    return kind == PINNED ? host_buf(size) : wrap(EVGPU_BUF_HOST, memory_new(size), size, NULL);
}

static struct evgpu_buf *last_target;

static struct evgpu_chain *transfer(struct evgpu_chain *chain, bool up, enum memory kind,
                                    size_t size)
{
    struct evgpu_buf *host = host_of(kind, size);
    struct evgpu_buf *x = pool_buf(EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED, size);

    last_target = up ? x : host;
    return step_copy(chain, last_target, up ? host : x);
}

static uint64_t copies_queued(bool up)
{
    return standin()->count(up ? "cuMemcpyHtoDAsync" : "cuMemcpyDtoHAsync");
}

static void open_with_room(void)
{
    skip_unless(target_is_standin(), "needs the stand-in's pause");
    fixture_open(NULL, DEVICE_OPTS(.device_reserve = 96 * MIB, .host_reserve = 96 * MIB));
}

/* The driver calls for two pieces of 4 MiB. Pageable memory goes in chunks of 1, of which a
 * download gets only two until one has been drained. */
static uint64_t first_calls(bool up, enum memory kind)
{
    return kind == PAGEABLE && up ? 8 : 2;
}

/* Submits a big copy, and returns once its first two pieces wait in the driver. */
static struct outcome *start_sized(bool up, enum memory kind, size_t size)
{
    uint64_t before = copies_queued(up);

    standin()->set("pause=upload+download");

    struct outcome *big = submit(transfer(chain_new(), up, kind, size));

    RUN_UNTIL(copies_queued(up) == before + first_calls(up, kind));
    return big;
}

static struct outcome *start_big(bool up, enum memory kind)
{
    return start_sized(up, kind, BIG);
}

static void each_kind(void (*check)(bool up, enum memory kind))
{
    for (int i = 0; i < 4; i++) {
        open_with_room();
        check(i & 1, i & 2 ? PAGEABLE : PINNED);
        fixture_close();
    }
}

static void small_goes_third(bool up, enum memory kind)
{
    uint64_t with_small = copies_queued(up) + first_calls(up, kind) + 1;
    struct outcome *big = start_big(up, kind);
    struct outcome *small = submit(transfer(chain_new(), up, kind, 4 * KIB));

    RUN_UNTIL(copies_queued(up) == with_small);
    settle();
    cr_assert_eq(copies_queued(up), with_small);
    standin()->set("pause=none");
    succeeds(small);
    succeeds(big);
    cr_assert_gt(copies_queued(up), with_small);
}

TEST_BARE(flows, a_small_copy_is_queued_behind_two_pieces)
{
    each_kind(small_goes_third);
}

TEST_BARE(flows, a_middling_copy_and_a_staged_one_wait_while_two_pieces_are_queued)
{
    open_with_room();
    start_sized(true, PINNED, 20 * MIB); /* whole pieces, which leave no room */
    submit(transfer(chain_new(), true, PINNED, MIB));
    submit(transfer(chain_new(), true, PAGEABLE, 2 * MIB));
    submit(transfer(chain_new(), true, PINNED, 4 * KIB));
    RUN_UNTIL(copies_queued(true) >= 2 + 1);
    settle();
    cr_assert_eq(copies_queued(true), 2 + 1);
    standin()->set("pause=none");
    drain();
    cr_assert_eq(stats().bytes_uploaded, 23 * MIB + 4 * KIB);
}

/* Each has two pieces of 2.5 MiB. Pieces of 4 and 1 would be queued only two at a time. */
TEST_BARE(flows, copies_of_little_over_a_piece_keep_nearly_two_pieces_worth_queued)
{
    open_with_room();
    standin()->set("pause=upload");
    submit(transfer(chain_new(), true, PINNED, 8 * MIB)); /* whole, and the rest become flows */
    for (int i = 0; i < 3; i++)
        submit(transfer(chain_new(), true, PINNED, 5 * MIB));
    RUN_UNTIL(copies_queued(true) >= 1 + 3);
    settle();
    cr_assert_eq(copies_queued(true), 1 + 3);
    standin()->set("pause=none");
    drain();
    cr_assert_eq(stats().bytes_uploaded, 23 * MIB);
}

static void cancel_stops_it(bool up, enum memory kind)
{
    uint64_t before = copies_queued(up);
    struct outcome *big = start_big(up, kind);

    cancel(big);
    ends_with(big, EVGPU_ECANCELED);
    settle();
    cr_assert_eq(stats().chains_held, 1, "its memory was let go under two pieces");
    standin()->set("pause=none");
    drain();
    cr_assert_eq(copies_queued(up), before + first_calls(up, kind));
    cr_assert_eq(stats().bytes_uploaded + stats().bytes_downloaded, 0);
}

TEST_BARE(flows, a_cancel_stops_one_at_the_next_piece)
{
    each_kind(cancel_stops_it);
}

static void urgent_ends_first(bool up, enum memory kind)
{
    struct outcome *older = start_sized(up, kind, OVERTAKEN);
    struct evgpu_chain *chain = transfer(chain_new(), up, kind, OVERTAKING);

    evgpu_chain_set_priority(chain, 1);

    struct outcome *urgent = submit(chain);

    settle();
    standin()->set("pause=none");
    drain();
    cr_assert(!older->status && !urgent->status);
    cr_assert_lt(urgent->turn, older->turn, "up %d, kind %d", up, kind);
}

TEST_BARE(flows, an_urgent_one_overtakes_an_older_one)
{
    each_kind(urgent_ends_first);
}

TEST_BARE(flows, a_crowd_of_younger_single_pieces_does_not_starve_one)
{
    skip_unless(target_is_standin(), "needs the stand-in's pause");
    fixture_open(NULL, DEVICE_OPTS(.device_reserve = 128 * MIB, .host_reserve = 48 * MIB));

    struct evgpu_buf *in = host_buf(260 * KIB);
    struct outcome *big = start_big(true, PINNED), *last = NULL;

    for (int i = 0; i < 300; i++)
        last = submit(step_copy(chain_new(), device_buf(260 * KIB), in));
    standin()->set("pause=none");
    drain();
    cr_assert(!big->status && !last->status);
    cr_assert_lt(big->turn, last->turn);
}

/* They wait behind one gate, so that the copies have not ended before the fill starts. */
static void fill_ends_early(int priority)
{
    struct evgpu_buf *from = host_of(PAGEABLE, BIG);
    struct evgpu_buf *filled = host_of(PAGEABLE, SMALL);
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_behind(gate);
    struct outcome *copies[8];

    evgpu_fill(chain, from, 0, 0, 0);
    submit(chain);
    for (size_t i = 0; i < COUNT(copies); i++) {
        evgpu_chain_set_priority(chain = chain_new(), priority);
        copies[i] = submit(step_copy(chain, host_of(PAGEABLE, BIG), from));
    }
    evgpu_call(chain = chain_new(), &EVGPU_IN(from), 1, count_step, &(unsigned){0});
    evgpu_fill(chain, filled, 0, SMALL, 1);
    evgpu_chain_set_priority(chain, priority);

    struct outcome *fill = submit(chain);

    gate_open(gate);
    drain();
    cr_assert(!fill->status && !copies[6]->status);
    cr_assert_lt(fill->turn, copies[6]->turn);
}

TEST_BARE(flows, a_fill_of_host_memory_does_not_wait_for_the_end_of_big_copies)
{
    for (int priority = -1; priority <= 0; priority++) {
        fixture_open(NULL, NULL);
        fill_ends_early(priority);
        fixture_close();
    }
}

static bool is_touched(void *page)
{
    unsigned char state;

    return mincore(page, 1, &state) == 0 && state & 1;
}

TEST_BARE(flows, an_urgent_copy_does_not_wait_for_the_end_of_big_fills)
{
    enum { COPIERS = 4, SIZE = 256 << 20 };

    skip_unless(!target_is_cpu(), "on the CPU device a fill is a kernel's equal");
    fixture_open(NULL, NULL);

    struct evgpu_chain *urgent = transfer(chain_new(), true, PAGEABLE, 512 * KIB);
    struct outcome *fills[COPIERS];
    char *memory = mmap(NULL, (size_t)COPIERS * SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    cr_assert_neq(memory, MAP_FAILED);
    madvise(memory, (size_t)COPIERS * SIZE, MADV_NOHUGEPAGE); /* or one fill could touch two */
    for (size_t i = 0; i < COPIERS; i++) {
        struct evgpu_chain *chain = chain_new();

        evgpu_fill(chain, wrap(EVGPU_BUF_HOST, memory + i * SIZE, SIZE, NULL), 0, SIZE, 1);
        fills[i] = submit(chain);
    }
    for (size_t i = 0; i < COPIERS; i++)
        RUN_UNTIL(is_touched(memory + i * SIZE + MIB));
    evgpu_chain_set_priority(urgent, 1);
    run(urgent);
    turn(); /* an urgent done goes before others that are due */
    for (size_t i = 0; i < COPIERS; i++) {
        cr_assert_eq(fills[i]->calls, 0);
        evgpu_cancel(gpu, fills[i]->id);
    }
    fixture_close();
    munmap(memory, (size_t)COPIERS * SIZE);
}

struct flood {
    struct evgpu_buf *to, *from;
    const struct outcome *until;
    unsigned copies;
};

static void flood_on(int status, void *arg)
{
    struct flood *flood = arg;

    gives(status, 0);
    flood->copies++;
    if (!flood->until || !flood->until->calls)
        evgpu_submit(step_copy(chain_new(), flood->to, flood->from), flood_on, flood);
}

/* The stand-in's engines stay with a stream, and at this rate the flood's is never empty. */
static void passes_a_flood(bool up, size_t size, struct evgpu_chain *(*probe)(bool up))
{
    struct flood floods[48];

    open_with_room();
    module();
    for (size_t i = 0; i < COUNT(floods); i++) {
        struct evgpu_buf *host = host_buf(size), *x = device_buf(size);

        floods[i] = (struct flood){up ? x : host, up ? host : x, NULL, 0};
    }
    standin()->set("copy_mbps=200");
    for (size_t i = 0; i < COUNT(floods); i++)
        flood_on(0, &floods[i]);

    struct outcome *done = submit(probe(up));

    for (size_t i = 0; i < COUNT(floods); i++)
        floods[i].until = done;
    succeeds(done);
    cr_assert_lt(stats().bytes_uploaded + stats().bytes_downloaded, 64 * MIB);
    standin()->set("copy_mbps=0");
    drain();
    fixture_close();
}

TEST_BARE(flows, middling_copies_that_come_again_and_again_take_turns)
{
    struct flood floods[40];
    struct outcome over = {0};

    open_with_room();
    for (size_t i = 0; i < COUNT(floods); i++)
        floods[i] = (struct flood){device_buf(MIB), host_buf(MIB), &over, 0};
    standin()->set("pause=upload");
    for (size_t i = 0; i < COUNT(floods); i++)
        flood_on(0, &floods[i]);
    standin()->set("pause=none,copy_mbps=1000");
    RUN_UNTIL(floods[COUNT(floods) - 1].copies > 3);
    over.calls = 1;
    cr_assert_leq(floods[0].copies, 6);
    drain();
}

static struct evgpu_chain *urgent_copy(bool up)
{
    struct evgpu_chain *chain = transfer(chain_new(), up, PINNED, 4 * KIB);

    evgpu_chain_set_priority(chain, 1);
    return chain;
}

static struct evgpu_chain *copy_after_kernel(bool up)
{
    return transfer(step_empty(chain_new()), up, PINNED, 4 * KIB);
}

TEST_BARE(flows, an_endless_flood_of_copies_lets_another_stream_have_the_engine)
{
    passes_a_flood(true, 512 * KIB, urgent_copy);
    passes_a_flood(false, 256 * KIB, urgent_copy);
    passes_a_flood(false, 512 * KIB, copy_after_kernel);
    passes_a_flood(true, 256 * KIB, copy_after_kernel);
}

static void borrower_ends_first(bool up, enum memory kind)
{
    struct outcome *older = start_sized(up, kind, OVERTAKEN);
    struct outcome *borrower = submit(transfer(chain_new(), up, kind, OVERTAKING));
    struct evgpu_chain *lender = chain_new();

    evgpu_chain_set_priority(lender, 1);
    evgpu_fill(lender, last_target, 0, 0, 0);
    submit(lender);
    settle();
    standin()->set("pause=none");
    drain();
    cr_assert(!older->status && !borrower->status);
    cr_assert_lt(borrower->turn, older->turn);
}

TEST_BARE(flows, so_does_one_that_an_urgent_chain_comes_to_wait_for)
{
    each_kind(borrower_ends_first);
}

static void needs_no_dispatch(bool up, enum memory kind)
{
    uint64_t before = copies_queued(up);
    struct outcome *big = start_big(up, kind);

    standin()->set("pause=none");
    WAIT_UNTIL(copies_queued(up) > before + 2 && readable(evgpu_fd(gpu), 0));
    succeeds(big);
}

TEST_BARE(flows, one_goes_on_while_the_loop_is_away)
{
    each_kind(needs_no_dispatch);
}

TEST_BARE(flows, one_that_is_stopped_spoils_its_target_and_one_still_in_line_is_let_go_at_once)
{
    open_with_room();

    struct evgpu_buf *x = device_buf(BIG), *y = device_buf(BIG), *in = host_buf(BIG);

    standin()->set("pause=upload");

    struct outcome *first = submit(step_copy(chain_new(), x, in));
    struct outcome *second = submit(step_copy(chain_new(), y, in));

    RUN_UNTIL(copies_queued(true) == 2);
    cancel(second);
    RUN_UNTIL(evgpu_buf_status(y) == EVGPU_EDEPEND);
    cancel(first);
    standin()->set("pause=none");
    drain();
    gives(evgpu_buf_status(x), EVGPU_EDEPEND);
}

TEST_BARE(flows, a_crowd_of_middling_copies_queues_no_more_than_a_few_pieces)
{
    open_with_room();

    struct evgpu_buf *in = host_buf(MIB);

    standin()->set("pause=upload");
    for (int i = 0; i < 40; i++)
        submit(step_copy(chain_new(), device_buf(MIB), in));
    RUN_UNTIL(copies_queued(true) >= 16);
    settle();
    cr_assert_eq(copies_queued(true), 16, "two pieces' worth as steps, and as much as flows");
    standin()->set("pause=none");
    drain();
    cr_assert_eq(stats().bytes_uploaded, 40 * MIB);
}

TEST_BARE(flows, a_pinned_copy_on_a_chosen_stream_is_not_cut)
{
    open_with_room();
    run(transfer(chain_all_on(0), true, PINNED, BIG));
    cr_assert_eq(copies_queued(true), 1);
}

TEST_BARE(flows, a_fault_ends_one_and_its_memory_is_reported_as_lost)
{
    open_with_room();
    standin()->set("pause=upload");

    struct outcome *release = outcome_once();
    struct evgpu_buf *in = wrap(EVGPU_BUF_HOST, memory_new(BIG), BIG, release);
    struct outcome *big = submit(step_copy(chain_new(), device_buf(BIG), in));

    drop(in);
    RUN_UNTIL(copies_queued(true) == first_calls(true, PAGEABLE));
    standin()->set("fault=0");
    ends_with(big, EVGPU_ELOST);
    ends_with(release, EVGPU_ELOST);
}

TEST(flows, big_copies_keep_their_bytes_their_order_and_their_measure)
{
    struct evgpu_buf *in = host_buf(BIG), *out = host_buf(BIG), *x = device_buf(BIG);
    struct evgpu_chain *chain = step_copy(step_copy(chain_new(), x, in), out, x);
    uint64_t nanoseconds = 0;

    pattern_write(evgpu_buf_data(in), BIG, 1);
    evgpu_chain_measure(chain, &nanoseconds);

    struct outcome *there_and_back = submit(chain);

    chain = chain_new();
    evgpu_fill(chain, in, 0, EVGPU_TO_END, 0);
    evgpu_fill(chain, x, 0, EVGPU_TO_END, 0);
    run(chain);
    succeeds(there_and_back);
    cr_assert(pattern_found(evgpu_buf_data(out), BIG, 1));
    cr_assert(nanoseconds > 0 && stats().bytes_staged == 0);
}

TEST(small_copies, more_than_their_slots_hold_all_arrive)
{
    enum { COPIES = 100 };
    struct evgpu_buf *outs[COPIES];

    for (size_t i = 0; i < COPIES; i++) {
        size_t size = 64 * KIB - i * 601;
        struct evgpu_buf *in = host_of(PAGEABLE, size), *x = device_buf(size);

        pattern_write(evgpu_buf_data(in), size, i);
        outs[i] = host_of(PAGEABLE, size);
        submit(step_copy(step_copy(chain_new(), x, in), outs[i], x));
    }
    drain();
    for (size_t i = 0; i < COPIES; i++)
        cr_assert(pattern_found(evgpu_buf_data(outs[i]), evgpu_buf_size(outs[i]), i), "%zu", i);
}

TEST(small_copies, need_no_worker_and_no_dispatch_between_their_steps)
{
    struct evgpu_buf *in = host_of(PAGEABLE, 4 * KIB), *out = host_of(PAGEABLE, 4 * KIB);
    struct evgpu_buf *x = device_buf(4 * KIB);
    struct outcome *done =
        submit(step_copy(step_add(step_copy(chain_new(), x, in), x, x, 5, NULL), out, x));

    cr_assert_eq(stats().steps_waiting, 0);
    succeeds(done);
    holds(out, 5);
    cr_assert_eq(count_threads("evgpu-copy") + count_threads("evgpu-pacer"), 0);
}

TEST(small_copies, give_their_slots_back)
{
    struct evgpu_buf *pageable = host_of(PAGEABLE, 64 * KIB), *x = device_buf(64 * KIB);

    for (int i = 0; i < 40; i++)
        run(step_copy(step_copy(chain_new(), x, pageable), pageable, x));
    cr_assert_eq(count_threads("evgpu-copy") + count_threads("evgpu-pacer"), 0);
}

TEST(small_copies, what_follows_a_download_waits_until_the_loop_has_put_its_bytes_in_place)
{
    skip_unless(target_is_cuda(), "needs a device that stages pageable memory");

    struct evgpu_buf *x = device_words(SMALL, 9), *pageable = host_of(PAGEABLE, SMALL);
    struct gate *next = counter_new();
    struct outcome *done = submit(step_gate(step_copy(chain_new(), pageable, x), next));

    readable(-1, 20); /* a kernel that did not wait would run now */
    cr_assert_eq(gate_entered(next), 0);
    succeeds(done);
    cr_assert_eq(gate_entered(next), 1);
    holds(pageable, 9);
}

/* The library does not know whose bytes an evbuffer has, so only the chain's order protects them.
 */
TEST(small_copies, an_upload_sees_what_its_chain_downloaded_through_an_alias)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL), *y = device_buf(SMALL), *z = device_buf(SMALL);
    struct evgpu_buf *pinned = host_words(SMALL, 0), *other = host_buf(SMALL);
    struct evgpu_chain *chain = step_copy(step_set(chain_new(), x, 9, gate), pinned, x);
    struct evbuffer *reference = evbuffer_new();
    struct evgpu_buf *alias;

    evbuffer_add_reference(reference, evgpu_buf_data(pinned), SMALL, NULL, NULL);
    gives(evgpu_buf_from_evbuffer(dev, reference, SMALL, &alias), 0);
    evbuffer_free(reference);

    struct outcome *done = submit(step_copy(step_copy(chain, z, other), y, keep(alias)));

    reach(gate);
    still_waits(done);
    gate_open(gate);
    succeeds(done);
    holds(y, 9);
}

TEST(flows, a_download_behind_its_kernel_lines_up_behind_those_that_wait_as_flows)
{
    skip_unless(target_is_standin(), "needs the stand-in's paused downloads");

    struct evgpu_buf *big = device_words(80 * MIB, 1), *x = device_words(MIB, 2);
    struct evgpu_buf *first = host_buf(80 * MIB), *second = host_buf(MIB);
    struct gate *gate = gate_new();

    run(step_copy(step_copy(step_empty(chain_new()), first, big), second, x));
    standin()->set("pause=download");
    submit(step_copy(chain_new(), first, big));

    uint64_t waits = stats().waits_issued;
    struct outcome *done = submit(step_copy(step_set(chain_new(), x, 3, gate), second, x));

    reach(gate);
    cr_assert_eq(stats().waits_issued, waits, "it went on the kernel's companion");
    gate_open(gate);
    standin()->set("pause=none");
    succeeds(done);
    holds(second, 3);
}
