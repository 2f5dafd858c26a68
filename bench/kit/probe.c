/* The probes' command line and the helpers that they share. */
#include "probe.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/kernels.h"

enum { EXIT_DISAGREES = 3 };

bool quick;

static bool disagreed;
static CUcontext context;
static CUmodule module;
static double start_us[3]; /* until the driver, the context and the kernels were ready */
static CUfunction sleep_kernel, gate_kernel, fault_kernel;

const char *code_name(CUresult code)
{
    const char *name = NULL;

    cuGetErrorName(code, &name);
    return name ? name : "a code that the driver cannot name";
}

void must_succeed(CUresult code, const char *call)
{
    if (code) {
        printf("cannot go on: %s gave %s (%d)\n", call, code_name(code), code);
        _exit(1);
    }
}

void assume(bool holds, const char *format, ...)
{
    va_list args;

    disagreed |= !holds;
    fputs(holds ? "agrees: " : "DISAGREES: ", stdout);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

double us_since(uint64_t began_ns)
{
    return (double)(now_ns() - began_ns) / 1e3;
}

double cpu_us(clockid_t clock)
{
    struct timespec used;

    clock_gettime(clock, &used);
    return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

const char *yes_or_no(bool fact)
{
    return fact ? "yes" : "no";
}

void nap_us(unsigned microseconds)
{
    usleep(microseconds);
}

uint64_t patience_ns(void)
{
    return quick ? 50000000 : 500000000;
}

bool comes(const uint32_t *flag, uint64_t nanoseconds)
{
    for (uint64_t end = now_ns() + nanoseconds; !LOAD(flag) && now_ns() < end;)
        nap_us(100);
    return LOAD(flag);
}

CUstream new_stream(void)
{
    CUstream stream;

    must(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    return stream;
}

CUstream new_urgent_stream(void)
{
    CUstream stream;
    int greatest;

    must(cuCtxGetStreamPriorityRange(NULL, &greatest));
    must(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest));
    return stream;
}

CUevent new_event(unsigned flags)
{
    CUevent event;

    must(cuEventCreate(&event, flags));
    return event;
}

void *new_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    must(pages == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS);
    madvise(pages, size, MADV_DONTFORK);
    return pages;
}

void *pin(void *pages, size_t size)
{
    must(cuMemHostRegister(memset(pages, 0, size), size, REGISTER_FLAGS));
    return pages;
}

void *new_pinned(size_t size)
{
    return pin(new_pages(size), size);
}

CUresult write_word(CUstream stream, uint32_t *word, uint32_t value)
{
    static const uint32_t *last; /* so that a loop times only the write */
    static CUdeviceptr address;

    if (word != last)
        must(cuMemHostGetDevicePointer(&address, word, 0));
    last = word;
    return cuStreamWriteValue32(stream, address, value, 0);
}

CUdeviceptr new_device(size_t size)
{
    CUdeviceptr address;

    must(cuMemAlloc(&address, size));
    return address;
}

CUresult cuFuncLoad_if_there(CUfunction function)
{
    CUresult (*load)(CUfunction) = dlsym(RTLD_DEFAULT, "cuFuncLoad");

    return load ? load(function) : CUDA_SUCCESS;
}

CUfunction test_kernel(const char *name)
{
    CUfunction function;

    must(cuModuleGetFunction(&function, module, name));
    must(cuFuncLoad_if_there(function));
    return function;
}

static CUresult launch(CUfunction function, CUstream stream, void *argument)
{
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, &argument, NULL);
}

CUresult launch_sleep(CUstream stream, uint32_t microseconds)
{
    return launch(sleep_kernel, stream, &microseconds);
}

CUgraph new_graph(size_t kernels)
{
    const CUDA_KERNEL_NODE_PARAMS params = {
        sleep_kernel, 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){&(uint32_t){0}}};
    CUgraphNode last = NULL, before;
    CUgraph graph;

    must(cuGraphCreate(&graph, 0));
    for (size_t i = 0; i < kernels; i++) {
        before = last;
        must(cuGraphAddKernelNode(&last, graph, i ? &before : NULL, i > 0, &params));
    }
    return graph;
}

static struct gate *meet_gate(CUfunction function, CUstream stream)
{
    struct gate *gate = gate_new();

    must(launch(function, stream, &gate));
    must(comes(&gate->entered, 20000000000) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY);
    return gate;
}

struct gate *hold(CUstream stream)
{
    return meet_gate(gate_kernel, stream);
}

struct gate *hold_then_fault(CUstream stream)
{
    return meet_gate(fault_kernel, stream);
}

static void *run_task(void *arg)
{
    struct task *task = arg;

    must(cuCtxSetCurrent(context));
    STORE(&task->started, 1);
    task->result = task->fn(task->arg);
    task->ended_ns = now_ns();
    STORE(&task->ended, 1);
    return NULL;
}

void task_start(struct task *task, CUresult (*fn)(void *arg), void *arg)
{
    *task = (struct task){.fn = fn, .arg = arg};
    if (pthread_create(&task->thread, NULL, run_task, task))
        must(CUDA_ERROR_OPERATING_SYSTEM);
    while (!LOAD(&task->started))
        nap_us(100);
}

CUresult task_join(struct task *task)
{
    pthread_join(task->thread, NULL);
    return task->result;
}

CUresult wait_for_event(void *event)
{
    return cuEventSynchronize(event);
}

bool event_passes(CUevent event)
{
    for (uint64_t end = now_ns() + patience_ns(); cuEventQuery(event) && now_ns() < end;)
        nap_us(100);
    return cuEventQuery(event) == CUDA_SUCCESS;
}

static void probe_device(void)
{
    int version, count;
    size_t memory;
    char name[128], bus[32];

    must(cuDriverGetVersion(&version));
    must(cuDeviceGetCount(&count));
    must(cuDeviceGetName(name, sizeof name, 0));
    must(cuDeviceTotalMem(&memory, 0));
    if (cuDeviceGetPCIBusId(bus, sizeof bus, 0))
        strcpy(bus, "unknown");
    printf("%s, %zu MiB, CUDA driver %d.%d, the first of %d, on bus %s\n", name, memory >> 20,
           version / 1000, version % 1000 / 10, count, bus);
    printf("cuInit %.0f ms, a context %.0f ms, a module and first launches %.0f ms\n",
           start_us[0] / 1e3, (start_us[1] - start_us[0]) / 1e3, (start_us[2] - start_us[1]) / 1e3);
}

/* No question: it keeps its context, idle, for as long as its parent lives. */
static void probe_hold(void)
{
    pid_t parent = getppid();

    puts("holding");
    while (getppid() == parent)
        sleep(1);
}

static void open_device(void)
{
    uint64_t began = now_ns();

    must(cuInit(0));
    start_us[0] = us_since(began);
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxSetCurrent(context));
    start_us[1] = us_since(began);
    must(cuModuleLoadDataEx(&module, test_module_desc()->cuda_image, 0, NULL, NULL));
    sleep_kernel = test_kernel("test_sleep");
    gate_kernel = test_kernel("test_gate");
    fault_kernel = test_kernel("test_fault");
    /* A first launch may wait for running kernels. */
    must(launch_sleep(NULL, 0));
    must(launch(gate_kernel, NULL, &(uint64_t){0}));
    must(cuStreamSynchronize(NULL));
    start_us[2] = us_since(began);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } probes[] = {{"device", probe_device},   {"wake", probe_wake},     {"fault", probe_fault},
                  {"depth", probe_depth},     {"waits", probe_waits},   {"edges", probe_edges},
                  {"capture", probe_capture}, {"queues", probe_queues}, {"urgent", probe_urgent},
                  {"copies", probe_copies},   {"numa", probe_numa},     {"graphs", probe_graphs},
                  {"marks", probe_marks},     {"order", probe_order},   {"hold", probe_hold}};

    quick = argc == 3 && !strcmp(argv[2], "--quick");
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("EVGPU_DEVICE", "cuda", 1); /* so that gates are in memory that a GPU can read */
    for (size_t i = 0; i < COUNT(probes) && argc == 2 + quick; i++) {
        if (!strcmp(argv[1], probes[i].name)) {
            open_device();
            probes[i].run();
            /* Not exit(): a thread may be asleep in the driver for good. */
            _exit(disagreed ? EXIT_DISAGREES : 0);
        }
    }
    for (size_t i = 0; i < COUNT(probes); i++)
        fprintf(stderr, "%s%s", i ? "|" : "usage: probe ", probes[i].name);
    fputs(" [--quick]\n", stderr);
    return 2;
}
