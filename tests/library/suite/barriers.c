/* EVGPU_CHAIN_AFTER_ALL and EVGPU_CHAIN_BEFORE_ALL. No two chains here share a buffer. */
#include "common.h"

enum { ALONE = EVGPU_CHAIN_AFTER_ALL | EVGPU_CHAIN_BEFORE_ALL };

static struct evgpu_chain *flagged(struct evgpu_chain *chain, unsigned flags)
{
    evgpu_chain_set_flags(chain, flags);
    return chain;
}

TEST(after_all, waits_for_each_earlier_chain_on_any_stream_or_worker)
{
    for (unsigned slowest = 0; slowest < 3; slowest++) {
        struct gate *gates[] = {occupy(chain_on(0)), occupy(chain_on(1)), gate_new()};
        struct gate *ran = counter_new();

        submit(step_host_gate(chain_new(), gates[2]));
        struct outcome *done = submit(step_gate(flagged(chain_on(2), EVGPU_CHAIN_AFTER_ALL), ran));
        gate_open(gates[(slowest + 1) % 3]);
        gate_open(gates[(slowest + 2) % 3]);
        still_waits(done);
        cr_assert_eq(gate_entered(ran), 0);
        gate_open(gates[slowest]);
        succeeds(done);
    }
}

TEST(after_all, waits_for_the_last_step_of_an_earlier_chain)
{
    struct gate *last = gate_new(), *ran = counter_new();

    submit(step_gate(step_return(step_empty(chain_on(0)), 0), last));
    submit(step_host_gate(flagged(chain_new(), EVGPU_CHAIN_AFTER_ALL), ran));
    reach(last);
    settle();
    cr_assert_eq(gate_entered(ran), 0);
    gate_open(last);
    reach(ran);
}

TEST(after_all, neither_holds_up_later_chains_nor_waits_for_them)
{
    struct gate *earlier = occupy(chain_on(0));
    struct outcome *done = submit(step_empty(flagged(chain_on(1), EVGPU_CHAIN_AFTER_ALL)));

    run(step_empty(chain_on(1)));
    occupy(chain_on(2));
    gate_open(earlier);
    succeeds(done);
}

TEST(after_all, holds_for_a_chain_without_steps)
{
    struct gate *gate = occupy(chain_new());
    struct outcome *done = submit(flagged(chain_new(), EVGPU_CHAIN_AFTER_ALL));

    still_waits(done);
    gate_open(gate);
    succeeds(done);
}

TEST(after_all, waits_for_a_cancelled_chain_that_still_runs)
{
    struct gate *gate = gate_new();
    struct outcome *cancelled = submit(step_gate(chain_on(0), gate));

    reach(gate);
    cancel(cancelled);
    ends_with(cancelled, EVGPU_ECANCELED);
    struct outcome *done = submit(step_empty(flagged(chain_on(1), EVGPU_CHAIN_AFTER_ALL)));
    still_waits(done);
    gate_open(gate);
    succeeds(done);
}

TEST(before_all, holds_up_every_kind_of_later_step)
{
    struct gate *gate = occupy(flagged(chain_on(0), EVGPU_CHAIN_BEFORE_ALL)), *ran = counter_new();
    struct evgpu_chain *call = chain_new();

    evgpu_call(call, NULL, 0, gate_step, ran);
    submit(call);
    submit(step_gate(chain_on(1), ran));
    submit(step_host_gate(chain_new(), ran));
    still_waits(submit(step_copy(chain_new(), device_buf(SMALL), host_words(SMALL, 1))));
    cr_assert_eq(gate_entered(ran), 0);
    gate_open(gate);
    drain();
    cr_assert_eq(gate_left(ran), 3);
}

TEST(before_all, does_not_wait_for_earlier_chains_and_nor_do_later_ones)
{
    struct gate *earlier = occupy(chain_on(0));
    struct outcome *barrier = submit(step_empty(flagged(chain_on(1), EVGPU_CHAIN_BEFORE_ALL)));

    run(step_empty(chain_on(2)));
    succeeds(barrier);
    cr_assert_eq(gate_left(earlier), 0);
}

TEST(before_all, two_in_a_row_both_hold_up_what_follows)
{
    struct gate *first = occupy(flagged(chain_on(0), EVGPU_CHAIN_BEFORE_ALL)), *second = gate_new();

    submit(step_gate(flagged(chain_on(1), EVGPU_CHAIN_BEFORE_ALL), second));
    struct outcome *later = submit(step_empty(chain_on(2)));
    settle();
    cr_assert_eq(gate_entered(second), 0);
    gate_open(first);
    reach(second);
    still_waits(later);
    gate_open(second);
    succeeds(later);
}

TEST(before_all, cancelling_the_second_of_two_does_not_lift_the_first)
{
    struct gate *gate = occupy(flagged(chain_on(0), EVGPU_CHAIN_BEFORE_ALL));
    struct outcome *second = submit(step_empty(flagged(chain_on(1), EVGPU_CHAIN_BEFORE_ALL)));
    struct outcome *later = submit(step_empty(chain_on(2)));

    cancel(second);
    ends_with(second, EVGPU_ECANCELED);
    still_waits(later);
    cr_assert_eq(stats().steps_running, 1);
    gate_open(gate);
    succeeds(later);
}

TEST(alone, a_chain_with_both_flags_overlaps_no_other)
{
    struct gate *before = occupy(chain_on(0)), *alone = gate_new(), *after = counter_new();

    submit(step_gate(flagged(chain_on(1), ALONE), alone));
    struct outcome *later = submit(step_gate(chain_on(2), after));
    settle();
    cr_assert_eq(gate_entered(alone) + gate_entered(after), 0);
    gate_open(before);
    reach(alone);
    settle();
    cr_assert_eq(gate_entered(after), 0);
    gate_open(alone);
    succeeds(later);
}

TEST(alone, a_failure_does_not_cross_a_barrier)
{
    struct outcome *before = submit(step_return(chain_new(), 1));
    struct outcome *sound = submit(step_empty(flagged(chain_new(), ALONE)));
    struct outcome *failing = submit(step_return(flagged(chain_new(), ALONE), 2));

    run(step_empty(chain_new()));
    ends_with(before, 1);
    succeeds(sound);
    ends_with(failing, 2);
}

TEST(alone, a_cancelled_barrier_keeps_its_place_between_two_others)
{
    struct gate *gate = occupy(flagged(chain_on(0), ALONE)), *skipped = counter_new();
    struct outcome *cancelled = submit(step_gate(flagged(chain_on(1), ALONE), skipped));
    struct outcome *later = submit(step_empty(chain_on(2)));

    cancel(cancelled);
    ends_with(cancelled, EVGPU_ECANCELED);
    still_waits(later);
    gate_open(gate);
    succeeds(later);
}

TEST(alone, is_among_the_chains_of_one_device)
{
    struct gate *gate = occupy(flagged(chain_new(), ALONE));

    dev = open_device("cpu", NULL);
    run(step_empty(flagged(chain_new(), ALONE)));
    cr_assert_eq(gate_left(gate), 0);
}

TEST(alone, many_barriers_among_many_chains_each_see_all_before_and_none_after)
{
    enum { ROUNDS = 40, BETWEEN = 5 };
    struct gate *ran = counter_new(), *gates[ROUNDS];

    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned i = 0; i < BETWEEN; i++)
            submit(step_gate(chain_on(i % 3), ran));
        gates[round] = gate_new();
        submit(step_gate(flagged(chain_on(3), ALONE), gates[round]));
    }
    for (unsigned round = 0; round < ROUNDS; round++) {
        reach(gates[round]);
        cr_assert_eq(gate_entered(ran), (round + 1) * BETWEEN);
        cr_assert_eq(gate_left(ran), (round + 1) * BETWEEN);
        gate_open(gates[round]);
    }
}
