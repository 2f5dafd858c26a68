/* Library steps on each kind of device, and the reasons that functions give for failing. */
#include <dlfcn.h>
#include <evgpu/cuda_interop.h>
#include <stdatomic.h>

#include "common.h"

#define ENQUEUE(name)  \
    HARNESS_TEST(      \
        enqueue, name, \
        (skip_unless(!target_is_opencl(), "OpenCL has no enqueues"), fixture_open(NULL, NULL)))

/* What a library's copy of SMALL bytes, from args[1] to args[0], does and has done. */
struct library {
    atomic_int calls;
    int status;
    const char *why;
    struct gate *gate; /* on the host */
};

static int enter(struct library *library)
{
    library->calls++;
    if (library->gate)
        gate_step(NULL, library->gate);
    return library->why ? evgpu_fail(library->status, library->why) : library->status;
}

static int copy_on_cpu(void *const *args, void *library)
{
    int status = enter(library);

    if (!status)
        memcpy(args[0], args[1], SMALL);
    return status;
}

static int copy_on_cuda(struct CUstream_st *on, void *const *args, void *library)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*copy)(void *, void *, size_t, struct CUstream_st *);
    int status = enter(library);

    *(void **)&copy = dlsym(driver, "cuMemcpyDtoDAsync_v2");
    dlclose(driver);
    return status ? status : copy(args[0], args[1], SMALL, on);
}

static struct evgpu_chain *step_library(struct evgpu_chain *chain, struct evgpu_buf *out,
                                        struct evgpu_buf *in, struct library *library)
{
    evgpu_enqueue(chain, (struct evgpu_arg[]){EVGPU_OUT(out), EVGPU_IN(in)}, 2, copy_on_cuda,
                  copy_on_cpu, library);
    return chain;
}

static struct evgpu_graph *graph_of(struct evgpu_chain *chain)
{
    struct evgpu_graph *graph;

    gives(evgpu_graph_new(chain, &graph), 0);
    return graph;
}

static struct evgpu_chain *running(struct evgpu_graph *graph)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_launch_graph(chain, graph, NULL, 0);
    return chain;
}

ENQUEUE(is_ordered_among_launches_and_other_chains)
{
    struct evgpu_buf *x = device_buf(SMALL), *y = device_buf(SMALL), *z = device_buf(SMALL);
    struct library library = {0};
    struct gate *gate = gate_new();
    struct outcome *done;

    submit(step_set(chain_new(), x, 1, gate));
    done = submit(step_add(step_library(chain_new(), y, x, &library), z, y, 10, NULL));
    submit(step_set(chain_new(), x, 2, NULL));
    still_waits(done);
    gate_open(gate);
    holds(z, 11);
    holds(x, 2);
    cr_assert_eq(library.calls, 1);
}

TEST(enqueue, a_missing_form_is_not_supported)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_enqueue(chain, NULL, 0, target_is_cuda() ? NULL : copy_on_cuda,
                  target_is_cpu() ? NULL : copy_on_cpu, NULL);
    refused(chain, EVGPU_ENOTSUP, "no form");
}

ENQUEUE(a_failure_gives_its_reason_and_leaves_the_device_sound)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct library failing = {.status = EVGPU_ELOST, .why = "100% of %s is out"}, later = {0};
    struct outcome *done =
        submit(step_library(step_library(chain_new(), y, x, &failing), x, y, &later));

    ends_with(done, EVGPU_ELOST);
    mentions(done->sentence, "100% of %s is out");
    drain();
    cr_assert_eq(later.calls, 0);
    gives(evgpu_buf_status(y), EVGPU_EDEPEND);
    gives(evgpu_device_status(dev), 0);
}

static int give_reason(void *const *args, void *why)
{
    (void)args;
    evgpu_fail(1, "an earlier thought");
    return evgpu_fail(-3, why);
}

TEST(enqueue, calls_and_offloads_give_reasons_too)
{
    static char long_reason[4000];
    struct evgpu_chain *called = chain_new(), *offloaded = chain_new();
    struct outcome *first, *second;

    memset(long_reason, 'x', sizeof long_reason - 1);
    evgpu_call(called, NULL, 0, give_reason, "no such tensor");
    evgpu_offload(offloaded, NULL, 0, give_reason, long_reason);
    first = submit(called), second = submit(offloaded);
    ends_with(first, -3);
    ends_with(second, -3);
    mentions(first->sentence, "returned -3: no such tensor");
    mentions(second->sentence, "returned -3: xxxxxxxx");
    gives(evgpu_fail(7, "outside any step"), 7);
}

ENQUEUE(a_reason_is_only_that_of_the_function_which_failed)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct library content = {.why = "all is well"}, silent = {.status = 5};
    struct outcome *done = submit(
        running(graph_of(step_library(step_library(chain_new(), y, x, &content), x, y, &silent))));

    ends_with(done, 5);
    cr_assert_null(strstr(done->sentence, "well"), "%s", done->sentence);
}

ENQUEUE(slow_functions_hold_up_no_unrelated_chain)
{
    struct evgpu_buf *in = device_words(SMALL, 1), *x = device_buf(SMALL);
    struct evgpu_buf *host = host_words(SMALL, 4), *back = host_buf(SMALL);
    struct library slow = {.gate = gate_new()};
    /* On the CPU each takes a stream for its work, as a kernel does. */
    size_t count = target_is_cuda() ? 6 : 1;

    module();
    for (size_t i = 0; i < count; i++)
        submit(step_library(chain_new(), device_buf(SMALL), in, &slow));
    reach(slow.gate);
    for (int i = 0; i < 20; i++)
        run(step_copy(step_add(step_copy(chain_new(), x, host), x, x, 1, NULL), back, x));
    holds(back, 5);
    gate_open(slow.gate);
    drain();
    cr_assert_eq(slow.calls, (int)count);
}

#define IN_TURN(name) IN_TURN_WITH(name, NULL)
#define IN_TURN_WITH(name, opts)                                                           \
    HARNESS_TEST(enqueue, name,                                                            \
                 (skip_unless(target_is_cuda(), "only CUDA's functions share one thread"), \
                  fixture_open(NULL, opts)))

static struct evgpu_chain *at_priority(int priority)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_chain_set_priority(chain, priority);
    return chain;
}

static struct outcome *submit_call(struct evgpu_chain *chain, struct library *library)
{
    return submit(step_library(chain, device_buf(SMALL), device_buf(SMALL), library));
}

/* More at once than there are streams, so that not all find an idle one. Each call has a new grid,
 * so that no time which was learnt on a busy machine decides where they go. */
static void unrelated_chains_run(int priority)
{
    static struct evgpu_grid grid = {.blocks = {1}, .threads = {1}};
    struct outcome *done[4];

    grid.blocks[0] *= 4;
    for (size_t i = 0; i < COUNT(done); i++) {
        struct evgpu_chain *chain = at_priority(priority);

        evgpu_launch(chain, kernel("test_empty"), &grid, NULL, 0);
        done[i] = submit(chain);
    }
    for (size_t i = 0; i < COUNT(done); i++)
        succeeds(done[i]);
}

static void call_quickly(struct library *library)
{
    module();
    for (int i = 0; i < 8; i++)
        succeeds(submit_call(chain_new(), library));
}

IN_TURN(slow_urgent_functions_hold_up_no_unrelated_chain)
{
    struct library slow = {.gate = gate_new()};

    module();
    for (int i = 0; i < 6; i++)
        submit_call(i % 2 ? step_empty(at_priority(1)) : at_priority(1), &slow);
    reach(slow.gate);
    unrelated_chains_run(0);
    unrelated_chains_run(1);
    gate_open(slow.gate);
    drain();
}

IN_TURN_WITH(chains_wait_for_a_full_stream_and_not_behind_a_slow_function,
             DEVICE_OPTS(.stream_depth = 2))
{
    struct library slow = {.gate = gate_new()};
    struct outcome *done[12];

    module();
    submit_call(chain_new(), &slow);
    for (size_t i = 0; i < COUNT(done); i++)
        done[i] = submit(step_empty(chain_new()));
    submit_call(chain_new(), &slow);
    for (size_t i = 0; i < COUNT(done); i++)
        succeeds(done[i]);
    gate_open(slow.gate);
    drain();
    cr_assert_eq(slow.calls, 2);
}

static int wait_on_host(struct CUstream_st *on, void *const *args, void *gate)
{
    (void)on;
    return gate_step(args, gate);
}

IN_TURN(quick_functions_that_wait_for_a_slow_one_leave_a_stream_free)
{
    struct library quick = {0};
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = at_priority(1);

    call_quickly(&quick);
    evgpu_cuda_enqueue(chain, NULL, 0, wait_on_host, gate);
    submit(chain);
    for (int i = 0; i < 6; i++)
        submit_call(chain_new(), &quick);
    reach(gate);
    unrelated_chains_run(0);
    gate_open(gate);
    drain();
}

IN_TURN(a_function_that_was_quick_and_blocks_holds_up_no_unrelated_chain)
{
    struct library library = {0};

    call_quickly(&library);
    library.gate = gate_new();
    for (int i = 0; i < 6; i++)
        submit_call(chain_new(), &library);
    reach(library.gate);
    unrelated_chains_run(0);
    gate_open(library.gate);
    drain();
}

ENQUEUE(what_waits_for_a_function_goes_on_without_the_loop)
{
    struct evgpu_buf *in = device_words(SMALL, 1), *x = device_buf(SMALL);
    struct library slow = {.gate = gate_new()};
    struct gate *same_stream = gate_new(), *other_stream = gate_new();

    module(), stream(0), stream(1);
    submit(step_gate(step_library(chain_on(0), x, in, &slow), same_stream));
    submit(step_hold(chain_on(1), EVGPU_IN(x), other_stream));
    reach(slow.gate);
    settle();
    gate_open(slow.gate);
    WAIT_UNTIL(gate_entered(same_stream));
    gate_open(same_stream);
    WAIT_UNTIL(gate_entered(other_stream));
    gate_open(other_stream);
    drain();
}

ENQUEUE(a_graph_gives_what_its_chain_gives)
{
    struct evgpu_buf *in = device_buf(SMALL), *out = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
    struct library library = {0};
    struct evgpu_graph *graph;

    step_add(chain, out, scratch, 0, NULL);
    evgpu_copy_list(chain, scratch, in, (struct evgpu_span[]){{0, 8, 8}, {8, 0, SMALL - 8}}, 2);
    for (int i = 0; i < 100; i++)
        step_add(step_library(chain, out, scratch, &library), scratch, out, 1, NULL);
    graph = graph_of(chain);
    for (uint32_t round = 0; round < 5; round++) {
        submit(step_set(chain_new(), in, 1000 * round, NULL));
        submit(running(graph));
        holds(out, 1000 * round + 99);
    }
    cr_assert_eq(library.calls, target_is_cuda() ? 200 : 500);
}

ENQUEUE(a_run_whose_function_fails_skips_the_rest_of_the_graph)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL), *z = device_buf(SMALL);
    struct library first = {.status = 9, .why = "not tuned"}, second = {0};
    struct evgpu_graph *graph =
        graph_of(step_library(step_library(chain_new(), y, x, &first), z, y, &second));

    for (int i = 0; i < 3; i++) {
        struct outcome *done = submit(running(graph));

        ends_with(done, 9);
        mentions(done->sentence, "not tuned");
    }
    cr_assert(first.calls == 3 && second.calls == 0);
    gives(evgpu_buf_status(z), EVGPU_EDEPEND);
    first.status = 0;
    run(running(graph));
    holds(z, 1);
}

ENQUEUE(a_cancelled_run_has_its_done_only_after_the_last_function)
{
    struct evgpu_buf *x = device_words(SMALL, 1), *y = device_buf(SMALL);
    struct library first = {.gate = gate_new()}, second = {0};
    struct evgpu_graph *graph =
        graph_of(step_library(step_library(chain_new(), y, x, &first), x, y, &second));
    struct outcome *begun = submit(running(graph)), *queued = submit(running(graph));

    evgpu_graph_free(graph);
    reach(first.gate);
    cancel(begun);
    cancel(queued);
    ends_with(queued, EVGPU_ECANCELED);
    still_waits(begun);
    gate_open(first.gate);
    ends_with(begun, EVGPU_ECANCELED);
    cr_assert_eq(second.calls, 1);
    drain();
    cr_assert(first.calls == 1 && second.calls == 1);
}
