/* What a driver does after a kernel has faulted, and which threads ruin a graph capture. */
#include "probe.h"

static void set_flag(void *flag)
{
    STORE((uint32_t *)flag, 1);
}

static void report_waiter(const char *which, struct task *waiter, uint64_t fault_ns)
{
    printf("a waiter asleep on %s wakes: ", which);
    if (comes(&waiter->ended, 10 * patience_ns())) {
        printf("yes, after %.1f ms, with %s\n", (double)(waiter->ended_ns - fault_ns) / 1e6,
               code_name(task_join(waiter)));
    } else {
        printf("no, not in %.1f s\n", (double)patience_ns() * 10 / 1e9);
        pthread_detach(waiter->thread);
    }
}

static CUcontext second_gpu(void)
{
    CUcontext context = NULL;
    int count;

    must(cuDeviceGetCount(&count));
    if (count > 1)
        must(cuDevicePrimaryCtxRetain(&context, 1));
    return context;
}

/* A word, and a download of bytes that are not 0, behind whatever the stream has. */
struct sequel {
    uint32_t word, downloaded;
};

static CUresult queue_sequel(struct sequel *sequel, CUdeviceptr source, CUstream stream)
{
    CUresult code = write_word(stream, &sequel->word, 1);

    must(cuMemcpyDtoHAsync(&sequel->downloaded, source, sizeof sequel->downloaded, stream));
    return code;
}

static bool reports_fault(const char *what, CUresult code)
{
    printf("%s reports: %s\n", what, code_name(code));
    return code != CUDA_SUCCESS && code != CUDA_ERROR_NOT_READY;
}

void probe_fault(void)
{
    static struct task waiter, bystander;
    static uint32_t called;
    CUstream stream = new_stream(), other = new_stream();
    CUevent earlier = new_event(SLEEPING_EVENT), later = new_event(SLEEPING_EVENT);
    CUevent elsewhere = new_event(SLEEPING_EVENT);
    struct sequel *here = new_pinned(PAGE), *there = here + 1;
    CUdeviceptr source = new_device(PAGE);
    CUcontext second = second_gpu();
    CUstream idle = new_stream();
    struct gate *gate;
    uint64_t fault_ns;
    CUresult words;
    bool reported;

    must(cuMemsetD8Async(source, 1, PAGE, stream));
    must(cuEventRecord(earlier, stream));
    must(cuEventSynchronize(earlier));
    gate = hold_then_fault(stream);
    hold(other);
    /* The word comes straight after the kernel, where it has the best chance to slip out. */
    words = queue_sequel(here, source, stream);
    queue_sequel(there, source, other);
    must(cuEventRecord(elsewhere, other));
    must(cuEventRecord(later, stream));
    must(cuLaunchHostFunc(stream, set_flag, &called));
    task_start(&waiter, wait_for_event, later);
    task_start(&bystander, wait_for_event, elsewhere);
    comes(&waiter.ended, 4 * patience_ns()); /* time for both to fall asleep */

    fault_ns = now_ns();
    gate_open(gate);
    report_waiter("the faulting stream", &waiter, fault_ns);
    report_waiter("another stream", &bystander, fault_ns);
    gates_open_all();
    printf("a later host function is called: %s\n", yes_or_no(comes(&called, patience_ns())));
    if (words)
        printf("writing a word: not possible, %s\n", code_name(words));
    else
        assume(!LOAD(&here->word) && !LOAD(&there->word), "no word lands after a fault");
    assume(!LOAD(&here->downloaded) && !LOAD(&there->downloaded),
           "a fault stops the queued work of every stream");

    reported = reports_fault("a later event", cuEventQuery(later));
    reported &= reports_fault("another stream", cuStreamQuery(other));
    reported &= reports_fault("a stream that never had work", cuStreamQuery(idle));
    assume(reported, "after a fault, a query of later work or of any stream reports it");
    reports_fault("an event that had ended", cuEventQuery(earlier));
    reports_fault("unpinning memory", cuMemHostUnregister(here));
    if (second) {
        must(cuCtxSetCurrent(second));
        reports_fault("a second GPU", cuStreamQuery(NULL));
    }
}

static CUevent recorded;

static CUresult wait_for_recorded(void)
{
    return cuEventSynchronize(recorded);
}

static CUresult query_recorded(void)
{
    return cuEventQuery(recorded);
}

static CUresult allocate(void)
{
    CUdeviceptr address;

    return cuMemAlloc(&address, PAGE);
}

struct intrusion {
    const char *name;
    CUresult (*call)(void);
    CUstreamCaptureMode mode;
};

static CUresult intrude(void *arg)
{
    struct intrusion *intrusion = arg;

    must(cuThreadExchangeStreamCaptureMode(&intrusion->mode));
    return intrusion->call();
}

static bool capture_beside(struct intrusion intrusion, CUstreamCaptureMode mode)
{
    CUstream stream = new_stream();
    CUresult called, ended;
    struct task other;
    CUgraph graph;

    intrusion.mode = mode;
    must(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    must(launch_sleep(stream, 0));
    task_start(&other, intrude, &intrusion);
    called = task_join(&other);
    ended = cuStreamEndCapture(stream, &graph);
    printf("a global capture survives %s on a %s thread: %s (the call gave %s)\n", intrusion.name,
           mode == CU_STREAM_CAPTURE_MODE_RELAXED ? "relaxed" : "default", yes_or_no(!ended),
           code_name(called));
    return !called && !ended;
}

void probe_capture(void)
{
    static const struct intrusion intrusions[] = {
        {.name = "cuEventSynchronize", .call = wait_for_recorded},
        {.name = "cuEventQuery", .call = query_recorded},
        {.name = "cuMemAlloc", .call = allocate}};

    recorded = new_event(SLEEPING_EVENT);
    must(cuEventRecord(recorded, new_stream()));
    must(cuEventSynchronize(recorded));
    for (size_t i = 0; i < COUNT(intrusions); i++) {
        assume(capture_beside(intrusions[i], CU_STREAM_CAPTURE_MODE_RELAXED),
               "%s on a relaxed thread leaves another's capture alone", intrusions[i].name);
        capture_beside(intrusions[i], CU_STREAM_CAPTURE_MODE_GLOBAL);
    }
}
