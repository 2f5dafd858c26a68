/* What happens on the way into every entry point: counting, stalling, failing on request and
 * the checks that all calls share. Also the controls that tests read those counts with. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver.h"
#include "standin.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t options_changed = PTHREAD_COND_INITIALIZER;
enum process process;
uint64_t counts[COUNTERS];
__thread bool on_device;

#define AS_CALL_NAME(name, rules) #name,
#define AS_RULES(name, rules) rules,
#define AS_NAME(name) #name,
const char *const call_names[CALLS] = {EACH_CALL(AS_CALL_NAME)};
static const unsigned call_rules[CALLS] = {EACH_CALL(AS_RULES)};
static const char *const counter_names[COUNTERS] = {EACH_COUNTER(AS_NAME)};

static uint64_t calls[CALLS];
static __thread uint64_t calls_here[CALLS];

void undefined(const char *format, ...)
{
    char sentence[512];
    va_list args;

    va_start(args, format);
    vsnprintf(sentence, sizeof sentence, format, args);
    va_end(args);
    fprintf(stderr, "stand-in driver: %s\n", sentence);
    abort();
}

void *zeroed(size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        undefined("no memory for its own books");
    return memory;
}

extern void __lsan_ignore_object(const void *memory) __attribute__((weak));

/* The driver owns these, also after it has refused to free them. The counts tell of leaks. */
void *zeroed_object(size_t size)
{
    void *memory = zeroed(size);

    if (__lsan_ignore_object)
        __lsan_ignore_object(memory);
    return memory;
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Drops the lock meanwhile. */
void sleep_until(uint64_t ns)
{
    struct timespec end = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};

    pthread_mutex_unlock(&lock);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR)
        continue;
    pthread_mutex_lock(&lock);
}

pthread_t start_thread(const char *name, void *(*run)(void *), void *arg)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run, arg))
        undefined("cannot start a thread of its own");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(thread, name);
    return thread;
}

static void delay(enum call call)
{
    if (options.stall_us && options.stall_on[call])
        sleep_until(now_ns() + options.stall_us * 1000);
    counts[COUNT_held] += 1;
    while (options.hold[call])
        pthread_cond_wait(&options_changed, &lock);
    counts[COUNT_held] -= 1;
}

static bool must_fail(enum call call)
{
    if (!options.fail_at || !options.fail_on[call])
        return false;
    if (options.fail_at > 1) {
        options.fail_at--;
        return false;
    }
    options.fail_at = options.fail_for_good ? 1 : 0;
    counts[COUNT_failures]++;
    return true;
}

static CUresult check_setting(unsigned rules)
{
    CUcontext context = current_context();

    if (process == PROCESS_EXITING)
        return CUDA_ERROR_DEINITIALIZED;
    if (process == PROCESS_FORKED || (process == PROCESS_NEW && !(rules & EARLY)))
        return CUDA_ERROR_NOT_INITIALIZED;
    if (rules & BOUND && !context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (rules & BOUND && !context->retains)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return rules & UNSAFE ? capture_check_unsafe() : CUDA_SUCCESS;
}

CUresult call_enter(enum call call, bool *go_on)
{
    unsigned rules = call_rules[call];
    CUcontext context = current_context();
    CUresult status;

    if (on_device)
        undefined("%s called from a host function or a kernel", call_names[call]);
    options_read_environment();
    pthread_mutex_lock(&lock);
    calls[call]++;
    calls_here[call]++;
    counts[COUNT_calls]++;
    delay(call);

    *go_on = false;
    status = check_setting(rules);
    if (status)
        return status;
    if (rules & SYNCS && options.free_waits)
        device_drain(context);
    if (must_fail(call)) {
        status = (CUresult)options.fail_with;
        if (rules & WAITS || (status == CUDA_ERROR_ILLEGAL_ADDRESS && context))
            device_fault(context);
    } else if (rules & BOUND) {
        status = context->fault;
    }
    *go_on = !status || rules & FREES;
    return status;
}

void call_leave(const CUresult *status)
{
    (void)status;
    pthread_mutex_unlock(&lock);
}

static uint64_t counter(size_t index)
{
    uint64_t live = 0;

    if (index != COUNT_live)
        return counts[index];
    for (size_t i = COUNT_contexts; i <= COUNT_pins; i++)
        live += counts[i];
    return live;
}

static uint64_t count_of_call(const uint64_t *table, const char *name)
{
    for (size_t i = 0; i < CALLS; i++)
        if (!strcmp(name, call_names[i]))
            return table[i];
    undefined("nothing called \"%s\" is counted", name);
}

static uint64_t count(const char *name)
{
    size_t i = 0;
    uint64_t value;

    while (i < COUNTERS && strcmp(name, counter_names[i]) != 0)
        i++;
    pthread_mutex_lock(&lock);
    value = i < COUNTERS ? counter(i) : count_of_call(calls, name);
    pthread_mutex_unlock(&lock);
    return value;
}

static uint64_t count_here(const char *name)
{
    uint64_t sum = 0;

    if (strcmp(name, "calls") != 0)
        return count_of_call(calls_here, name);
    for (size_t i = 0; i < CALLS; i++)
        sum += calls_here[i];
    return sum;
}

void write_report(void)
{
    FILE *file = fopen(options.report, "we");

    if (!file)
        undefined("cannot write %s: %s", options.report, strerror(errno));
    for (size_t i = 0; i < COUNTERS; i++)
        fprintf(file, "%c\n  \"%s\": %" PRIu64, i ? ',' : '{', counter_names[i], counter(i));
    for (size_t i = 0; i < CALLS; i++)
        fprintf(file, ",\n  \"%s\": %" PRIu64, call_names[i], calls[i]);
    fputs("\n}\n", file);
    fclose(file);
}

static void set(const char *text)
{
    options_read_environment();
    options_set(text);
}

const struct standin_controls standin_controls = {set, count, count_here, device_bytes};
