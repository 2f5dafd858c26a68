/* Reads the affinity mask, the limits of cgroups (version 1 or 2), the size of RAM and the place
 * of a PCI device. Any thread. */
#include "base/machine.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CGROUP_MOUNT "/sys/fs/cgroup"

/* What one cgroup's own files allow; UINT64_MAX if they set no limit. unified: version 2. */
typedef uint64_t (*group_limit_fn)(const char *folder, bool unified);

/* An unreadable file reads as empty. */
static char *read_text(const char *folder, const char *name, char *text, size_t size)
{
    char path[PATH_MAX + 32];

    (void)snprintf(path, sizeof path, "%s/%s", folder, name);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

    if (fd >= 0)
        close(fd);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

/* otherwise: for a file that is missing, or says "max" or -1. */
static uint64_t read_number(const char *folder, const char *name, uint64_t otherwise)
{
    char text[64];

    read_text(folder, name, text, sizeof text);
    return isdigit((unsigned char)text[0]) ? strtoull(text, NULL, 10) : otherwise;
}

static uint64_t group_cores(const char *folder, bool unified)
{
    char text[64], *rest;
    const char *name = unified ? "cpu.max" : "cpu.cfs_quota_us";
    long long quota = strtoll(read_text(folder, name, text, sizeof text), &rest, 10);

    if (!unified)
        rest = read_text(folder, "cpu.cfs_period_us", text, sizeof text);

    long long period = strtoll(rest, NULL, 10);

    return quota > 0 && period > 0 ? max_u64((uint64_t)(quota / period), 1) : UINT64_MAX;
}

/* memory.high counts as a limit: above it Linux stalls the process to reclaim pages, and
 * pinned pages cannot be reclaimed. */
static uint64_t group_memory(const char *folder, bool unified)
{
    if (!unified)
        return read_number(folder, "memory.limit_in_bytes", UINT64_MAX);
    return min_u64(read_number(folder, "memory.max", UINT64_MAX),
                   read_number(folder, "memory.high", UINT64_MAX));
}

/* Every ancestor's limit binds too. In a container only the top folder may exist. controller is
 * NULL for version 2. */
static uint64_t hierarchy_limit(const char *mount, const char *controller, char *group,
                                group_limit_fn group_limit)
{
    uint64_t limit = UINT64_MAX;

    for (;;) {
        char folder[PATH_MAX];
        char *slash = strrchr(group, '/');

        (void)snprintf(folder, sizeof folder, "%s%s%s%s", mount, controller ? "/" : "",
                       controller ? controller : "", group);
        limit = min_u64(limit, group_limit(folder, !controller));
        if (!slash)
            return limit;
        *slash = '\0';
    }
}

static bool lists(char *controllers, const char *controller)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

/* Each line of membership is "id:controllers:group", and version 2's has no controllers. */
static uint64_t tightest_limit(char *membership, const char *mount, const char *controller,
                               group_limit_fn group_limit)
{
    uint64_t limit = UINT64_MAX;

    for (char *line; (line = strsep(&membership, "\n"));) {
        strsep(&line, ":");

        char *controllers = strsep(&line, ":");

        if (line && !*controllers)
            limit = min_u64(limit, hierarchy_limit(mount, NULL, line, group_limit));
        else if (line && lists(controllers, controller))
            limit = min_u64(limit, hierarchy_limit(mount, controller, line, group_limit));
    }
    return limit;
}

uint32_t evg_quota_cores(char *membership, const char *mount)
{
    return (uint32_t)min_u64(tightest_limit(membership, mount, "cpu", group_cores), UINT32_MAX);
}

uint32_t evg_usable_cores(void)
{
    char membership[4096];
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);

    read_text("/proc/self", "cgroup", membership, sizeof membership);
    return (uint32_t)min_u64(cores > 0 ? (uint64_t)cores : 1,
                             evg_quota_cores(membership, CGROUP_MOUNT));
}

uint64_t evg_memory_quota(void)
{
    char membership[4096];

    read_text("/proc/self", "cgroup", membership, sizeof membership);
    return tightest_limit(membership, CGROUP_MOUNT, "memory", group_memory);
}

uint64_t evg_machine_memory(void)
{
    long pages = sysconf(_SC_PHYS_PAGES);

    return min_u64(pages > 0 ? (uint64_t)pages * (uint64_t)sysconf(_SC_PAGESIZE) : 1024 * MIB,
                   evg_memory_quota());
}

/* sysfs spells an id in lower case, with a domain of four digits unless it needs more. */
int evg_pci_numa_node(const char *bus_id)
{
    char folder[80], *rest;
    unsigned long domain = strtoul(bus_id, &rest, 16);

    (void)snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%04lx%s", domain, rest);
    for (char *letter = folder; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);

    uint64_t node = read_number(folder, "numa_node", UINT64_MAX);

    return node <= INT_MAX ? (int)node : -1;
}
