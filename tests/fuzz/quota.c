/* The cgroup CPU quota, read from a hierarchy made up in a temporary folder. An input is the
 * texts of /proc/self/cgroup, cpu.max, cpu.cfs_quota_us and cpu.cfs_period_us, parted by NULs. */
#include "fuzz.h"

#include "base/machine.h"

#include <fcntl.h>
#include <regex.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FILES = 3, LONGEST_FILE = 63 };

static const char *const names[FILES] = {"top/cpu.max", "top/cpu/cpu.cfs_quota_us",
                                         "top/cpu/cpu.cfs_period_us"};
static char folder_name[] = "/tmp/evgpu-fuzz-XXXXXX";
static int folder, files[FILES];
static regex_t in_version_2, in_version_1;

static void clean_up(void)
{
    for (int i = 0; i < FILES; i++)
        unlinkat(folder, names[i], 0);
    unlinkat(folder, "top/cpu", AT_REMOVEDIR);
    unlinkat(folder, "top", AT_REMOVEDIR);
    rmdir(folder_name);
}

static void set_up(void)
{
    enum { BY_LINE = REG_EXTENDED | REG_NEWLINE | REG_NOSUB };

    CHECK(mkdtemp(folder_name) && (folder = open(folder_name, O_DIRECTORY)) > 0);
    CHECK(mkdirat(folder, "top", 0700) == 0 && mkdirat(folder, "top/cpu", 0700) == 0);
    for (int i = 0; i < FILES; i++)
        CHECK((files[i] = openat(folder, names[i], O_CREAT | O_WRONLY, 0600)) >= 0);
    CHECK(regcomp(&in_version_2, "^[^:]*::(/.*)?$", BY_LINE) == 0);
    CHECK(regcomp(&in_version_1, "^[^:]*:([^:]*,)?cpu(,[^:]*)?:(/.*)?$", BY_LINE) == 0);
    atexit(clean_up);
}

static uint32_t cores(long long quota, long long period)
{
    if (quota <= 0 || period <= 0 || quota / period > UINT32_MAX)
        return UINT32_MAX;
    return quota < period ? 1 : (uint32_t)(quota / period);
}

static uint32_t expected_cores(const char *membership, char text[FILES][LONGEST_FILE + 1])
{
    long long number[4] = {0};
    uint32_t second = UINT32_MAX;
    uint32_t first = UINT32_MAX;

    sscanf(text[0], "%lld%lld", &number[0], &number[1]);
    sscanf(text[1], "%lld", &number[2]);
    sscanf(text[2], "%lld", &number[3]);
    if (regexec(&in_version_2, membership, 0, NULL, 0) == 0)
        second = cores(number[0], number[1]);
    if (regexec(&in_version_1, membership, 0, NULL, 0) == 0)
        first = cores(number[2], number[3]);
    return first < second ? first : second;
}

static int check(const uint8_t *input, size_t size)
{
    char *membership = as_text(input, size);
    char text[FILES][LONGEST_FILE + 1] = {{0}};
    char mount[sizeof folder_name + 4];
    size_t at = strlen(membership) + 1;

    if (!folder)
        set_up();
    for (char *dot = membership; (dot = strchr(dot, '.'));)
        *dot = '_'; /* no path is to lead out of the folder */
    for (int i = 0; i < FILES; i++) {
        size_t length = at < size ? strnlen((const char *)input + at, size - at) : 0;
        if (length)
            memcpy(text[i], input + at, length < LONGEST_FILE ? length : LONGEST_FILE);
        CHECK(pwrite(files[i], text[i], sizeof text[i], 0) == sizeof text[i]);
        at += length + 1;
    }
    snprintf(mount, sizeof mount, "%s/top", folder_name);
    uint32_t expected = expected_cores(membership, text);

    CHECK(evg_quota_cores(membership, mount) == expected);
    return expected != UINT32_MAX;
}

static struct sample sample(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("0::/system/web\n\000250000 100000\n"),
        TEXT_SAMPLE("0::/\n\000max 100000\n"),
        TEXT_SAMPLE("5:cpuset:/\n4:cpu,cpuacct:/box/1\n0::/\n\000\00050000\n\000100000\n"),
        {0}};

    return samples[index];
}

const struct target quota_target = {"cgroup-quota", check, sample, 1};
