/* Runs episodes in a child process, and looks at what they leave behind in it. */
#include "process.h"

#include "standin/standin.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { EPISODE_SECONDS = 180 };

__attribute__((weak)) int __lsan_do_recoverable_leak_check(void);
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

int run_in_child(int (*run)(void *state), void *state, size_t size)
{
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status;

    if (shared == MAP_FAILED)
        return 1;
    memcpy(shared, state, size);
    pid_t child = fork();
    if (child == 0)
        exit(run(shared));
    if (child < 0 || waitpid(child, &status, 0) != child)
        return 1;
    memcpy(state, shared, size);
    munmap(shared, size);
    if (WIFSIGNALED(status))
        fprintf(stderr, "FAILED: %s\n",
                WTERMSIG(status) == SIGALRM ? "it hung" : strsignal(WTERMSIG(status)));
    return WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED ? SKIPPED : status != 0;
}

int check_devices(const struct episode *episode)
{
    struct evgpu *gpu = NULL;
    struct evgpu_device *dev;
    int status = evgpu_new(NULL, &gpu);

    for (uint32_t i = 0; i < episode->devices && status == 0; i++)
        status = evgpu_device_open(gpu, episode->device_names[i], NULL, &dev);
    if (status)
        puts(evgpu_last_error(gpu));
    evgpu_free(gpu);
    return status == 0 ? 0 : status == EVGPU_ENODEV ? SKIPPED : 1;
}

const struct standin_controls *find_standin(void)
{
    return getenv("EVGPU_STANDIN") ? standin() : NULL;
}

static size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;

    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

/* NVIDIA's OpenCL runtime and compute-sanitizer open descriptors when they like, and keep them. So
 * they are counted only on the CPU and the stand-in. */
static bool counts_descriptors(const struct episode *episode)
{
    for (uint32_t i = 0; i < episode->devices; i++)
        if (strcmp(episode->device_names[i], "cpu") != 0 && !find_standin())
            return false;
    return true;
}

/* LeakSanitizer would say so at exit, but not after which episode. Its search is slow, so it is
 * asked only when the heap has grown. */
static bool leaked_memory(void)
{
    static size_t most;

    if (!__lsan_do_recoverable_leak_check || !__sanitizer_get_current_allocated_bytes ||
        __sanitizer_get_current_allocated_bytes() <= most)
        return false;
    most = __sanitizer_get_current_allocated_bytes() + 32 * 1024; /* less than one handle */
    return __lsan_do_recoverable_leak_check();
}

void run_and_look_for_leaks(const struct episode *episode, struct tally *tally)
{
    const struct standin_controls *driver = find_standin();
    size_t descriptors = count_descriptors();
    char option[32];

    snprintf(option, sizeof option, "seed=%" PRIu64, episode->seed % INT32_MAX);
    if (driver)
        driver->set(option);
    alarm(EPISODE_SECONDS);
    run_episode(episode, tally);
    if ((count_descriptors() != descriptors && counts_descriptors(episode)) || leaked_memory()) {
        fputs("FAILED: a descriptor or memory was left behind\n", stderr);
        _exit(1);
    }
    if (driver && driver->count(episode->contexts_fail ? "contexts" : "live")) {
        static const char *const kinds[] = {"contexts", "streams",     "events",
                                            "modules",  "allocations", "pins"};
        fputs("FAILED: the driver still has", stderr);
        for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
            fprintf(stderr, " %" PRIu64 " %s", driver->count(kinds[i]), kinds[i]);
        fputc('\n', stderr);
        exit(1);
    }
}

void print_replay(const char *command, const struct episode *episode)
{
    static const char *const variables[] = {"LD_LIBRARY_PATH", "EVGPU_STANDIN",
                                            "EVGPU_STANDIN_KERNELS", "EVGPU_TRACE"};

    fputs("A seed fixes the program, but not the threads' timing. To replay it:\n    ", stderr);
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        if (getenv(variables[i]))
            fprintf(stderr, "%s='%s' ", variables[i], getenv(variables[i]));
    fputs(command, stderr);
    for (uint32_t i = 0; i < episode->devices; i++)
        fprintf(stderr, " %s", episode->device_names[i]);
    fputc('\n', stderr);
}

bool parse_number(const char *text, uint64_t *number)
{
    char *end;

    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end;
}
