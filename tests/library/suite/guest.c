/* The library as a guest in a process: its threads, several loops, fork, and exit. */
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static void compute(uint32_t value)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
    struct evgpu_buf *h = evgpu_scratch(chain, EVGPU_BUF_HOST, SMALL), *out = host_buf(SMALL);

    step_copy(step_host_write(chain, h, value, NULL), x, h);
    run(step_copy(step_add(chain, x, x, 1, NULL), out, x));
    holds(out, value + 1);
    drop(out);
}

static int note_signal_mask(void *const *args, void *mask)
{
    (void)args;
    return pthread_sigmask(SIG_BLOCK, NULL, mask);
}

static bool thread_blocks_signals(const char *id)
{
    const uint64_t common = 1 << (SIGINT - 1) | 1 << (SIGTERM - 1) | 1 << (SIGUSR1 - 1);
    char path[300], text[4096];

    (void)snprintf(path, sizeof(path), "/proc/self/task/%s/status", id);
    if (!read_text(path, text, sizeof(text)) || !strstr(text, "Name:\tevgpu"))
        return true;
    const char *mask = strstr(text, "SigBlk:"); /* gVisor has no such line */
    return !mask || (strtoull(mask + strlen("SigBlk:"), NULL, 16) & common) == common;
}

TEST_BARE(threads, are_named_and_block_signals_and_the_caller_s_mask_is_kept)
{
    int others = count_threads("") - count_threads("evgpu");
    sigset_t mask;

    fixture_open(NULL, NULL);
    compute(1);
    struct evgpu_chain *chain = chain_new();
    evgpu_offload(chain, NULL, 0, note_signal_mask, &mask);
    run(chain);
    cr_assert(sigismember(&mask, SIGTERM));
    note_signal_mask(NULL, &mask);
    cr_assert_not(sigismember(&mask, SIGTERM));

    cr_assert_gt(count_threads("evgpu"), 0);
    if (target_is_cpu())
        WAIT_UNTIL(count_threads("") - count_threads("evgpu") <= others);
    DIR *folder = opendir("/proc/self/task");
    for (const struct dirent *entry; (entry = readdir(folder));)
        cr_expect(thread_blocks_signals(entry->d_name), "thread %s", entry->d_name);
    closedir(folder);
}

static void each_thread_may_use(const cpu_set_t *cores)
{
    DIR *folder = opendir("/proc/self/task");
    int seen = 0;

    for (const struct dirent *entry; (entry = readdir(folder));) {
        char path[300], name[32];
        cpu_set_t own;

        (void)snprintf(path, sizeof(path), "/proc/self/task/%s/comm", entry->d_name);
        if (!read_text(path, name, sizeof(name)) || strncmp(name, "evgpu-", 6) != 0 ||
            sched_getaffinity((pid_t)strtol(entry->d_name, NULL, 10), sizeof(own), &own) != 0)
            continue;
        cr_expect(CPU_EQUAL(&own, cores), "%s has %d cores", name, CPU_COUNT(&own));
        seen++;
    }
    closedir(folder);
    cr_assert_gt(seen, 4);
}

TEST(threads, keep_the_cores_of_their_handle_when_the_loop_is_pinned)
{
    cpu_set_t all, one, after;
    const char *described = evgpu_device_describe(dev);

    cr_assert_eq(sched_getaffinity(0, sizeof(all), &all), 0);
    skip_unless(CPU_COUNT(&all) > 1, "needs two cores");
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof(one), &one), 0);

    for (int i = 0; i < 2; i++) {
        compute(1);
        run(step_empty(chain_on(0)));
        run(step_copy(chain_new(), device_buf(MIB),
                      wrap(EVGPU_BUF_HOST, memory_new(MIB), MIB, NULL)));
        if (i == 0)
            dev = open_device(NULL, NULL);
    }
    each_thread_may_use(&all);
    cr_assert_str_eq(evgpu_device_describe(dev), described);
    cr_assert(sched_getaffinity(0, sizeof(after), &after) == 0 && CPU_EQUAL(&after, &one));
}

/* Gates are the process's, so these loops use none. */
static void *serve(void *number)
{
    stack_t signal_stack;

    /* PoCL's LLVM replaces it on the thread that starts it, and AddressSanitizer would unmap
     * the replacement as its own when the thread ends. */
    sigaltstack(NULL, &signal_stack);
    fixture_open(NULL, DEVICE_OPTS(.device_reserve = MIB, .host_reserve = MIB));
    for (uint32_t i = 0; i < rounds(40, 5000); i++)
        compute(*(const uint32_t *)number * 1000000 + i);
    fixture_close();
    sigaltstack(&signal_stack, NULL);
    return NULL;
}

TEST_BARE(threads, several_loops_each_have_a_handle_on_the_same_device)
{
    uint32_t numbers[] = {1, 2, 3, 4};
    pthread_t loops[COUNT(numbers)];

    for (size_t i = 0; i < COUNT(loops); i++)
        cr_assert_eq(pthread_create(&loops[i], NULL, serve, &numbers[i]), 0);
    for (size_t i = 0; i < COUNT(loops); i++)
        cr_assert_eq(pthread_join(loops[i], NULL), 0);
}

static void *take_over(void *handle)
{
    gpu = handle;
    drain();
    return NULL;
}

TEST(threads, a_handle_may_pass_from_one_thread_to_another)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct tally tally = {0};
    pthread_t other;

    submit_counted(step_set(step_return(chain_new(), 0), x, 3, NULL), &tally);
    cr_assert_eq(pthread_create(&other, NULL, take_over, gpu), 0);
    cr_assert_eq(pthread_join(other, NULL), 0);
    cr_assert(tally.calls == 1 && tally.failures == 0);
    holds(x, 3);
}

TEST(threads, one_handle_s_hung_kernel_does_not_stop_another_s_work_or_its_freeing)
{
    struct evgpu *first = gpu;

    skip_unless(!target_is_cuda(), "CUDA's allocations and frees wait for any running kernel");
    struct gate *gate = occupy(chain_new());
    gives(evgpu_new(NULL, &gpu), 0);
    dev = open_device(NULL, NULL);
    compute(5);
    free_handle();
    gpu = first;
    cr_assert_eq(gate_left(gate), 0);
}

static void *fail_another_way(void *unused)
{
    struct evgpu *none;

    gives(evgpu_new(OPTS(.worker_threads = 99999), &none), EVGPU_EINVAL);
    mentions(evgpu_last_error(NULL), "99999");
    return unused;
}

TEST_BARE(threads, each_has_its_own_sentence_on_a_failed_evgpu_new)
{
    struct evgpu *none;
    pthread_t other;

    gives(evgpu_new(OPTS(.wait = 77), &none), EVGPU_EINVAL);
    cr_assert_eq(pthread_create(&other, NULL, fail_another_way, NULL), 0);
    cr_assert_eq(pthread_join(other, NULL), 0);
    mentions(evgpu_last_error(NULL), "77");
}

/* A child is no test's process, so it reports by its exit status. */
#define CHILD_CHECK(condition)                                                      \
    do {                                                                            \
        if (!(condition)) {                                                         \
            (void)fprintf(stderr, "in the child, this is false: %s\n", #condition); \
            _exit(1);                                                               \
        }                                                                           \
    } while (0)

enum { EXIT_WOULD_WAIT = 77 };

static void in_child(void (*body)(void *arg), void *arg)
{
    int status = 0;

    (void)fflush(NULL);
    pid_t child = fork();
    cr_assert_geq(child, 0);
    if (child == 0) {
        alarm(40);
        body(arg);
        _exit(0);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    skip_unless(!WIFEXITED(status) || WEXITSTATUS(status) != EXIT_WOULD_WAIT,
                "the runtime's exit handler may wait for a running kernel, as Intel's does");
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == 0, "the child ended with %#x", status);
}

static evgpu_id due_id;

static void use_the_parent_s_handle(void *buf)
{
    struct tally tally = {0};
    struct evgpu_device *no_device;
    struct evgpu_module *no_module;
    struct evgpu_stream *no_stream;
    struct evgpu_buf *no_buf;

    CHILD_CHECK(evgpu_dispatch(gpu) == EVGPU_ECLOSED);
    CHILD_CHECK(evgpu_submit(chain_new(), count_call, &tally) == EVGPU_ECLOSED);
    CHILD_CHECK(strstr(evgpu_last_error(gpu), "parent") || strstr(evgpu_last_error(gpu), "fork"));
    CHILD_CHECK(evgpu_when_idle(gpu, count_call, &tally) == EVGPU_ECLOSED);
    CHILD_CHECK(evgpu_when_room(dev, 1, 1, count_call, &tally) == EVGPU_ECLOSED);
    CHILD_CHECK(evgpu_device_open(gpu, "cpu", NULL, &no_device) == EVGPU_ECLOSED);
    CHILD_CHECK(evgpu_module_load(dev, test_module_desc(), &no_module) == EVGPU_ECLOSED);
    CHILD_CHECK(evgpu_stream_new(dev, 0, &no_stream) == EVGPU_ECLOSED);
    CHILD_CHECK(evgpu_buf_new(dev, EVGPU_BUF_HOST, 1, &no_buf) == EVGPU_ECLOSED);
    CHILD_CHECK(evgpu_cancel(gpu, due_id) < 0 && evgpu_set_timeout(gpu, due_id, 0) < 0);
    evgpu_device_on_lost(dev, count_call, &tally);
    evgpu_buf_unref(buf);
    evgpu_stream_free(stream(0));
    evgpu_module_free(module());
    evgpu_free(gpu);
    CHILD_CHECK(tally.calls == 0);
}

TEST(fork, the_child_is_refused_and_cannot_take_the_parent_s_wake_up)
{
    struct evgpu_buf *x = device_words(SMALL, 1);
    struct gate *gate = occupy(chain_on(0));
    struct outcome *due = submit(chain_new());

    cr_assert(readable(evgpu_fd(gpu), 0));
    due_id = due->id;
    in_child(use_the_parent_s_handle, x);
    cr_assert(readable(evgpu_fd(gpu), 0));
    succeeds(due);
    gate_open(gate);
    compute(1);
    holds(x, 1);
}

static pid_t forked_child = -1;

static void fork_inside(struct outcome *outcome)
{
    (void)outcome;
    if (forked_child < 0)
        forked_child = fork();
}

TEST(fork, inside_a_callback_ends_the_child_s_dispatch_and_not_the_parent_s)
{
    struct outcome *first = submit(chain_new()), *second = submit(chain_new());
    int result = 0, status = 0;

    first->then = second->then = fork_inside;
    (void)fflush(NULL);
    WAIT_UNTIL((result = evgpu_dispatch(gpu), forked_child >= 0));
    if (forked_child == 0)
        _exit(result != EVGPU_ECLOSED || first->calls + second->calls != 1);
    cr_assert(waitpid(forked_child, &status, 0) == forked_child && status == 0, "%#x", status);
    succeeds(first);
    succeeds(second);
    compute(1);
}

static void use_a_new_handle(void *unused)
{
    struct evgpu_device *old = dev, *none;
    struct tally tally = {0};
    struct evgpu_buf *h;

    (void)unused;
    CHILD_CHECK(evgpu_new(NULL, &gpu) == 0);
    /* A driver that the parent has started is of no use here, and has to say so. */
    if (!target_is_cpu())
        CHILD_CHECK(evgpu_device_open(gpu, target_name(), NULL, &none) == EVGPU_ENODEV);
    CHILD_CHECK(evgpu_device_open(gpu, "cpu", NULL, &dev) == 0 && dev != old);
    CHILD_CHECK(evgpu_buf_new(dev, EVGPU_BUF_HOST, 1, &h) == 0);

    struct evgpu_chain *chain = chain_new();
    evgpu_fill(chain, h, 0, 1, 7);
    CHILD_CHECK(evgpu_submit(chain, count_call, &tally) > 0);
    while (tally.calls == 0 && readable(evgpu_fd(gpu), -1))
        CHILD_CHECK(evgpu_dispatch(gpu) >= 0);
    CHILD_CHECK(tally.failures == 0 && *(const char *)evgpu_buf_data(h) == 7);
    evgpu_buf_unref(h);
    evgpu_free(gpu);
}

TEST(fork, the_child_can_make_a_new_handle)
{
#ifdef UNDER_TSAN
    skip_unless(false, "ThreadSanitizer cannot start threads after a fork among threads");
#endif
    compute(1);
    settle();
    in_child(use_a_new_handle, NULL);
    compute(2);
}

static void exit_with_work_pending(void *unused)
{
    static struct tally tally;

    (void)unused;
    fixture_open(NULL, NULL);
    if (on_other_opencl())
        _exit(EXIT_WOULD_WAIT);
    compute(1);
    occupy(chain_on(0));
    submit(step_host_gate(chain_new(), gate_new()));
    for (int i = 0; i < 100; i++)
        submit_counted(step_empty(chain_on(0)), &tally);
    exit(0);
}

TEST_BARE(exit, a_process_may_end_with_a_handle_unfreed_and_a_kernel_running)
{
#ifdef UNDER_TSAN
    skip_unless(false, "ThreadSanitizer cannot start threads after a fork among threads");
#endif
    in_child(exit_with_work_pending, NULL);
}
