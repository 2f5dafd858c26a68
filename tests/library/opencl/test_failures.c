/* Commands that the runtime refuses, or accepts and then fails. */
#include "layered.h"

#include <pthread.h>
#include <string.h>

enum { CL_MEM_OBJECT_ALLOCATION_FAILURE = -4, CL_OUT_OF_RESOURCES = -5 };

/* Submits chain, and runs until its first launch is queued and doomed. */
static struct outcome *submit_doomed(struct evgpu_chain *chain)
{
    int launches = layer->launches;

    layer->doom = DOOM_ON_REQUEST;

    struct outcome *outcome = submit(chain);

    RUN_UNTIL(layer->launches > launches);
    return outcome;
}

OPENCL_TEST(refused, a_launch_fails_its_chain_and_dependants_only)
{
    const int codes[] = {CL_OUT_OF_RESOURCES, CL_MEM_OBJECT_ALLOCATION_FAILURE};
    const int statuses[] = {EVGPU_EDRIVER, EVGPU_ENOMEM};
    const char *const names[] = {"CL_OUT_OF_RESOURCES", "CL_MEM_OBJECT_ALLOCATION_FAILURE"};
    struct evgpu_buf *x = device_buf(256), *host = host_buf(256);

    need_layer();
    for (uint32_t i = 0; i < 2; i++) {
        layer->refuse_with = codes[i];

        struct outcome *writer = submit(step_set(chain_new(), x, 1, NULL));

        ends_with(submit(step_copy(chain_new(), host, x)), EVGPU_EDEPEND);
        ends_with(writer, statuses[i]);
        mentions(writer->sentence, names[i]);
        run(step_set(chain_new(), x, 2 + i, NULL));
        holds(x, 2 + i);
    }
}

OPENCL_TEST(failed, a_command_loses_the_device_and_ends_every_chain)
{
    need_layer();
    skip_unless(!strstr(evgpu_device_describe(dev), "through Intel"),
                "Intel's runtime crashes when asked about a read behind a failed user event");

    struct evgpu_buf *x = device_buf(256), *host = host_buf(256);
    struct outcome *lost = on_lost(), *chains[40];

    chains[0] = submit_doomed(step_set(chain_on(0), x, 1, NULL));
    for (unsigned i = 1; i < COUNT(chains); i++)
        chains[i] = submit(step_copy(step_add(chain_on(i % 3), x, x, 1, NULL), host, x));
    still_waits(chains[0]);
    layer->fail();
    for (size_t i = 0; i < COUNT(chains); i++)
        ends_with(chains[i], EVGPU_ELOST);
    ends_with(lost, EVGPU_ELOST);
    refused(step_empty(chain_new()), EVGPU_ELOST, "opencl:0");
}

/* No waiter watches a step in the middle of a chain, so only whoever queues the next command can
 * notice that it has failed. Unnoticed, the chain would hang or end with 0. */
static void follow_a_failure(unsigned next_stream, int when)
{
    need_layer();

    struct evgpu_buf *x = device_buf(256);
    struct evgpu_chain *chain = step_set(chain_on(0), x, 1, NULL);

    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, stream(next_stream));
    layer->doom = when;
    ends_with(submit(step_add(chain, x, x, 1, NULL)), EVGPU_ELOST);
    gives(evgpu_device_status(dev), EVGPU_ELOST);
}

OPENCL_TEST(failed, before_its_successor_on_the_same_queue)
{
    follow_a_failure(0, DOOM_AT_ONCE);
}

OPENCL_TEST(failed, before_its_successor_on_another_queue)
{
    follow_a_failure(1, DOOM_AT_ONCE);
}

OPENCL_TEST(failed, while_its_successor_is_put_on_the_same_queue)
{
    follow_a_failure(0, DOOM_AT_NEXT_LAUNCH);
}

OPENCL_TEST(failed, while_its_successor_is_put_on_another_queue)
{
    follow_a_failure(1, DOOM_AT_NEXT_LAUNCH);
}

/* The download waits for a kernel that has nothing to do with the failure, and then does run. */
OPENCL_TEST(failed, memory_is_released_only_after_a_late_download_has_landed)
{
    need_layer();

    struct gate *gate = gate_new();
    struct outcome *released = outcome_once();
    uint32_t *memory = memory_new(256);
    struct evgpu_buf *x = device_buf(256), *host = host_buf(256);
    struct evgpu_buf *wrapped = wrap(EVGPU_BUF_HOST | EVGPU_BUF_PINNED, memory, 256, released);
    struct outcome *bystander =
        submit(step_copy(step_copy(step_set(chain_on(1), x, 7, gate), host, x), wrapped, x));

    drop(wrapped);
    reach(gate);
    submit_doomed(step_empty(chain_on(0)));
    layer->fail();
    ends_with(bystander, EVGPU_ELOST);
    still_waits(released);
    gives(evgpu_buf_status(host), EVGPU_EBUSY);
    gate_open(gate);
    ends_with(released, EVGPU_ELOST);
    cr_assert_eq(memory[63], 7);
    gives(evgpu_buf_status(host), EVGPU_EDEPEND);
}

/* The runtime fails a command as soon as one of the things that it waits for has failed. */
static void overtake_a_kernel(unsigned next_stream)
{
    need_layer();

    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(256);
    struct evgpu_chain *chain = step_set(chain_on(0), x, 1, gate);
    struct evgpu_buf *doomed = device_buf(256);

    submit_doomed(step_set(chain_on(2), doomed, 1, NULL));
    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, stream(next_stream));

    int launches = layer->launches;
    struct outcome *released = on_release(step_hold(chain, EVGPU_IN(doomed), NULL));
    struct outcome *done = submit(chain);

    reach(gate);
    RUN_UNTIL(layer->launches == launches + 2);
    layer->fail();
    ends_with(done, EVGPU_ELOST);
    still_waits(released);
    gives(evgpu_buf_status(x), EVGPU_EBUSY);
    gate_open(gate);
    ends_with(released, EVGPU_ELOST);
}

OPENCL_TEST(failed, a_kernel_keeps_its_buffer_when_its_queue_s_next_command_fails)
{
    overtake_a_kernel(0);
}

OPENCL_TEST(failed, a_kernel_keeps_its_buffer_when_its_chain_s_next_step_fails_elsewhere)
{
    overtake_a_kernel(1);
}

static void *open_soon(void *gate)
{
    readable(-1, 600); /* only gives a wrong evgpu_free() the time to return */
    gate_open(gate);
    return NULL;
}

OPENCL_TEST(failed, other_queues_run_on_so_freeing_waits_for_them)
{
    need_layer();

    struct gate *gate = gate_new();
    struct outcome *bystander = submit(step_set(chain_on(1), device_buf(256), 1, gate));
    pthread_t opener;

    reach(gate);
    submit_doomed(step_empty(chain_on(0)));
    layer->fail();
    ends_with(bystander, EVGPU_ELOST);
    cr_assert_eq(pthread_create(&opener, NULL, open_soon, gate), 0);
    free_handle();
    cr_assert_eq(gate_left(gate), 1);
    pthread_join(opener, NULL);
    WAIT_UNTIL(layer->references == 0); /* a waiter that was given up on lets go by itself */
}
