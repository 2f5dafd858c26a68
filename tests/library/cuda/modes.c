/* The threads of modes.h. */
#include "modes.h"

static void *make_call(void *arg)
{
    struct call *call = arg;

    cuCtxSetCurrent(call->context);
    call->result = call->fn(call->arg);
    return NULL;
}

struct call *call_aside(CUresult (*fn)(void *), void *arg)
{
    struct call *call = memory_new(sizeof *call);

    *call = (struct call){.fn = fn, .arg = arg};
    cu(cuCtxGetCurrent(&call->context));
    cr_assert_eq(pthread_create(&call->thread, NULL, make_call, call), 0);
    return call;
}

CUresult result_of(struct call *call)
{
    pthread_join(call->thread, NULL);
    return call->result;
}
