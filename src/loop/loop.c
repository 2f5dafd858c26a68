/* The state hook, the check for a closed handle, and running a callback under the trace. */
#include "loop/loop.h"

void evg_tell_state(struct loop *loop)
{
    int state = loop->closed    ? EVGPU_STATE_CLOSED
                : loop->pending ? EVGPU_STATE_BUSY
                                : EVGPU_STATE_IDLE;

    if (state == loop->hook.told)
        return;
    loop->hook.told = state;
    if (loop->hook.fn)
        loop->hook.fn(state, loop->hook.arg);
}

int evg_check_hook_free(struct loop *loop)
{
    int status = loop_check(loop);

    if (!status && loop->hook.fn)
        return evg_fail(&loop->why, EVGPU_EBUSY, "the handle is attached to a loop already");
    return status;
}

void evg_set_hook(struct loop *loop, struct state_hook hook)
{
    if (loop->hook.attached && loop->hook.told != EVGPU_STATE_CLOSED)
        loop->hook.fn(EVGPU_STATE_CLOSED, loop->hook.arg);
    loop->hook = hook;
    loop->hook.told = -1;
    evg_tell_state(loop);
}

int evg_refuse_closed(struct loop *loop)
{
    return evg_fail(&loop->why, EVGPU_ECLOSED, "%s",
                    forked(&loop->fork) ? "the handle belongs to the parent of this forked process"
                                        : "the handle is being freed");
}

void evg_call_traced(struct loop *loop, evgpu_cb cb, int status, void *arg, const char *name,
                     const char *label)
{
    uint64_t start = clock_now();

    cb(status, arg);
    if (!forked(&loop->fork))
        evg_trace_span(loop->trace, loop->track, name, label, start, clock_now());
}
