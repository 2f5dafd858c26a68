/* The helpers of raw.h. */
#include "raw.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST = 16, CHILD_SECONDS = 60 };

static struct {
    int ordinal;
    CUmodule module;
    CUfunction functions[MOST];
    CUstream streams[MOST];
    CUevent events[MOST];
    CUdeviceptr device[MOST];
    void *pinned[MOST];
    size_t stream_count, event_count, device_count, pinned_count;
} made;
static bool is_child;

#ifdef UNDER_ASAN
/* At a child's exit, LeakSanitizer would complain of the parent's threads. */
int __lsan_is_turned_off(void);
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return is_child;
}
#endif

void cu_gives_at(CUresult got, CUresult code, const char *what, const char *file, int line)
{
    if (got == code)
        return;
    if (!is_child)
        cr_assert_fail("%s:%d: %s gave %d, not %d", file, line, what, got, code);
    fprintf(stderr, "%s:%d: %s gave %d, not %d\n", file, line, what, got, code);
    _exit(1);
}

void raw_open(int ordinal)
{
    CUcontext context;

    target_prepare();
    cu(cuInit(0));
    cu(cuDevicePrimaryCtxRetain(&context, ordinal));
    cu(cuCtxPushCurrent(context));
    cu(cuModuleLoadData(&made.module, test_module_desc()->cuda_image));
    made.ordinal = ordinal;
    /* A real driver loads a kernel at its first use, and would wait there for a shut gate. */
    for (size_t i = 0; i < test_module_desc()->kernel_count; i++)
        cu(cuModuleGetFunction(&made.functions[i], made.module,
                               test_module_desc()->kernels[i].name));
}

/* Results are ignored, because the test may have faulted the device. */
void raw_close(void)
{
    gates_open_all();
    cuStreamSynchronize(NULL);
    while (made.stream_count) {
        cuStreamSynchronize(made.streams[--made.stream_count]);
        cuStreamDestroy(made.streams[made.stream_count]);
    }
    while (made.event_count)
        cuEventDestroy(made.events[--made.event_count]);
    while (made.device_count)
        cuMemFree(made.device[--made.device_count]);
    while (made.pinned_count)
        cuMemFreeHost(made.pinned[--made.pinned_count]);
    cuModuleUnload(made.module);
    cuCtxPopCurrent(NULL);
    cuDevicePrimaryCtxRelease(made.ordinal);
}

static size_t next(size_t *count)
{
    if (*count == MOST)
        abort();
    return (*count)++;
}

CUstream raw_stream(void)
{
    CUstream *stream = &made.streams[next(&made.stream_count)];

    cu(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING));
    return *stream;
}

CUevent raw_event(unsigned flags)
{
    CUevent *event = &made.events[next(&made.event_count)];

    cu(cuEventCreate(event, flags));
    return *event;
}

CUdeviceptr raw_device(size_t size)
{
    CUdeviceptr *address = &made.device[next(&made.device_count)];

    cu(cuMemAlloc(address, size));
    return *address;
}

uint32_t *raw_pinned(size_t size)
{
    void **memory = &made.pinned[next(&made.pinned_count)];

    cu(cuMemHostAlloc(memory, size, CU_MEMHOSTALLOC_PORTABLE));
    return *memory;
}

CUfunction raw_function(const char *name)
{
    for (size_t i = 0; i < test_module_desc()->kernel_count; i++)
        if (!strcmp(name, test_module_desc()->kernels[i].name))
            return made.functions[i];
    return NULL;
}

static CUresult launch(const char *name, CUstream stream, void **args)
{
    return cuLaunchKernel(raw_function(name), 1, 1, 1, 1, 1, 1, 0, stream, args, NULL);
}

CUresult raw_gate(CUstream stream, struct gate *gate)
{
    return launch("test_gate", stream, (void *[]){&gate});
}

CUresult raw_set(CUstream stream, CUdeviceptr out, size_t size, uint32_t value, struct gate *gate)
{
    uint32_t words = size / sizeof(uint32_t);

    return launch("test_set", stream, (void *[]){&out, &words, &value, &gate});
}

CUresult raw_add(CUstream stream, CUdeviceptr out, CUdeviceptr in, size_t size, uint32_t value)
{
    uint32_t words = size / sizeof(uint32_t);
    struct gate *gate = NULL;

    return launch("test_add", stream, (void *[]){&out, &in, &words, &value, &gate});
}

static const struct standin_controls *controls(void)
{
    skip_unless(standin(), "needs the controls of the stand-in driver");
    return standin();
}

void driver_set(const char *options)
{
    controls()->set(options);
}

uint64_t driver_count(const char *name)
{
    return controls()->count(name);
}

/* ThreadSanitizer dies if a child's thread gets the stack that one of the parent's had. */
static void outgrow_the_parents_stacks(void)
{
    pthread_attr_t attributes;
    size_t size;

    pthread_getattr_default_np(&attributes);
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_setstacksize(&attributes, 2 * size);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

int in_child(void (*fn)(void), char said[static 512])
{
    FILE *errors = tmpfile();
    int status = 0;
    pid_t child;

    cr_assert_not_null(errors);
    fflush(NULL);
    child = fork();
    cr_assert_geq(child, 0);
    if (!child) {
        is_child = true;
        outgrow_the_parents_stacks();
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL); /* not the sanitizer's report */
        dup2(fileno(errors), STDERR_FILENO);
        alarm(CHILD_SECONDS);
        fn();
        _exit(0);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    rewind(errors);
    said[fread(said, 1, 511, errors)] = '\0';
    fclose(errors);
    return status;
}

void driver_fail(const char *name, int nth, int code)
{
    char options[100];

    snprintf(options, sizeof options, "fail_on=%s,fail_at=%d,fail_with=%d", name, nth, code);
    driver_set(options);
}

uint64_t calls_but_polls(void)
{
    return driver_count("calls") - driver_count("cuEventQuery");
}

uint64_t fewest_calls_of_a_run(struct evgpu_graph *graph, int runs)
{
    uint64_t fewest = UINT64_MAX;

    for (int i = 0; i < runs; i++) {
        struct evgpu_chain *chain = chain_new();
        uint64_t before = calls_but_polls();

        evgpu_launch_graph(chain, graph, NULL, 0);
        run(chain);

        uint64_t calls = calls_but_polls() - before;

        fewest = calls < fewest ? calls : fewest;
    }
    return fewest;
}
