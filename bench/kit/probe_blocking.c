/* Which calls block: on a full queue, or until a running kernel has ended; whether they take
 * other threads with them; and what the driver makes of odd sizes and ranges. */
#include <sys/mman.h>

#include "probe.h"
#include "support/kernels.h"

enum { MOST_QUEUED = 20000, BIG = 4 << 20 };

static CUstream gated, other, behind;
static CUevent event, launched;
static CUdeviceptr device;
static void *host;

static char *new_pages(size_t size)
{
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    must(pages == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS);
    return pages;
}

static void set_up(void)
{
    gated = new_stream();
    other = new_stream();
    event = new_event(SLEEPING_EVENT);
    launched = new_event(CU_EVENT_DISABLE_TIMING);
    device = new_device(BIG);
    host = new_pinned(BIG);
}

static CUresult see_it_run(void *runs)
{
    STORE((uint32_t *)runs, event_passes(launched));
    return CUDA_SUCCESS;
}

static CUresult launch_on_other(void *unused)
{
    CUresult code = launch_sleep(other, 0);

    (void)unused;
    return code ? code : cuEventRecord(launched, other);
}

/* Opens the gate, which takes no driver call and so always frees whoever is blocked. */
static const char *bystander_then_open(struct gate *gate)
{
    struct task bystander, watcher;
    uint32_t runs = false;
    bool returns, ran;

    task_start(&bystander, launch_on_other, NULL);
    returns = comes(&bystander.ended, patience_ns());
    if (returns)
        task_start(&watcher, see_it_run, &runs); /* a query may block too */
    ran = returns && comes(&runs, patience_ns());
    gate_open(gate);
    must(task_join(&bystander));
    if (!returns)
        return "another thread's launch blocks too";
    task_join(&watcher);
    return ran ? "another thread's launch returns and runs"
               : "another thread's launch returns, but is not seen to run";
}

/* ---- Queue depth ---- */

enum operation { LAUNCH, UPLOAD, DOWNLOAD, FILL, RECORD, WAIT, GRAPH, HOST_FUNCTION, OPERATIONS };

static uint32_t queued;
static CUgraphExec graph;

static void do_nothing(void *unused)
{
    (void)unused;
}

static CUresult queue_one(enum operation operation)
{
    switch (operation) {
    case LAUNCH:
        return launch_sleep(gated, 0);
    case UPLOAD:
        return cuMemcpyHtoDAsync(device, host, PAGE, gated);
    case DOWNLOAD:
        return cuMemcpyDtoHAsync(host, device, PAGE, gated);
    case FILL:
        return cuMemsetD8Async(device, 0, PAGE, gated);
    case RECORD:
        return cuEventRecord(event, gated);
    case WAIT:
        return cuStreamWaitEvent(gated, event, 0);
    case GRAPH:
        return cuGraphLaunch(graph, gated);
    default:
        return cuLaunchHostFunc(gated, do_nothing, NULL);
    }
}

struct flood {
    enum operation operation;
    const struct gate *gate;
};

static CUresult pour(void *arg)
{
    const struct flood *flood = arg;

    for (uint32_t i = 1; i <= MOST_QUEUED && !LOAD(&flood->gate->open); i++) {
        must(queue_one(flood->operation));
        STORE(&queued, i);
    }
    return CUDA_SUCCESS;
}

static void find_depth(enum operation operation, const char *name)
{
    struct gate *pending = hold(behind), *gate;
    struct flood flood = {operation, gate = hold(gated)};
    struct task feeder;
    uint32_t seen;

    /* Pending, because a driver may leave out a wait for an event that has passed. */
    must(cuEventRecord(event, behind));
    STORE(&queued, 0);
    task_start(&feeder, pour, &flood);
    do
        seen = LOAD(&queued);
    while (!comes(&feeder.ended, patience_ns()) && LOAD(&queued) != seen);
    gate_open(pending);
    if (LOAD(&feeder.ended))
        printf("%s queued before one blocks: more than %d\n", name, MOST_QUEUED);
    else
        printf("%s queued before one blocks: %u; %s\n", name, seen, bystander_then_open(gate));
    gate_open(gate);
    task_join(&feeder);
    must(cuStreamSynchronize(gated));
}

void probe_depth(void)
{
    static const char *const names[OPERATIONS] = {
        "launches", "uploads", "downloads",           "fills",
        "records",  "waits",   "graphs of 8 kernels", "host functions"};
    struct task waiter;
    struct gate *gate;

    set_up();
    behind = new_stream();
    must(cuGraphInstantiate(&graph, new_graph(8), 0));
    must(cuGraphUpload(graph, gated));
    for (enum operation operation = 0; operation < OPERATIONS; operation++)
        find_depth(operation, names[operation]);

    gate = hold(gated);
    must(cuEventRecord(event, gated));
    task_start(&waiter, wait_for_event, event);
    comes(&waiter.ended, patience_ns());
    printf("while a waiter sleeps: %s\n", bystander_then_open(gate));
    must(task_join(&waiter));
}

/* ---- Calls that wait for a running kernel, in an order in which each has what it needs ---- */

#define EACH_SUSPECT(X)                                                      \
    X(cuMemAlloc, &made.device, BIG)                                         \
    X(cuMemFree, made.device)                                                \
    X(cuMemHostAlloc, &made.host, BIG, 0)                                    \
    X(cuMemFreeHost, made.host)                                              \
    X(cuMemHostRegister, made.pages, BIG, 0)                                 \
    X(cuMemHostUnregister, made.pages)                                       \
    X(cuModuleLoadData, &made.module, test_module_desc()->cuda_image)        \
    X(cuModuleGetFunction, &made.function, made.module, "test_empty")        \
    X(cuLaunchKernel, made.function, 1, 1, 1, 1, 1, 1, 0, other, NULL, NULL) \
    X(cuModuleUnload, made.module)                                           \
    X(cuGraphInstantiateWithFlags, &made.exec, made.graph, 0)                \
    X(cuGraphUpload, made.exec, other)                                       \
    X(cuGraphLaunch, made.exec, other)                                       \
    X(cuGraphExecDestroy, made.exec)                                         \
    X(cuStreamCreate, &made.stream, CU_STREAM_NON_BLOCKING)                  \
    X(cuStreamDestroy, made.stream)                                          \
    X(cuEventCreate, &made.event, SLEEPING_EVENT)                            \
    X(cuEventDestroy, made.event)

static struct {
    CUdeviceptr device;
    void *host, *pages;
    CUmodule module;
    CUfunction function;
    CUgraph graph;
    CUgraphExec exec;
    CUstream stream;
    CUevent event;
} made;

#define AS_FUNCTION(name, ...)               \
    static CUresult try_##name(void *unused) \
    {                                        \
        (void)unused;                        \
        return name(__VA_ARGS__);            \
    }
EACH_SUSPECT(AS_FUNCTION)

static void try_beside_a_kernel(const char *name, CUresult (*call)(void *))
{
    struct gate *gate = hold(gated);
    uint64_t began = now_ns();
    struct task caller;

    task_start(&caller, call, NULL);
    if (comes(&caller.ended, patience_ns()))
        printf("%s waits for a running kernel: no, it took %.2f ms\n", name,
               (double)(caller.ended_ns - began) / 1e6);
    else
        printf("%s waits for a running kernel: yes; %s\n", name, bystander_then_open(gate));
    gate_open(gate);
    must(task_join(&caller));
    must(cuStreamSynchronize(gated));
    must(cuStreamSynchronize(other));
}

void probe_waits(void)
{
    set_up();
    made.pages = new_pages(BIG);
    made.graph = new_graph(8);
#define AS_TRIAL(name, ...) try_beside_a_kernel(#name, try_##name);
    EACH_SUSPECT(AS_TRIAL)
}

/* ---- Odd sizes and ranges ---- */

static void say(const char *question, CUresult answer)
{
    printf("%s: %s\n", question, code_name(answer));
    must(cuStreamSynchronize(other));
}

static CUresult load_with_largest_parameters(void)
{
    CUmodule module;

    return cuModuleLoadData(&module,
                            ".version 8.1\n.target sm_70\n.address_size 64\n"
                            ".visible .entry large(.param .align 4 .b8 a[32764]) { ret; }");
}

/* evgpu replays a graph that the driver refuses, so no test would show it. */
static CUresult instantiate_copy(CUDA_MEMCPY3D box)
{
    CUcontext context;
    CUgraph line;
    CUgraphNode node;
    CUgraphExec exec;

    must(cuCtxGetCurrent(&context));
    must(cuGraphCreate(&line, 0));

    CUresult code = cuGraphAddMemcpyNode(&node, line, NULL, 0, &box, context);

    return code ? code : cuGraphInstantiate(&exec, line, 0);
}

/* The last row ends with its allocation, so a whole last pitch would not fit. */
static void try_rows_at_the_end(void)
{
    enum { ROWS = 4, PITCH = 1001, WIDTH = 77, START = BIG - (ROWS - 1) * PITCH - WIDTH };
    CUDA_MEMCPY3D box = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                         .srcDevice = device + START,
                         .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                         .dstDevice = new_device(BIG) + START,
                         .WidthInBytes = WIDTH,
                         .Height = 1,
                         .Depth = 1};
    const CUDA_MEMCPY2D upload = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                  .srcHost = (char *)host + START,
                                  .srcPitch = PITCH,
                                  .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                  .dstDevice = device + START,
                                  .dstPitch = PITCH,
                                  .WidthInBytes = WIDTH,
                                  .Height = ROWS};

    say("a graph's flat copy, with no pitch", instantiate_copy(box));
    box.srcPitch = box.dstPitch = PITCH;
    box.Height = box.srcHeight = box.dstHeight = ROWS;
    say("uploading rows that end with their allocation", cuMemcpy2DAsync(&upload, other));
    say("copying such rows within the device", cuMemcpy3DAsync(&box, other));
    say("a graph's copy of such rows", instantiate_copy(box));
}

void probe_edges(void)
{
    char *pages = new_pages(BIG);
    CUdeviceptr address;
    void *memory = pages;

    set_up();
    say("allocating 0 bytes", cuMemAlloc(&address, 0));
    say("allocating 0 pinned bytes", cuMemHostAlloc(&memory, 0, 0));
    printf("that sets the pointer: %s\n", memory == pages ? "no" : "yes");
    say("registering 0 bytes", cuMemHostRegister(pages, 0, 0));
    say("uploading 0 bytes", cuMemcpyHtoDAsync(device, host, 0, other));
    say("filling 0 bytes", cuMemsetD8Async(device, 0, 0, other));
    say("loading a kernel with 32,764 bytes of parameters", load_with_largest_parameters());
    printf("a small allocation is aligned to 256: %s\n",
           (new_device(1) | new_device(3)) % 256 ? "no" : "yes");
    try_rows_at_the_end();

    must(cuMemHostRegister(pages, 100, 0));
    say("registering a range that shares only a page", cuMemHostRegister(pages + 200, 100, 0));
    say("registering a range that overlaps", cuMemHostRegister(pages + 50, 100, 0));

    pages += BIG / 2;
    must(cuMemHostRegister(pages, BIG / 8, 0));
    say("uploading from registered into pageable memory",
        cuMemcpyHtoDAsync(device, pages, BIG / 4, other));
    must(cuMemHostRegister(pages + BIG / 8, BIG / 8, 0));
    say("uploading across two registrations", cuMemcpyHtoDAsync(device, pages, BIG / 4, other));
    say("unregistering by an inner address", cuMemHostUnregister(pages + PAGE));
}
