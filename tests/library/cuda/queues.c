/* A device's own streams fit CUDA's 8 hardware queues, and work that needs no more memory makes no
 * call that waits for the GPU. These also run on a real driver. */
#include "raw.h"

#define ON_HARDWARE(name) HARNESS_TEST(queues, name, open_like_hardware())

static void open_like_hardware(void)
{
    if (standin())
        driver_set("hardware=1");
    fixture_open(NULL, NULL);
    module();
}

/* Upload, kernel, download, and an upload again: with big copies, the kernel's companion gets work
 * too. */
static struct evgpu_chain *round_trips(struct gate *gate, struct evgpu_buf *host, int priority)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = device_buf(evgpu_buf_size(host));

    evgpu_chain_set_priority(chain, priority);
    step_add(step_copy(chain, x, host), x, x, 1, gate);
    return step_copy(step_copy(chain, host, x), x, host);
}

ON_HARDWARE(a_held_chain_holds_up_no_other_kind_of_work)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *held = host_words(128 * KIB, 1), *other = host_words(128 * KIB, 1);
    struct evgpu_buf *x = device_buf(4 * MIB), *pinned = host_words(4 * MIB, 9);
    struct evgpu_buf *pageable = wrap(EVGPU_BUF_HOST, memory_new(4 * MIB), 4 * MIB, NULL);
    struct outcome *done = submit(round_trips(gate, held, 0));

    reach(gate);
    run(round_trips(NULL, other, 0));
    run(round_trips(NULL, other, 1));
    holds(other, 3);
    run(step_copy(step_copy(chain_new(), x, pinned), pageable, x));
    holds(pageable, 9);
    cr_assert_eq(done->calls, 0);
    if (standin()) {
        cr_assert_eq(driver_count("streams"), 7);
        cr_assert_eq(driver_count("false_waits") + driver_count("device_waits"), 0);
    }
    gate_open(gate);
    succeeds(done);
    holds(held, 2);
}

ON_HARDWARE(an_urgent_chain_passes_both_compute_streams)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *urgent = host_words(KIB, 1);

    for (unsigned i = 1; i <= 2; i++) {
        submit(round_trips(gate, host_words(KIB, 1), 0));
        RUN_UNTIL(gate_entered(gate) == i);
    }
    run(round_trips(NULL, urgent, 1));
    holds(urgent, 2);
    cr_assert_eq(gate_left(gate), 0);
}
