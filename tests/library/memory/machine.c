/* What the pools take from the machine: a cgroup's limit on memory, and a GPU's NUMA node. The
 * library's open() is wrapped, and finds /sys and /proc/self/cgroup in a table. */
#include <errno.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "standin/standin.h"
#include "support/harness.h"

#define MEMBERSHIP "/proc/self/cgroup"
#define CGROUPS "/sys/fs/cgroup"
#define MIB_512 "536870912\n"

struct file {
    const char *path, *text;
};

static const struct file *files; /* ends with a NULL path; NULL: the real ones */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...);

int __wrap_open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!files || (strncmp(path, "/sys/", 5) != 0 && strcmp(path, MEMBERSHIP) != 0))
        return __real_open(path, flags, mode);
    for (const struct file *file = files; file->path; file++) {
        if (strcmp(file->path, path) == 0) {
            int fd = memfd_create("file", MFD_CLOEXEC);

            cr_assert_geq(pwrite(fd, file->text, strlen(file->text), 0), 0);
            return fd;
        }
    }
    errno = ENOENT;
    return -1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static const struct file containers[][4] = {
    {{MEMBERSHIP, "0::/\n"}, {CGROUPS "/memory.max", MIB_512}},
    {{MEMBERSHIP, "0::/pod/box\n"},
     {CGROUPS "/pod/box/memory.max", "max\n"},
     {CGROUPS "/pod/memory.max", MIB_512}},
    {{MEMBERSHIP, "0::/web.service\n"},
     {CGROUPS "/web.service/memory.max", "1073741824\n"},
     {CGROUPS "/web.service/memory.high", MIB_512}},
    /* Version 1 in a container: the group's folder is mounted as the top one. */
    {{MEMBERSHIP, "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n"},
     {CGROUPS "/memory/memory.limit_in_bytes", MIB_512}},
    {{MEMBERSHIP, "4:blkio,memory:/job\n"},
     {CGROUPS "/memory/memory.limit_in_bytes", "9223372036854771712\n"},
     {CGROUPS "/memory/job/memory.limit_in_bytes", MIB_512}},
};

static void open_on(const char *name, const struct file *machine,
                    const struct evgpu_device_opts *opts)
{
    files = machine;
    gives(evgpu_new(NULL, &gpu), 0);
    dev = open_device(name, opts);
}

TEST_BARE(container, default_limits_on_ram_are_a_quarter_of_the_tightest_cgroup_s)
{
    for (size_t i = 0; i < COUNT(containers); i++) {
        open_on("cpu", containers[i], NULL);
        cr_assert(stats().device_limit == 128 * MIB && stats().host_limit == 128 * MIB,
                  "container %zu", i);
        fixture_close();
    }
}

TEST_BARE(container, that_sets_no_limit_leaves_a_quarter_of_ram)
{
    static const struct file unlimited[][4] = {
        {{0}},
        {{MEMBERSHIP, "0::/\n"}, {CGROUPS "/memory.max", "max\n"}},
        {{MEMBERSHIP, "0::/\n"}, {CGROUPS "/memory.max", ""}},
        {{MEMBERSHIP, "4:memory:/\n"}, {CGROUPS "/memory/memory.limit_in_bytes", "-1\n"}},
        {{MEMBERSHIP, "4:pids:/\n"}, {CGROUPS "/memory/memory.limit_in_bytes", MIB_512}},
    };
    uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    for (size_t i = 0; i < COUNT(unlimited); i++) {
        open_on("cpu", unlimited[i], NULL);
        cr_assert_eq(stats().device_limit, ram / 4, "machine %zu", i);
        fixture_close();
    }
}

TEST_BARE(container, lowers_what_a_gpu_pins_but_not_its_own_memory_or_a_chosen_limit)
{
    skip_unless(target_is_standin(), "needs the stand-in driver");
    open_on("cuda", containers[0], NULL);
    cr_assert(stats().device_limit == 2048 * MIB && stats().host_limit == 128 * MIB);
    dev = open_device("cuda", DEVICE_OPTS(.host_limit = 1024 * MIB));
    cr_assert_eq(stats().host_limit, 1024 * MIB);
}

/* Each round fills the pool and leaves one small buffer in every slab, too far apart for the next.
 */
static void scatter(unsigned kind)
{
    for (size_t size = MIB / 4; size <= 64 * MIB; size *= 4) {
        struct evgpu_buf *bufs[512];
        size_t count = 0;

        while (count < COUNT(bufs) && evgpu_buf_new(dev, kind, size, &bufs[count]) == 0)
            keep(bufs[count++]);
        cr_assert_gt(count + (size > MIB), 0);
        for (size_t i = 0; i < count; i++)
            if (i % 4)
                drop(bufs[i]);
    }
}

TEST_BARE(container, is_not_filled_by_the_slabs_that_survivors_keep)
{
    open_on("cpu", containers[0], NULL);
    scatter(EVGPU_BUF_DEVICE);
    scatter(EVGPU_BUF_HOST);
    WAIT_UNTIL(stats().device_pooled <= (192 + 32) * MIB &&
               stats().host_pooled <= (192 + 16) * MIB);
}

/* The node that the kernel prefers for a host buffer's pages; -1 for none. */
static int node_of(struct evgpu_buf *buf)
{
    unsigned long nodes[16] = {0};
    int policy = -1;

    cr_assert_eq(
        syscall(SYS_get_mempolicy, &policy, nodes, 1024L, evgpu_buf_data(buf), (long)MPOL_F_ADDR),
        0);
    return policy == MPOL_PREFERRED ? __builtin_ctzl(nodes[0]) : -1;
}

static void open_on_node(const char *bus_id, const char *node)
{
    static struct file machine[] = {{"/sys/bus/pci/devices/0000:e3:00.0/numa_node", NULL}, {0}};
    int policy = -1;

    skip_unless(target_is_standin(), "needs the stand-in driver");
    skip_unless(syscall(SYS_get_mempolicy, &policy, NULL, 0L, NULL, 0L) == 0,
                "this process may not use NUMA policies");
    machine[0].text = node;
    standin()->set(bus_id);
    open_on("cuda", machine, NULL);
}

TEST_BARE(numa, the_reserve_and_later_slabs_prefer_the_gpu_s_node)
{
    open_on_node("pci=0000:E3:00.0", "0\n");
    cr_assert_eq(node_of(host_buf(KIB)), 0);
    cr_assert_eq(node_of(host_buf(20 * MIB)), 0);
}

TEST_BARE(numa, a_gpu_with_no_node_or_one_that_is_absent_leaves_the_pages_to_the_kernel)
{
    static const char *const nodes[] = {"-1\n", "1000\n", "70000\n", ""};

    for (size_t i = 0; i < COUNT(nodes); i++) {
        open_on_node("pci=0000:E3:00.0", nodes[i]);
        cr_assert_eq(node_of(host_words(KIB, 1)), -1);
        fixture_close();
    }
}

TEST_BARE(numa, a_policy_that_the_program_has_stands)
{
    const unsigned long first_node = 1;

    skip_unless(syscall(SYS_set_mempolicy, (long)MPOL_INTERLEAVE, &first_node, 64L) == 0,
                "this process may not use NUMA policies");
    open_on_node("pci=0000:E3:00.0", "0\n");
    cr_assert_eq(node_of(host_buf(KIB)), -1);
}
