/* The children of mistakes.h. */
#include "mistakes.h"

#include <sys/wait.h>

CUstream one, two;
CUevent event;
CUdeviceptr memory;
uint32_t *host;
static void (*mistake)(void);

/* Nothing runs, so that what is caught does not depend on timing. */
static void set_up_and_err(void)
{
    raw_open(0);
    one = raw_stream();
    two = raw_stream();
    event = raw_event(CU_EVENT_BLOCKING_SYNC);
    memory = raw_device(SIZE);
    host = raw_pinned(SIZE);
    standin()->set("pause=all,races=kernels");
    mistake();
}

void ends(void (*fn)(void), int signal_number, const char *words)
{
    char said[512];
    int status;

    mistake = fn;
    status = in_child(set_up_and_err, said);
    cr_assert_eq(signal_number ? WTERMSIG(status) : status, signal_number, "status %#x: %s", status,
                 said);
    if (*words)
        mentions(said, words);
}

void run_all(void)
{
    standin()->set("pause=none");
    cu(cuStreamSynchronize(one));
    cu(cuStreamSynchronize(two));
}
