/* Whose turn it is: the most urgent chain first, and among equals the oldest, wherever steps
 * compete. */
#include <evgpu/cuda_interop.h>

#include "common.h"
#include "standin/standin.h"

enum { CHAINS = 6 };

static struct evgpu_chain *chain_with(int priority)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_chain_set_priority(chain, priority);
    return chain;
}

static void ended_in_order(struct outcome *const *outcomes, const int *order, size_t count)
{
    for (size_t i = 1; i < count; i++)
        cr_assert_lt(outcomes[order[i - 1]]->turn, outcomes[order[i]]->turn, "at place %zu", i);
}

static const int priorities[CHAINS] = {0, -100, 5, 0, 100, 5}, by_rank[CHAINS] = {4, 2, 5, 0, 3, 1};

TEST_WITH(turns, a_full_stream_takes_the_most_urgent_and_then_the_oldest, .stream_depth = 1)
{
    struct gate *gate = occupy(chain_on(0));
    struct outcome *outcomes[CHAINS];

    for (size_t i = 0; i < CHAINS; i++) {
        struct evgpu_chain *chain = chain_on(0);

        evgpu_chain_set_priority(chain, priorities[i]);
        outcomes[i] = submit(step_empty(chain));
    }

    struct evgpu_chain *leaver = chain_on(0);

    evgpu_chain_set_priority(leaver, 50);
    cancel(submit(step_empty(leaver)));
    gate_open(gate);
    drain();
    ended_in_order(outcomes, by_rank, CHAINS);
}

/* The younger is woken by the very step that makes room, before the line is served. */
TEST_WITH(turns, a_chain_that_comes_just_as_there_is_room_goes_behind_older_ones, .stream_depth = 1)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct gate *gate = gate_new();

    submit(step_hold(chain_on(0), EVGPU_OUT(x), gate));

    struct outcome *older = submit(step_empty(chain_on(0)));
    struct evgpu_chain *chain = chain_on(0);

    evgpu_fill(chain, x, 0, 0, 0);

    struct outcome *younger = submit(step_empty(chain));

    gate_open(gate);
    drain();
    cr_assert_lt(older->turn, younger->turn);
}

/* The writer parks on it, and lends, just as the other reader makes room. */
TEST_WITH(turns, a_chain_that_is_lent_priority_does_not_lose_its_turn_by_that, .stream_depth = 1)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_words(SMALL, 1);
    struct gate *gate = occupy(chain_on(0));
    struct evgpu_chain *chains[] = {chain_on(0), chain_on(0)}, *writer = chain_new();
    struct outcome *outcomes[2];

    for (size_t i = 0; i < 2; i++) {
        evgpu_chain_set_priority(chains[i], -5);
        outcomes[i] = submit(step_hold(chains[i], EVGPU_IN(i ? y : x), counter_new()));
    }
    submit(step_hold(chain_on(0), EVGPU_IN(x), counter_new()));
    evgpu_fill(writer, x, 0, 0, 0);
    submit(writer);
    gate_open(gate);
    drain();
    cr_assert_lt(outcomes[0]->turn, outcomes[1]->turn);
}

/* Each of the buffers needs a fill, and those have their chain's rank. */
TEST_WITH(turns, a_chain_that_reads_many_new_buffers_gets_them_all_cleared, .stream_depth = 1)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *unwritten[CHAINS];

    drop(device_words(CHAINS * SMALL, 7));
    for (size_t i = 0; i < CHAINS; i++) {
        unwritten[i] = device_buf(SMALL);
        step_copy(chain, host_buf(SMALL), unwritten[i]);
    }
    run(chain);
    for (size_t i = 0; i < CHAINS; i++)
        holds(unwritten[i], 0);
}

static int note_order(void *const *args, void *next)
{
    **(int **)next = *(const int *)args[0];
    ++*(int **)next;
    return 0;
}

TEST_BARE(turns, so_do_the_workers)
{
    struct gate *gate = gate_new();
    int order[CHAINS], *next = order;

    fixture_open(OPTS(.worker_threads = 1), NULL);
    submit(step_host_gate(chain_new(), gate));
    reach(gate);
    for (int i = 0; i < CHAINS; i++) {
        struct evgpu_chain *chain = chain_with(priorities[i]);

        evgpu_offload(chain, &EVGPU_VALUE(i), 1, note_order, &next);
        submit(chain);
    }
    gate_open(gate);
    drain();
    cr_assert_arr_eq(order, by_rank, sizeof order);
}

TEST_BARE(turns, an_older_chain_s_later_offload_goes_before_a_younger_one_s_first)
{
    struct gate *first = gate_new(), *second = gate_new();
    int order[2], *next = order, older = 1, younger = 2;

    fixture_open(OPTS(.worker_threads = 1), NULL);

    struct evgpu_chain *a = step_host_gate(chain_new(), first), *c = chain_new();

    evgpu_offload(a, &EVGPU_VALUE(older), 1, note_order, &next);
    evgpu_offload(c, &EVGPU_VALUE(younger), 1, note_order, &next);
    submit(a);
    submit(step_host_gate(chain_new(), second));
    submit(c);
    gate_open(first);
    RUN_UNTIL(gate_entered(second) && !stats().steps_waiting);
    gate_open(second);
    drain();
    cr_assert(order[0] == older && order[1] == younger);
}

static struct gate *launched;
static unsigned launched_by_then[CHAINS];

static void note_launches(struct outcome *outcome)
{
    *(unsigned *)outcome->arg = gate_entered(launched);
}

TEST_WITH(turns, long_chains_end_one_after_another, .compute_streams = 1, .stream_depth = 4)
{
    enum { STEPS = 100, DEPTH = 4 };

    launched = counter_new();
    for (size_t i = 0; i < CHAINS; i++) {
        struct evgpu_chain *chain = chain_new();

        for (int step = 0; step < STEPS; step++)
            step_gate(chain, launched);

        struct outcome *outcome = submit(chain);

        outcome->then = note_launches;
        outcome->arg = &launched_by_then[i];
    }
    drain();
    for (unsigned i = 0; i < CHAINS; i++)
        cr_assert_leq(launched_by_then[i], (i + 1) * STEPS + DEPTH, "chain %u", i);
}

TEST_WITH(turns, readers_of_one_writer_spread_over_the_idle_streams, .compute_streams = 2,
          .stream_depth = 8)
{
    enum { READERS = 100, DEPTH = 8 };
    struct gate *writer = gate_new(), *slow = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);
    struct tally tally = {0};

    submit(step_hold(chain_new(), EVGPU_OUT(x), writer));
    submit(step_hold(chain_new(), EVGPU_IN(x), slow));
    for (int i = 0; i < READERS; i++)
        submit_counted(step_hold(chain_new(), EVGPU_IN(x), NULL), &tally);
    gate_open(writer);
    RUN_UNTIL(tally.calls >= READERS - DEPTH);
    gate_open(slow);
    drain();
}

TEST_WITH(turns, an_urgent_chain_passes_a_flood_with_every_kind_of_step, .compute_streams = 1,
          .stream_depth = 4)
{
    struct evgpu_buf *x = device_buf(SMALL), *in = host_words(SMALL, 1), *out = host_buf(SMALL);
    struct gate *gate = occupy(chain_new());
    struct tally flood = {0};

    for (int i = 0; i < 100; i++)
        submit_counted(step_empty(chain_new()), &flood);
    run(step_copy(step_add(step_copy(chain_with(1), x, in), x, x, 2, NULL), out, x));
    holds(out, 3);
    cr_assert_eq(flood.calls, 0);
    gate_open(gate);
    drain();
}

static int enqueue_gate(struct CUstream_st *stream, void *const *args, void *gate)
{
    (void)stream;
    return gate_step(args, gate);
}

static int enqueue_note(struct CUstream_st *stream, void *const *args, void *next)
{
    (void)stream;
    return note_order(args, next);
}

TEST(turns, the_driver_gets_an_urgent_step_before_those_that_were_handed_over_earlier)
{
    int order[3], *next = order;

    skip_unless(target_is_cuda(), "only on CUDA can a test see the order of the driver's calls");

    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_new();

    evgpu_cuda_enqueue(chain, NULL, 0, enqueue_gate, gate);
    submit(chain);
    reach(gate);
    for (int i = 0; i < 3; i++) {
        int priority = i == 1; /* neither the first to come nor the last */

        /* Left to itself, an ordinary one would go behind the first function, on its stream. */
        chain = priority ? chain_with(priority) : chain_on(i);
        evgpu_cuda_enqueue(chain, &EVGPU_VALUE(priority), 1, enqueue_note, &next);
        submit(chain);
        run(step_empty(chain_on(1))); /* by now the submitter has passed it on */
    }
    gate_open(gate);
    drain();
    cr_assert(order[0] == 1 && order[1] == 0 && order[2] == 0);
}

TEST_WITH(turns, an_urgent_chain_that_waits_for_ordinary_work_holds_up_no_other,
          .compute_streams = 1)
{
    struct evgpu_buf *x = device_buf(SMALL), *out = host_buf(SMALL);
    struct gate *gate = gate_new();

    submit(step_set(chain_new(), x, 4, gate));
    reach(gate);

    struct outcome *dependent = submit(step_copy(chain_with(1), out, x));

    run(step_empty(chain_with(1)));
    gate_open(gate);
    succeeds(dependent);
    holds(out, 4);
}

TEST(turns, a_slow_urgent_kernel_leaves_the_idle_streams_to_other_urgent_chains)
{
    occupy(chain_with(1));
    run(step_empty(step_empty(chain_with(1))));
}

/* The first in that line cannot leave the urgent stream, where its kernel is. */
TEST_WITH(turns, a_stream_that_comes_free_goes_to_those_in_line_for_the_urgent_one,
          .compute_streams = 1, .stream_depth = 1)
{
    struct gate *ordinary = occupy(chain_new()), *urgent = gate_new();

    submit(step_empty(step_gate(chain_with(1), urgent)));

    struct outcome *outcomes[] = {submit(step_empty(chain_new())),
                                  submit(step_empty(chain_with(1))),
                                  submit(step_empty(chain_with(2)))};

    gate_open(ordinary);
    succeeds(outcomes[0]);
    ended_in_order(outcomes, (const int[]){2, 1, 0}, COUNT(outcomes));
    gate_open(urgent);
}

/* The older chain keeps both the compute stream and the one for copies that follow its kernels. */
TEST_WITH(turns, a_copy_whose_kernel_has_ended_does_not_wait_for_a_later_one, .compute_streams = 1,
          .stream_depth = 1)
{
    const size_t size = 128 * KIB; /* too big for its kernel's stream on a GPU */
    struct evgpu_buf *x = device_buf(size), *y = device_buf(size);
    struct evgpu_buf *outs[] = {host_buf(size), host_buf(size)};
    struct gate *first = gate_new(), *later = gate_new();
    struct evgpu_chain *older = step_hold(chain_new(), EVGPU_OUT(x), first);

    step_hold(step_copy(older, outs[0], x), EVGPU_OUT(y), later);
    submit(step_copy(older, outs[0], y));

    struct outcome *copy = submit(step_copy(chain_new(), outs[1], x));

    gate_open(first);
    succeeds(copy);
    gate_open(later);
}

TEST_WITH(turns, a_quick_copy_does_not_wait_in_line_behind_kernels, .compute_streams = 1,
          .stream_depth = 1)
{
    struct evgpu_buf *x = device_buf(SMALL), *out = host_buf(SMALL);
    struct gate *first = gate_new(), *later = gate_new();

    submit(step_hold(chain_new(), EVGPU_OUT(x), first));
    submit(step_gate(chain_new(), later));

    struct outcome *copy = submit(step_copy(chain_new(), out, x));

    gate_open(first);
    succeeds(copy);
    gate_open(later);
}

TEST_WITH(turns, background_work_fills_a_quarter_of_a_stream, .compute_streams = 1,
          .stream_depth = 16)
{
    struct gate *gate = occupy(chain_with(-1));

    for (int i = 0; i < 20; i++)
        submit(step_empty(chain_with(-1)));
    settle();
    cr_assert_eq(stats().steps_running, 4);
    submit(step_empty(chain_new()));
    cr_assert_eq(stats().steps_running, 5);
    gate_open(gate);
}

/* No chain waits for the uploads. If no waiter did, only the watchdog would find them ended. */
TEST_WITH(turns, background_work_does_not_wait_behind_steps_that_have_ended, .stream_depth = 16)
{
    skip_unless(target_is_standin(), "needs the stand-in's count of waiters");

    struct gate *gate = gate_new();
    struct evgpu_buf *in = host_buf(128 * KIB), *x = device_buf(128 * KIB);
    struct evgpu_chain *chain = chain_new();

    module();
    standin()->set("pause=upload");
    for (int i = 0; i < 6; i++)
        step_copy(chain, x, in);
    submit(step_gate(chain, gate));
    RUN_UNTIL(standin()->count("sleepers") == 2);
    standin()->set("pause=none");
    reach(gate);
    run(step_copy(chain_with(-1), device_buf(128 * KIB), in));
    gate_open(gate);
}

/* The one worker is at a gate, with ordinary offloads and then a background one in line. If the
 * loan has to move on, another chain with the same flags has it first. */
static void background_goes_first_when(void (*wait_for_it)(struct evgpu_buf *x), unsigned flags,
                                       bool loan_moves_on)
{
    struct gate *gate = gate_new(), *ahead = gate_new();
    int order[2], *next = order, ordinary = 1, background = 2;

    fixture_open(OPTS(.worker_threads = 1), NULL);

    struct evgpu_device *own = dev;
    struct evgpu_buf *x = host_buf(SMALL);
    struct evgpu_chain *chain = chain_with(-5);

    dev = open_device("cpu", NULL);
    submit(step_host_gate(chain_new(), gate));
    reach(gate);

    struct evgpu_chain *other = chain_new();

    evgpu_offload(other, &EVGPU_VALUE(ordinary), 1, note_order, &next);
    submit(other);
    dev = own;
    if (loan_moves_on) {
        other = step_gate(chain_new(), ahead);
        evgpu_chain_set_flags(other, flags);
        submit(other);
    }
    evgpu_chain_set_flags(chain, flags);
    evgpu_offload(chain, (struct evgpu_arg[]){EVGPU_VALUE(background), EVGPU_OUT(x)}, 2, note_order,
                  &next);
    submit(chain);
    wait_for_it(x);
    gate_open(ahead);
    RUN_UNTIL(stats().chains_succeeded == loan_moves_on);
    settle();
    gate_open(gate);
    drain();
    cr_assert(order[0] == background && order[1] == ordinary);
}

static void through_another_chain(struct evgpu_buf *x)
{
    struct evgpu_buf *y = host_buf(SMALL);

    submit(step_copy(chain_with(-5), y, x));
    submit(step_copy(chain_with(9), host_buf(SMALL), y));
}

static void after_all(struct evgpu_buf *x)
{
    struct evgpu_chain *chain = chain_with(9);

    (void)x;
    evgpu_chain_set_flags(chain, EVGPU_CHAIN_AFTER_ALL);
    submit(chain);
}

static void behind_its_barrier(struct evgpu_buf *x)
{
    (void)x;
    submit(chain_with(9));
}

TEST_BARE(lending, goes_along_the_chains_that_an_urgent_one_waits_for)
{
    background_goes_first_when(through_another_chain, 0, false);
}

TEST_BARE(lending, goes_from_a_chain_that_waits_for_all_before_it)
{
    background_goes_first_when(after_all, 0, false);
}

TEST_BARE(lending, moves_on_to_each_of_those_in_turn)
{
    background_goes_first_when(after_all, 0, true);
}

TEST_BARE(lending, goes_to_a_barrier)
{
    background_goes_first_when(behind_its_barrier, EVGPU_CHAIN_BEFORE_ALL, false);
}

TEST_BARE(lending, moves_on_to_the_next_barrier)
{
    background_goes_first_when(behind_its_barrier, EVGPU_CHAIN_BEFORE_ALL, true);
}

TEST(turns, an_urgent_done_comes_before_those_that_are_due_already)
{
    struct outcome *ordinary = submit(chain_new()), *urgent = submit(chain_with(1));

    drain();
    cr_assert_lt(urgent->turn, ordinary->turn);
}

TEST(turns, a_priority_out_of_range_is_refused)
{
    refused(chain_with(101), EVGPU_EINVAL, "-100 to 100");
    refused(chain_with(-101), EVGPU_EINVAL, "-100 to 100");
    evgpu_chain_set_priority(NULL, 1);
}

/* The first few are let through one at a time, each after longer than a tick of the kernel's clock.
 * By then the rest have to run side by side, each chain still in order. */
TEST_WITH(turns, launches_that_were_quick_and_turn_slow_are_shared_out, .compute_streams = 4)
{
    enum { SLOW_FIRST = 3, BURST = 4 };
    struct gate *first[SLOW_FIRST], *rest = gate_new();
    struct evgpu_buf *bufs[BURST];

    skip_unless(target_is_cpu(), "only the CPU device places quick launches together");
    for (size_t i = 0; i < BURST; i++)
        bufs[i] = device_buf(4);
    for (int i = 0; i < 200; i++)
        run(step_add(step_set(step_gate(chain_new(), NULL), bufs[0], 1, NULL), bufs[0], bufs[0], 1,
                     NULL));
    for (size_t i = 0; i < SLOW_FIRST; i++)
        submit(step_gate(chain_new(), first[i] = gate_new()));
    for (uint32_t i = 0; i < BURST; i++)
        submit(step_add(step_set(step_gate(chain_new(), rest), bufs[i], i, NULL), bufs[i], bufs[i],
                        10, NULL));
    for (size_t i = 0; i < SLOW_FIRST; i++) {
        reach(first[i]);

        uint64_t began = now_us();

        RUN_UNTIL(now_us() - began > 11000);
        gate_open(first[i]);
    }
    RUN_UNTIL(gate_entered(rest) > 1);
    gate_open(rest);
    for (uint32_t i = 0; i < BURST; i++)
        holds(bufs[i], i + 10);
}
