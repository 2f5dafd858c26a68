/* How late, and for how much CPU, each way of learning that a kernel has ended reaches a loop that
 * sleeps on an eventfd, for empty, steady and uneven kernels; and how much each slows a stream. */
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "probe.h"

enum { MOST_ROUNDS = 200, KERNEL_US = 1000, SHORTEST_NAP_US = 10 };
enum { BATCH = RECORDS_BEHIND_A_GATE };
enum { MOST_LATE_US = 100, MOST_PERCENT_ASLEEP = 5 };

enum way {
    SYNCHRONIZE,
    EVENT_WAITER,
    HOST_FUNCTION,
    EVENT_POLLING,
    WORD_POLLING,
    WORD_NAPPING,
    WORD_PREDICTING,
    WAYS
};
enum kernels { EMPTY, STEADY, UNEVEN, KINDS };

static const char *const way_names[WAYS] = {"cuStreamSynchronize (the limit)",
                                            "event waiter",
                                            "host function",
                                            "event polling",
                                            "word polling",
                                            "word between naps",
                                            "word after a predicted sleep"};
static const char *const kernel_names[KINDS] = {"empty kernels", "steady kernels of 1 ms",
                                                "uneven kernels of 0.1 to 1.9 ms"};

static enum way way;
static CUstream stream;
static CUevent events[BATCH];
static uint32_t *word, marks;
static int to_loop, to_watcher;

static void ring(void *unused)
{
    (void)unused;
    eventfd_write(to_loop, 1);
}

/* Each nap is an eighth of the time waited so far. */
static void nap_until_word(uint32_t mark, uint64_t began)
{
    while (LOAD(word) < mark)
        nap_us((unsigned)fmax(us_since(began) / 8, SHORTEST_NAP_US));
}

/* Sleeps until a fifth before the usual end, spins until a fifth after it, and then naps. */
static void predict_word(uint32_t mark)
{
    static double usual_us;
    uint64_t began = now_ns();

    if (LOAD(word) < mark && usual_us > 10 * SHORTEST_NAP_US)
        nap_us((unsigned)(0.8 * usual_us));
    while (LOAD(word) < mark && us_since(began) < 1.2 * usual_us)
        sched_yield();
    nap_until_word(mark, began);
    usual_us += (us_since(began) - usual_us) / 4;
}

static void watch_one(uint32_t mark)
{
    CUevent event = events[mark % BATCH];
    CUresult code = CUDA_SUCCESS;

    if (way == EVENT_WAITER)
        code = cuEventSynchronize(event);
    while (way == EVENT_POLLING && (code = cuEventQuery(event)) == CUDA_ERROR_NOT_READY)
        sched_yield();
    while (way == WORD_POLLING && LOAD(word) < mark)
        sched_yield();
    if (way == WORD_NAPPING)
        nap_until_word(mark, now_ns());
    if (way == WORD_PREDICTING)
        predict_word(mark);
    must(code);
}

static CUresult watch(void *total)
{
    uint32_t seen = 0;
    eventfd_t more;

    prctl(PR_SET_TIMERSLACK, 1UL); /* or each nap would be 50 us longer */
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
    else if (way >= WORD_POLLING)
        must(write_word(stream, word, marks));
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

/* Gives the median of what a round trip took beyond its kernel. */
static double time_round_trips(enum kernels kernels, uint32_t rounds)
{
    unsigned short seed[3] = {0, 0, 1};
    double cpu = cpu_us(CLOCK_PROCESS_CPUTIME_ID), us[MOST_ROUNDS], middle;
    uint64_t first = now_ns();

    for (uint32_t i = 0; i < rounds; i++) {
        double share = kernels == UNEVEN ? 0.1 + 1.8 * erand48(seed) : kernels == STEADY;
        uint32_t kernel_us = (uint32_t)(share * KERNEL_US);
        uint64_t began = now_ns();

        launch_and_mark(kernel_us);
        await(1);
        us[i] = us_since(began) - kernel_us;
    }
    cpu = cpu_us(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    middle = median(us, rounds);
    printf("%s, %s: p50 %.1f us late, p99 %.1f us, CPU %.1f us each, %.0f%% of a core\n",
           way_names[way], kernel_names[kernels], middle, us[rounds * 99 / 100], cpu / rounds,
           100 * cpu / us_since(first));
    return middle;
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
           us_since(began) / BATCH);
}

static void time_way(double late_us[KINDS])
{
    uint32_t rounds = quick ? 10 : MOST_ROUNDS, total = KINDS * rounds + BATCH;
    struct task watcher;

    must(cuStreamSynchronize(stream));
    marks = *word = 0;
    for (size_t i = 0; i < BATCH; i++)
        events[i] = new_event(way == EVENT_WAITER ? SLEEPING_EVENT : CU_EVENT_DISABLE_TIMING);
    if (has_watcher())
        task_start(&watcher, watch, &total);
    for (enum kernels kernels = EMPTY; kernels < KINDS; kernels++)
        late_us[kernels] = time_round_trips(kernels, rounds);
    time_a_batch();
    if (has_watcher())
        task_join(&watcher);
}

/* Of a core, for the waiting thread alone. */
static double percent_during_a_long_kernel(void)
{
    CUevent event = new_event(SLEEPING_EVENT);
    uint64_t began = now_ns();
    double cpu;

    must(launch_sleep(stream, (uint32_t)(2 * patience_ns() / 1000)));
    must(cuEventRecord(event, stream));
    cpu = cpu_us(CLOCK_THREAD_CPUTIME_ID);
    must(cuEventSynchronize(event));
    return 100 * (cpu_us(CLOCK_THREAD_CPUTIME_ID) - cpu) / us_since(began);
}

void probe_wake(void)
{
    double late_us[WAYS][KINDS], percent;
    CUresult words_refused;

    stream = new_stream();
    word = new_pinned(PAGE);
    to_loop = eventfd(0, 0);
    to_watcher = eventfd(0, 0);
    words_refused = write_word(stream, word, 0);
    for (way = 0; way < WAYS; way++) {
        if (way >= WORD_POLLING && words_refused)
            printf("%s: not possible, %s\n", way_names[way], code_name(words_refused));
        else
            time_way(late_us[way]);
    }
    assume(late_us[EVENT_WAITER][STEADY] - late_us[SYNCHRONIZE][STEADY] <= MOST_LATE_US,
           "an event waiter is at most %d us later than a spinning wait", MOST_LATE_US);
    percent = percent_during_a_long_kernel();
    printf("an event waiter, during a long kernel: %.2f%% of a core\n", percent);
    assume(percent < MOST_PERCENT_ASLEEP, "an event waiter sleeps");
}
