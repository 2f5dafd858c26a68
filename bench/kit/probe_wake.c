/* How soon, and for how much CPU, each way of learning that a kernel has ended reaches a loop
 * that sleeps on an eventfd; and how much each slows a stream of kernels. */
#include <sched.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "probe.h"

enum { MOST_ROUNDS = 1000, BATCH = 200, LONG_KERNEL_US = 1000 };
enum way { SYNCHRONIZE, EVENT_WAITER, HOST_FUNCTION, EVENT_POLLING, FLAG_POLLING, WAYS };

static const char *const way_names[WAYS] = {"cuStreamSynchronize (the limit)", "event waiter",
                                            "host function", "event polling", "flag polling"};

static enum way way;
static CUstream stream;
static CUevent events[BATCH];
static uint32_t *flag, marks;
static int to_loop, to_watcher;

static void ring(void *unused)
{
    (void)unused;
    eventfd_write(to_loop, 1);
}

static void watch_one(uint32_t mark)
{
    CUevent event = events[mark % BATCH];
    CUresult code = CUDA_SUCCESS;

    if (way == EVENT_WAITER)
        code = cuEventSynchronize(event);
    while (way == EVENT_POLLING && (code = cuEventQuery(event)) == CUDA_ERROR_NOT_READY)
        sched_yield();
    while (way == FLAG_POLLING && LOAD(flag) < mark)
        sched_yield();
    must(code);
}

static CUresult watch(void *total)
{
    uint32_t seen = 0;
    eventfd_t more;

    while (seen < *(uint32_t *)total && !eventfd_read(to_watcher, &more)) {
        while (more--) {
            watch_one(++seen);
            ring(NULL);
        }
    }
    return CUDA_SUCCESS;
}

static bool has_watcher(void)
{
    return way != SYNCHRONIZE && way != HOST_FUNCTION;
}

static void launch_and_mark(uint32_t microseconds)
{
    must(launch_sleep(stream, microseconds));
    marks++;
    if (way == HOST_FUNCTION)
        must(cuLaunchHostFunc(stream, ring, NULL));
    else if (way == FLAG_POLLING)
        must(cuStreamWriteValue32(stream, (uintptr_t)flag, marks, 0));
    else if (way != SYNCHRONIZE)
        must(cuEventRecord(events[marks % BATCH], stream));
    if (has_watcher())
        eventfd_write(to_watcher, 1);
}

static void await(eventfd_t count)
{
    eventfd_t rings;

    if (way == SYNCHRONIZE)
        must(cuStreamSynchronize(stream));
    while (way != SYNCHRONIZE && count && !eventfd_read(to_loop, &rings))
        count -= rings;
}

static void time_round_trips(uint32_t kernel_us, uint32_t rounds)
{
    clock_t cpu = clock();
    double us[MOST_ROUNDS];

    for (uint32_t i = 0; i < rounds; i++) {
        uint64_t began = now_ns();

        launch_and_mark(kernel_us);
        await(1);
        us[i] = (double)(now_ns() - began) / 1e3 - kernel_us;
    }
    cpu = clock() - cpu;
    double middle = median(us, rounds);
    printf("%s, round trip beyond a kernel of %u us: p50 %.1f us, p99 %.1f us, CPU %.1f us\n",
           way_names[way], kernel_us, middle, us[rounds * 99 / 100],
           (double)cpu * 1e6 / CLOCKS_PER_SEC / rounds);
}

/* Queued behind a gate, so that the time is the stream's and not that of the calls. */
static void time_a_batch(void)
{
    struct gate *gate = hold(stream);
    uint64_t began;

    for (int i = 0; i < BATCH; i++)
        launch_and_mark(0);
    gate_open(gate);
    while (!gate_left(gate))
        sched_yield();
    began = now_ns();
    await(BATCH);
    printf("%s, from one empty kernel to the next: %.1f us\n", way_names[way],
           (double)(now_ns() - began) / 1e3 / BATCH);
}

static void time_way(void)
{
    uint32_t rounds = quick ? 10 : MOST_ROUNDS, total = 2 * rounds + BATCH;
    struct task watcher;

    marks = 0;
    for (size_t i = 0; i < BATCH; i++)
        events[i] = new_event(way == EVENT_WAITER ? SLEEPING_EVENT : CU_EVENT_DISABLE_TIMING);
    if (has_watcher())
        task_start(&watcher, watch, &total);
    time_round_trips(0, rounds);
    time_round_trips(LONG_KERNEL_US, rounds);
    time_a_batch();
    if (has_watcher())
        task_join(&watcher);
}

void probe_wake(void)
{
    CUresult flags;

    stream = new_stream();
    flag = new_pinned(PAGE);
    to_loop = eventfd(0, 0);
    to_watcher = eventfd(0, 0);
    flags = cuStreamWriteValue32(stream, (uintptr_t)flag, 0, 0);
    for (way = 0; way < WAYS; way++) {
        if (way == FLAG_POLLING && flags)
            printf("%s: not possible, %s\n", way_names[way], code_name(flags));
        else
            time_way();
    }
}
