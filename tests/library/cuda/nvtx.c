/* Chains as NVTX ranges, as profiler.c hears of them. */
#include <stdlib.h>
#include <string.h>

#include "raw.h"

#define PROFILER "./profiler.so"

static struct evgpu_chain *labelled(struct evgpu_chain *chain, const char *label)
{
    evgpu_chain_set_label(chain, label);
    return chain;
}

static char *profiler_log(void)
{
    return dlsym(dlopen(PROFILER, RTLD_NOW), "profiler_log");
}

static void has_heard(const char *expected)
{
    cr_assert_str_eq(profiler_log(), expected, "it has heard: %s", profiler_log());
    *profiler_log() = '\0';
}

static void range_has_ended(struct outcome *outcome)
{
    (void)outcome;
    has_heard("-slow ");
}

TEST_BARE(nvtx, a_labelled_chain_is_one_range_however_it_ends)
{
    setenv("NVTX_INJECTION64_PATH", PROFILER, 1);
    fixture_open(NULL, NULL);

    struct gate *gate = gate_new();
    struct outcome *slow = submit(labelled(step_gate(chain_on(0), gate), "slow"));
    struct outcome *dropped = submit(labelled(step_empty(chain_on(0)), "cancelled"));

    run(step_empty(chain_on(1)));
    run(labelled(step_empty(chain_on(1)), "100%s quick"));
    evgpu_chain_free(labelled(chain_new(), "never submitted"));
    refused(step_copy(labelled(chain_new(), "refused"), NULL, NULL), EVGPU_EINVAL, "NULL");
    cancel(dropped);
    ends_with(dropped, EVGPU_ECANCELED);
    has_heard("[evgpu] +slow +cancelled +100%s quick -100%s quick -cancelled ");
    slow->then = range_has_ended;
    gate_open(gate);
    succeeds(slow);
    fixture_close();

    fixture_open(NULL, NULL);
    submit(labelled(step_return(chain_new(), 0), "freed"));
    free_handle();
    has_heard("+freed -freed ");
}

TEST_BARE(nvtx, a_handle_that_found_no_profiler_never_looks_again)
{
    unsetenv("NVTX_INJECTION64_PATH");
    fixture_open(NULL, NULL);
    setenv("NVTX_INJECTION64_PATH", PROFILER, 1);
    run(labelled(step_empty(chain_new()), "unseen"));
    cr_assert_null(dlopen(PROFILER, RTLD_NOW | RTLD_NOLOAD));
}

TEST_BARE(nvtx, a_profiler_that_cannot_be_loaded_does_no_harm)
{
    setenv("NVTX_INJECTION64_PATH", "./no-such-profiler.so", 1);
    fixture_open(NULL, NULL);
    run(labelled(step_empty(chain_new()), "unseen"));
}
