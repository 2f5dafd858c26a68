/* Reads the process's time, memory and counts of calls. The kernel counts the system calls, at
 * its tracepoint, so those that libc makes by itself are seen and no thread is stopped. */
#include "measure/meter.h"

#include "measure/loop.h"
#include "measure/program.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/mount.h>
#include <linux/perf_event.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRACEPOINT_ID "events/raw_syscalls/sys_enter/id"

static int syscall_counter = -1;

/* Where tracefs is not mounted, root can have a read-only view that is attached nowhere. */
static int open_in_private_tracefs(const char *path)
{
    int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    int root = -1;
    int fd;

    if (context < 0)
        return -1;
    if (!syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
        root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
    close(context);
    if (root < 0)
        return -1;
    fd = openat(root, path, O_RDONLY | O_CLOEXEC);
    close(root);
    return fd;
}

static int open_syscall_counter(void)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .size = sizeof attr, .inherit = 1};
    int fd = open("/sys/kernel/tracing/" TRACEPOINT_ID, O_RDONLY | O_CLOEXEC);
    char id[32] = "";
    ssize_t length;

    if (fd < 0)
        fd = open_in_private_tracefs(TRACEPOINT_ID);
    if (fd < 0)
        return -1;
    length = read(fd, id, sizeof id - 1);
    close(fd);
    if (length <= 0)
        return -1;
    attr.config = strtoull(id, NULL, 10);
    return (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

void meter_count_syscalls(void)
{
    syscall_counter = open_syscall_counter();
}

struct reading meter_read(void)
{
    struct reading reading = {NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    struct timespec cpu;
    uint64_t count;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    reading.cpu_seconds = (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9;
    reading.seconds = (double)now_ns() / 1e9;
    if (program.count_calls)
        program.count_calls(&reading);
    if (syscall_counter >= 0 && read(syscall_counter, &count, sizeof count) == sizeof count)
        reading.syscalls = (double)count;
    return reading;
}

void meter_report(const struct reading *from, uint64_t chains, double *figures)
{
    struct reading to = meter_read();
    double seconds = to.seconds - from->seconds;
    double cpu_seconds = to.cpu_seconds - from->cpu_seconds;
    double each = chains ? 1 / (double)chains : NAN;

    figures[CHAINS] = (double)chains;
    figures[RATE] = (double)chains / seconds;
    figures[NS_PER_CHAIN] = seconds * 1e9 * each;
    figures[CPU_PER_CHAIN] = cpu_seconds * 1e6 * each;
    figures[CPU_PERCENT] = cpu_seconds / seconds * 100;
    figures[MALLOCS] = to.mallocs - from->mallocs;
    figures[EPOLL_CTLS] = to.epoll_ctls - from->epoll_ctls;
    figures[SYSCALLS_PER_CHAIN] = (to.syscalls - from->syscalls) * each;
    figures[DRIVER_CALLS_PER_CHAIN] = (to.driver_calls - from->driver_calls) * each;
    figures[CALLS_WITHOUT_QUERIES] =
        figures[DRIVER_CALLS_PER_CHAIN] - (to.driver_queries - from->driver_queries) * each;
}

static double status_number(const char *key)
{
    FILE *status = fopen("/proc/self/status", "re");
    double number = NAN;
    char line[256];

    if (!status)
        return number;
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, key, strlen(key)))
            number = strtod(line + strlen(key), NULL);
    fclose(status);
    return number;
}

double resident_bytes(void)
{
    return status_number("VmRSS:") * KIB;
}

double peak_resident_bytes(void)
{
    return status_number("VmHWM:") * KIB;
}

double thread_count(void)
{
    return status_number("Threads:");
}

static bool is_evgpu_thread(const char *comm_path)
{
    FILE *comm = fopen(comm_path, "re");
    char name[16] = "";
    bool is;

    if (!comm)
        return false;
    is = fgets(name, sizeof name, comm) && !strncmp(name, "evgpu-", strlen("evgpu-"));
    fclose(comm);
    return is;
}

double evgpu_thread_count(void)
{
    glob_t found;
    unsigned count = 0;

    if (glob("/proc/self/task/*/comm", 0, NULL, &found))
        return NAN;
    for (size_t i = 0; i < found.gl_pathc; i++)
        count += is_evgpu_thread(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

uint64_t thread_cpu_ns(void)
{
    struct timespec cpu;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
    return (uint64_t)cpu.tv_sec * 1000000000 + (uint64_t)cpu.tv_nsec;
}
