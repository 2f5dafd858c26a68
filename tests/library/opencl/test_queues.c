/* Order and failure in a burst of commands, and where a stream moves to another queue. */
#include "layered.h"

#include <string.h>

enum { BURST = 100 };

static struct outcome *last;

/* What a callback submits reaches the submitter in one piece. */
static void submit_burst(struct outcome *outcome)
{
    for (int i = 0; i < BURST; i++)
        last = submit(step_add(chain_on(0), outcome->arg, outcome->arg, 1, NULL));
}

static struct outcome *burst_on(struct evgpu_buf *x)
{
    stream(0);
    module();

    struct outcome *idle = when_idle();

    idle->then = submit_burst;
    idle->arg = x;
    succeeds(idle);
    return last;
}

OPENCL_TEST(burst, keeps_its_order_and_holds_no_command_back)
{
    need_layer();

    struct evgpu_buf *x = device_words(256, 0);

    succeeds(burst_on(x));
    holds(x, BURST);
    cr_assert_eq(layer->user_events, 0);
    cr_assert_leq(layer->primings, 1);
}

static void fail_in_a_burst(int when)
{
    need_layer();

    struct evgpu_buf *x = device_words(256, 0);

    layer->spared = 20;
    layer->doom = when;
    ends_with(burst_on(x), EVGPU_ELOST);
    drain();
    gives(evgpu_buf_status(x), EVGPU_EDEPEND);
}

OPENCL_TEST(burst, a_command_fails_before_its_successor_is_queued)
{
    fail_in_a_burst(DOOM_AT_ONCE);
}

OPENCL_TEST(burst, a_command_fails_while_its_successor_is_queued)
{
    fail_in_a_burst(DOOM_AT_NEXT_LAUNCH);
}

/* PoCL 3.1 would abort. Its counts are the process's, so the second device shares them. */
OPENCL_TEST(widths, ever_wider_launches_pass_narrow_ones_of_the_same_kernel)
{
    enum { NARROW = 4 };
    struct evgpu_device *devices[] = {dev, open_device(NULL, NULL)};
    const uint32_t blocks[][2] = {{2, 1}, {1, 3}, {70000, 1}};
    const uint64_t no_gate = 0;

    skip_unless(strstr(evgpu_device_describe(dev), "Portable"), "needs PoCL's eight threads");
    for (size_t i = 0; i < COUNT(blocks); i++) {
        struct evgpu_grid grid = {.blocks = {blocks[i][0], blocks[i][1]}, .threads = {1}};
        struct gate *gate = gate_new();

        dev = devices[0];
        for (unsigned n = 0; n < NARROW; n++)
            last = submit(step_gate(chain_on(n), gate));
        RUN_UNTIL(gate_entered(gate) == NARROW);
        dev = devices[i % 2];

        struct evgpu_chain *chain = chain_on(NARROW);

        evgpu_launch(chain, kernel("test_gate"), &grid, &EVGPU_VALUE(no_gate), 1);
        run(chain);
        gate_open(gate);
        succeeds(last);
        drain();
    }
}

OPENCL_TEST(profiled, a_stream_s_first_measured_step_follows_its_earlier_ones)
{
    struct gate *gate = gate_new(), *ran = counter_new();
    struct evgpu_buf *x = device_words(256, 0);
    uint64_t nanoseconds = 0;

    run(step_add(chain_on(0), x, x, 0, NULL)); /* so that it has been compiled */
    submit(step_set(chain_on(0), x, 5, gate));
    reach(gate);

    struct evgpu_chain *chain = step_add(chain_on(0), x, x, 1, ran);

    evgpu_chain_measure(chain, &nanoseconds);

    struct outcome *done = submit(chain);

    still_waits(done);
    cr_assert_eq(gate_entered(ran), 0);
    gate_open(gate);
    succeeds(done);
    holds(x, 6);
    cr_assert_gt(nanoseconds, 0);
}
