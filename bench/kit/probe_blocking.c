/* Which calls block: on a full queue, or until a running kernel has ended; whether they take
 * other threads with them; and what the driver makes of odd sizes and ranges. */
#include <string.h>

#include "probe.h"
#include "support/kernels.h"

enum { MOST_QUEUED = 20000, BIG = 4 << 20 };
enum { MOST_QUEUED_BY_EVGPU = 512, MOST_RECORDS_BY_EVGPU = 56, LARGE_PARAMETERS_FROM = 12010 };

#define BYSTANDER_RUNS "another thread's launch returns and runs"

static CUstream gated, other, behind;
static CUevent event, launched;
static CUdeviceptr device;
static void *host;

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
    return ran ? BYSTANDER_RUNS : "another thread's launch returns, but is not seen to run";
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
    uint32_t seen, needed = operation == RECORD ? MOST_RECORDS_BY_EVGPU : MOST_QUEUED_BY_EVGPU;
    bool ended;

    /* Pending, because a driver may leave out a wait for an event that has passed. */
    must(cuEventRecord(event, behind));
    STORE(&queued, 0);
    task_start(&feeder, pour, &flood);
    do
        seen = LOAD(&queued);
    while (!comes(&feeder.ended, patience_ns()) && LOAD(&queued) != seen);
    ended = LOAD(&feeder.ended);
    gate_open(pending);
    if (ended)
        printf("%s queued before one blocks: more than %d\n", name, MOST_QUEUED);
    else
        printf("%s queued before one blocks: %u; %s\n", name, seen, bystander_then_open(gate));
    gate_open(gate);
    task_join(&feeder);
    if (operation != HOST_FUNCTION) /* which evgpu does not use */
        assume(ended || seen >= needed, "a stream takes %u %s without blocking", needed, name);
    must(cuStreamSynchronize(gated));
}

void probe_depth(void)
{
    static const char *const names[OPERATIONS] = {
        "launches", "uploads", "downloads",           "fills",
        "records",  "waits",   "graphs of 8 kernels", "host functions"};

    set_up();
    behind = new_stream();
    must(cuGraphInstantiate(&graph, new_graph(8), 0));
    must(cuGraphUpload(graph, gated));
    for (enum operation operation = 0; operation < OPERATIONS; operation++)
        find_depth(operation, names[operation]);
}

/* ---- Calls that wait for a running kernel, in an order in which each has what it needs ---- */

/* evgpu keeps those that may wait away from a device's other work. */
enum { MAY_WAIT, RETURNS };

#define EACH_SUSPECT(X)                                                                          \
    X(MAY_WAIT, cuMemAlloc, &made.device, BIG)                                                   \
    X(MAY_WAIT, cuMemFree, made.device)                                                          \
    X(MAY_WAIT, cuMemHostRegister, made.pages, BIG, REGISTER_FLAGS)                              \
    X(MAY_WAIT, cuMemHostUnregister, made.pages)                                                 \
    X(MAY_WAIT, cuModuleLoadDataEx, &made.module, test_module_desc()->cuda_image, 0, NULL, NULL) \
    X(MAY_WAIT, cuModuleGetFunction, &made.function, made.module, "test_empty")                  \
    X(MAY_WAIT, cuFuncLoad_if_there, made.function)                                              \
    X(RETURNS, cuLaunchKernel, made.function, 1, 1, 1, 1, 1, 1, 0, other, NULL, NULL)            \
    X(MAY_WAIT, cuModuleUnload, made.module)                                                     \
    X(MAY_WAIT, cuGraphInstantiateWithFlags, &made.exec, made.graph, 0)                          \
    X(MAY_WAIT, cuGraphUpload, made.exec, other)                                                 \
    X(RETURNS, cuGraphLaunch, made.exec, other)                                                  \
    X(MAY_WAIT, cuGraphExecDestroy, made.exec)                                                   \
    X(MAY_WAIT, cuStreamCreateWithPriority, &made.stream, CU_STREAM_NON_BLOCKING, 0)             \
    X(MAY_WAIT, cuStreamDestroy, made.stream)                                                    \
    X(RETURNS, cuEventCreate, &made.event, SLEEPING_EVENT)                                       \
    X(RETURNS, cuEventDestroy, made.event)

static struct {
    CUdeviceptr device;
    void *pages;
    CUmodule module;
    CUfunction function;
    CUgraph graph;
    CUgraphExec exec;
    CUstream stream;
    CUevent event;
} made;

#define AS_FUNCTION(assumed, name, ...)      \
    static CUresult try_##name(void *unused) \
    {                                        \
        (void)unused;                        \
        return name(__VA_ARGS__);            \
    }
EACH_SUSPECT(AS_FUNCTION)

static void try_beside_a_kernel(int assumed, const char *name, CUresult (*call)(void *))
{
    struct gate *gate = hold(gated);
    uint64_t began = now_ns();
    struct task caller;
    bool returned;

    task_start(&caller, call, NULL);
    returned = comes(&caller.ended, patience_ns());
    if (returned)
        printf("%s waits for a running kernel: no, it took %.2f ms\n", name,
               (double)(caller.ended_ns - began) / 1e6);
    else
        printf("%s waits for a running kernel: yes; %s\n", name, bystander_then_open(gate));
    gate_open(gate);
    must(task_join(&caller));
    must(cuStreamSynchronize(gated));
    must(cuStreamSynchronize(other));
    if (assumed == RETURNS)
        assume(returned, "%s does not wait for a running kernel", name);
}

static void try_beside_a_waiter(void)
{
    struct gate *gate = hold(gated);
    struct task waiter;
    const char *answer;

    must(cuEventRecord(event, gated));
    task_start(&waiter, wait_for_event, event);
    comes(&waiter.ended, patience_ns());
    answer = bystander_then_open(gate);
    must(task_join(&waiter));
    printf("while a waiter sleeps: %s\n", answer);
    assume(!strcmp(answer, BYSTANDER_RUNS), "a sleeping waiter holds up no other thread or stream");
}

void probe_waits(void)
{
    set_up();
    made.pages = new_pages(BIG);
    made.graph = new_graph(8);
#define AS_TRIAL(assumed, name, ...) try_beside_a_kernel(assumed, #name, try_##name);
    EACH_SUSPECT(AS_TRIAL)
    try_beside_a_waiter();
}

/* ---- Odd sizes and ranges ---- */

static void say(const char *question, CUresult answer)
{
    printf("%s: %s\n", question, code_name(answer));
    must(cuStreamSynchronize(other));
}

static void assume_taken(const char *what, CUresult answer)
{
    say(what, answer);
    assume(!answer, "the driver allows %s", what);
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

    assume_taken("a graph's flat copy, with no pitch", instantiate_copy(box));
    box.srcPitch = box.dstPitch = PITCH;
    box.Height = box.srcHeight = box.dstHeight = ROWS;
    assume_taken("uploading rows that end with their allocation", cuMemcpy2DAsync(&upload, other));
    assume_taken("copying such rows within the device", cuMemcpy3DAsync(&box, other));
    assume_taken("a graph's copy of such rows", instantiate_copy(box));
}

void probe_edges(void)
{
    char *pages = new_pages(BIG);
    CUdeviceptr address;
    int version, same_address;

    set_up();
    must(cuDriverGetVersion(&version));
    must(cuDeviceGetAttribute(&same_address,
                              CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 0));
    assume(same_address, "registered memory has the same address on the device");
    say("allocating 0 bytes", cuMemAlloc(&address, 0));
    say("registering 0 bytes", cuMemHostRegister(pages, 0, REGISTER_FLAGS));
    say("uploading 0 bytes", cuMemcpyHtoDAsync(device, host, 0, other));
    say("filling 0 bytes", cuMemsetD8Async(device, 0, 0, other));
    if (version >= LARGE_PARAMETERS_FROM)
        assume_taken("a kernel with 32,764 bytes of parameters", load_with_largest_parameters());
    assume((new_device(1) | new_device(3)) % 256 == 0, "a small allocation is aligned to 256");
    try_rows_at_the_end();

    must(cuMemHostRegister(pages, 100, REGISTER_FLAGS));
    say("registering a range that shares only a page",
        cuMemHostRegister(pages + 200, 100, REGISTER_FLAGS));
    say("registering a range that overlaps", cuMemHostRegister(pages + 50, 100, REGISTER_FLAGS));

    pages += BIG / 2;
    must(cuMemHostRegister(pages, BIG / 8, REGISTER_FLAGS));
    say("uploading from registered into pageable memory",
        cuMemcpyHtoDAsync(device, pages, BIG / 4, other));
    must(cuMemHostRegister(pages + BIG / 8, BIG / 8, REGISTER_FLAGS));
    say("uploading across two registrations", cuMemcpyHtoDAsync(device, pages, BIG / 4, other));
    say("unregistering by an inner address", cuMemHostUnregister(pages + PAGE));
}
