/* Runs a trial in a child process, under the conditions that it asks for, and brings back its
 * outcome. The parent never opens a device, so it may fork. */
#include "measure/trial.h"

#include "measure/errors.h"
#include "measure/program.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { GRACE_SECONDS = 120 };

const char *const workload_names[SCENARIO + 1] = {"empty",    "tracked", "transfer", "upload",
                                                  "download", "http",    "long",     "batched",
                                                  "own",      "scenario"};

/* In the child: the page that it shares with the parent, and what trial_start() waits on. */
static struct outcome *shared;
static int staying_fd = -1;

static _Noreturn __attribute__((format(printf, 2, 0))) void
give_up(enum verdict verdict, const char *format, va_list args)
{
    static atomic_flag taken = ATOMIC_FLAG_INIT;

    while (atomic_flag_test_and_set(&taken))
        pause();
    vsnprintf(shared->why, sizeof shared->why, format, args);
    shared->verdict = verdict;
    _exit(0);
}

void trial_fail(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    give_up(TRIAL_FAILED, format, args);
}

void trial_unavailable(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    give_up(TRIAL_UNAVAILABLE, format, args);
}

void *must_calloc(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (memory)
        return memory;
    if (shared)
        trial_fail("out of memory");
    fatal("out of memory");
}

void trial_found(const struct device_info *device)
{
    shared->device = *device;
}

void trial_stay(void)
{
    alarm(0);
    if (write(staying_fd, "", 1) != 1)
        _exit(1);
    for (;;)
        pause();
}

const char *trial_name(const struct trial *trial)
{
    const char *slash;

    if (!trial->work)
        return workload_names[trial->workload];
    slash = strrchr(trial->work, '/');
    return slash ? slash + 1 : trial->work;
}

unsigned usable_cpus(void)
{
    cpu_set_t set;

    return sched_getaffinity(0, sizeof set, &set) ? 1 : (unsigned)CPU_COUNT(&set);
}

static void pin(unsigned count)
{
    cpu_set_t set;

    if (sched_getaffinity(0, sizeof set, &set))
        trial_fail("sched_getaffinity: %s", strerror(errno));
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &set) && count > 0)
            count--;
        else
            CPU_CLR(cpu, &set);
    }
    if (sched_setaffinity(0, sizeof set, &set))
        trial_fail("sched_setaffinity: %s", strerror(errno));
}

/* Like fork(), but the child never outlives its parent. */
static pid_t fork_tied(void)
{
    pid_t parent = getpid();
    pid_t child = program.fork();

    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
        _exit(1);
    return child;
}

static pid_t start_busy_process(void)
{
    pid_t child = fork_tied();

    if (child < 0)
        trial_fail("fork: %s", strerror(errno));
    if (child > 0)
        return child;
    for (;;)
        continue;
}

static _Noreturn void child_main(const struct trial *trial, struct outcome *outcome)
{
    pid_t *busy;

    shared = outcome;
    prctl(PR_SET_NAME, "bench-trial");  /* only the library's threads are to be named evgpu-* */
    dup2(STDERR_FILENO, STDOUT_FILENO); /* what a runtime prints must not spoil a report */
    signal(SIGPIPE, SIG_IGN);
    alarm((unsigned)(trial->warmup + trial->seconds) + GRACE_SECONDS);
    if (trial->cpus)
        pin(trial->cpus);
    busy = must_calloc(trial->busy + 1, sizeof *busy);
    for (unsigned i = 0; i < trial->busy; i++)
        busy[i] = start_busy_process();
    if (program.enter)
        program.enter(trial);

    trial->run(trial, outcome->figures);

    for (unsigned i = 0; i < trial->busy; i++)
        trial_stop(busy[i]);
    free(busy);
    outcome->verdict = TRIAL_OK;
    exit(0);
}

static void judge_exit(int status, struct outcome *outcome)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        snprintf(outcome->why, sizeof outcome->why, "still running %d s after its time was up",
                 GRACE_SECONDS);
    else if (WIFSIGNALED(status))
        snprintf(outcome->why, sizeof outcome->why, "ended by a signal: %s",
                 strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        snprintf(outcome->why, sizeof outcome->why, "exited with status %d", WEXITSTATUS(status));
    else
        return;
    outcome->verdict = TRIAL_FAILED;
}

void trial_run(const struct trial *trial, struct outcome *outcome)
{
    struct outcome *page;
    pid_t child;
    int status = 0;

    *outcome = (struct outcome){.verdict = TRIAL_FAILED, .why = "ended without a result"};
    for (int i = 0; i < FIGURES; i++)
        outcome->figures[i] = NAN;
    page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
        snprintf(outcome->why, sizeof outcome->why, "mmap: %s", strerror(errno));
        return;
    }
    *page = *outcome;

    fflush(NULL);
    child = fork_tied();
    if (child == 0)
        child_main(trial, page);
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        snprintf(outcome->why, sizeof outcome->why, "cannot run a process: %s", strerror(errno));
    } else {
        *outcome = *page;
        judge_exit(status, outcome);
    }
    munmap(page, sizeof *page);
}

pid_t trial_start(const struct trial *trial)
{
    static struct outcome unread;
    int ends[2];
    pid_t child;
    char byte;

    if (pipe2(ends, O_CLOEXEC))
        fatal("pipe: %s", strerror(errno));
    fflush(NULL);
    child = fork_tied();
    if (child == 0) {
        staying_fd = ends[1];
        child_main(trial, &unread);
    }
    close(ends[1]);
    if (read(ends[0], &byte, 1) != 1) {
        trial_stop(child);
        child = -1;
    }
    close(ends[0]);
    return child;
}

void trial_stop(pid_t child)
{
    if (child <= 0)
        return;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}
