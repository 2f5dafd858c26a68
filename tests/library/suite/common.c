/* Situations that several files of the suite set up. */
#include "common.h"

#include <string.h>

bool on_other_opencl(void)
{
    return target_is_opencl() && !strstr(evgpu_device_describe(dev), "Portable Computing Language");
}

static int no_step(void *const *args, void *arg)
{
    (void)args, (void)arg;
    return 0;
}

struct evgpu_chain *chain_behind(struct gate *gate)
{
    struct evgpu_buf *latch = host_buf(0);
    struct evgpu_chain *holder = chain_new(), *chain = chain_new();

    evgpu_offload(holder, &EVGPU_OUT(latch), 1, gate_step, gate);
    cr_assert_gt(evgpu_submit(holder, NULL, NULL), 0);
    evgpu_call(chain, &EVGPU_IN(latch), 1, no_step, NULL);
    return chain;
}

struct gate *occupy(struct evgpu_chain *chain)
{
    struct gate *gate = gate_new();

    submit(step_gate(chain, gate));
    reach(gate);
    return gate;
}

void spoil(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = step_return(chain_new(), OWN_ERROR);

    evgpu_fill(chain, buf, 0, evgpu_buf_size(buf), 0xee);
    struct outcome *released = on_release(chain);
    ends_with(submit(chain), OWN_ERROR);
    RUN_UNTIL(released->calls);
}

void lose_device(void)
{
    ends_with(submit(step_fault(chain_new(), NULL)), EVGPU_ELOST);
}

int count_step(void *const *args, void *arg)
{
    (void)args;
    __atomic_fetch_add((unsigned *)arg, 1, __ATOMIC_RELAXED);
    return 0;
}

int write_step(void *const *args, void *gate)
{
    uint32_t *words = args[0];
    size_t count = *(const size_t *)args[1] / sizeof(*words);

    if (gate)
        gate_step(args, gate);
    for (size_t i = 0; i < count; i++)
        words[i] = *(const uint32_t *)args[2];
    return 0;
}

struct evgpu_chain *step_host_write(struct evgpu_chain *chain, struct evgpu_buf *out,
                                    uint32_t value, struct gate *gate)
{
    size_t size = evgpu_buf_size(out);
    struct evgpu_arg args[] = {EVGPU_OUT(out), EVGPU_VALUE(size), EVGPU_VALUE(value)};

    evgpu_offload(chain, args, COUNT(args), write_step, gate);
    return chain;
}

void count_call(int status, void *arg)
{
    struct tally *tally = arg;

    tally->calls++;
    if (status != 0) {
        tally->failures++;
        tally->last_failure = status;
    }
}

evgpu_id submit_counted(struct evgpu_chain *chain, struct tally *tally)
{
    evgpu_id id = evgpu_submit(chain, count_call, tally);

    cr_assert_gt(id, 0, "%s", evgpu_last_error(gpu));
    return id;
}

struct outcome *ends_unseen(struct evgpu_chain *chain)
{
    struct outcome *done = submit(chain);

    WAIT_UNTIL(readable(evgpu_fd(gpu), 0));
    return done;
}
