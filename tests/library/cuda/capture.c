/* Graphs that hold library calls: when they are captured, and what happens when they cannot be. */
#include <evgpu/cuda_interop.h>

#include "raw.h"

#define CAPTURE(name) CAPTURE_AS(TEST, name)
#define STANDIN_CAPTURE(name) CAPTURE_AS(STANDIN_TEST, name)
#define CAPTURE_AS(test, name) \
    static void name(void);    \
    test(capture, name)        \
    {                          \
        raw_open(0);           \
        module();              \
        name();                \
        free_handle();         \
        raw_close();           \
    }                          \
    static void name(void)

/* A library that adds 1 to args[1], into args[0], and has a quirk. */
struct library {
    enum { PLAIN, SYNCS, ALLOCATES, REFUSES, IDLES, FORKS, STRAYS } quirk;
    int calls, captured;
    CUstream side;
    CUevent event;
};

static CUresult hand_on(struct library *library, CUstream from, CUstream to)
{
    CUresult code = cuEventRecord(library->event, from);

    return code ? code : cuStreamWaitEvent(to, library->event, 0);
}

static int add_one(CUstream stream, void *const *args, void *arg)
{
    struct library *library = arg;
    CUstreamCaptureStatus capture;
    CUdeviceptr memory;
    bool aside = library->quirk == FORKS || library->quirk == STRAYS;

    cuStreamIsCapturing(stream, &capture);
    library->calls++;
    library->captured += capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (capture && library->quirk == REFUSES)
        return evgpu_fail(-1, "not under capture");
    if (capture && library->quirk == IDLES)
        return 0;
    if (library->quirk == SYNCS)
        cuStreamSynchronize(stream);
    if (library->quirk == ALLOCATES && !cuMemAlloc(&memory, KIB))
        cuMemFree(memory);
    if (aside)
        hand_on(library, stream, library->side);
    raw_add(aside ? library->side : stream, (CUdeviceptr)args[0], (CUdeviceptr)args[1], KIB, 1);
    if (aside && !(capture && library->quirk == STRAYS))
        hand_on(library, library->side, stream);
    return 0;
}

/* Each run adds twice pairs to x. */
static struct evgpu_graph *record_pairs(struct evgpu_buf *x, struct library *library, int pairs)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, KIB);
    struct evgpu_graph *graph;

    for (int i = 0; i < pairs; i++) {
        evgpu_cuda_enqueue(chain, (struct evgpu_arg[]){EVGPU_OUT(scratch), EVGPU_IN(x)}, 2, add_one,
                           library);
        step_add(chain, x, scratch, 1, NULL);
    }
    gives(evgpu_graph_new(chain, &graph), 0);
    return graph;
}

static struct outcome *submit_run(struct evgpu_graph *graph)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_launch_graph(chain, graph, NULL, 0);
    return submit(chain);
}

/* Five runs of one pair give the right sum, whatever the library does. */
static struct library after_five_runs(int quirk)
{
    struct library library = {.quirk = quirk, .side = raw_stream(), .event = raw_event(0)};
    struct evgpu_buf *x = device_words(KIB, 0);
    struct evgpu_graph *graph = record_pairs(x, &library, 1);

    for (int i = 0; i < 5; i++)
        submit_run(graph);
    evgpu_graph_free(graph);
    holds(x, 10);
    drain();
    cr_assert_eq(library.captured, 1, "quirk %d", quirk);
    return library;
}

CAPTURE(the_second_run_captures_and_later_ones_call_nothing)
{
    cr_assert_eq(after_five_runs(PLAIN).calls, 2);
    cr_assert_eq(after_five_runs(FORKS).calls, 2);
}

CAPTURE(a_library_that_cannot_be_captured_is_called_in_every_run)
{
    static const int quirks[] = {SYNCS, ALLOCATES, REFUSES, IDLES, STRAYS};

    for (size_t i = 0; i < COUNT(quirks); i++)
        cr_assert_eq(after_five_runs(quirks[i]).calls, 6, "quirk %d", quirks[i]);
}

STANDIN_CAPTURE(no_run_fails_whichever_call_of_the_capture_is_refused)
{
    static const char *const calls[] = {
        "cuStreamCreateWithPriority", "cuStreamBeginCapture",
        "cuStreamGetCaptureInfo",     "cuGraphGetNodes",
        "cuStreamEndCapture",         "cuGraphInstantiateWithFlags"};

    for (size_t i = 0; i < COUNT(calls); i++) {
        struct library library = {0};
        struct evgpu_buf *x = device_words(KIB, 0);
        struct evgpu_graph *graph = record_pairs(x, &library, 2);

        driver_fail(calls[i], 1, CUDA_ERROR_OUT_OF_MEMORY);
        for (int run = 0; run < 4; run++)
            succeeds(submit_run(graph));
        holds(x, 16);
        cr_assert_eq(driver_count("failures"), i + 1, "%s", calls[i]);
    }
    cr_assert_eq(driver_count("cuGraphLaunch"), 0);
}

STANDIN_CAPTURE(a_fault_during_the_capture_loses_the_device)
{
    struct library library = {0};
    struct evgpu_graph *graph = record_pairs(device_words(KIB, 0), &library, 2);

    succeeds(submit_run(graph));
    driver_fail("cuStreamGetCaptureInfo", 2, CUDA_ERROR_ILLEGAL_ADDRESS);
    ends_with(submit_run(graph), EVGPU_ELOST);
    cr_assert_eq(library.calls, 3);
}

STANDIN_CAPTURE(a_run_of_150_calls_and_150_launches_takes_at_most_four_driver_calls)
{
    struct library library = {0};
    struct evgpu_buf *x = device_words(KIB, 0);
    struct evgpu_graph *graph = record_pairs(x, &library, 150);

    for (int i = 0; i < 3; i++)
        succeeds(submit_run(graph));
    cr_assert_leq(fewest_calls_of_a_run(graph, 30), 4);
    holds(x, 33 * 300);
}

TEST_BARE(capture, a_gpu_with_other_host_addresses_takes_no_host_buffer)
{
    struct evgpu_chain *chain;
    struct evgpu_graph *graph;

    driver_set("host_pointers=0");
    fixture_open(NULL, NULL);
    refused(step_set(chain_new(), host_buf(KIB), 1, NULL), EVGPU_ENOTSUP, "in place");
    chain = chain_new();
    evgpu_cuda_enqueue(chain, &EVGPU_IN(host_buf(KIB)), 1, add_one, NULL);
    fails(evgpu_graph_new(chain, &graph), EVGPU_ENOTSUP, "in place");
}
