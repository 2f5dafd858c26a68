/* What the harness does for a test's whole process: the guard against hangs, the checks for
 * leaked memory, descriptors, threads and driver objects, and ThreadSanitizer's workaround. */
#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"
#include "standin/standin.h"

#ifdef UNDER_ASAN
#include <sanitizer/lsan_interface.h>
#endif

/* For a call that never returns. A wait in a test has its own, shorter guard. */
enum { TEST_SECONDS = 100, THOROUGH_TEST_SECONDS = 1200 };

static int descriptors_before;

#ifdef UNDER_TSAN
/* Criterion's sandbox maps an arena at an address that it draws with rand_r(), nearly always
 * outside the ranges that ThreadSanitizer allows. These draws land inside. */
__attribute__((visibility("default"))) int rand_r(unsigned *seed)
{
    *seed = *seed * 1103515245u + 12345u;
    return (int)(0x350000 + ((*seed >> 16) & 0x3fff));
}

const char *__tsan_default_options(void);
__attribute__((visibility("default"))) const char *__tsan_default_options(void)
{
    return "halt_on_error=1";
}
#endif

/* Criterion starts libgit2 in each test's process, to print differences. Debian's then parses all
 * of the system's certificates, which takes longer than most tests do. This gives it none. */
int mbedtls_x509_crt_parse_file(void *chain, const char *path);
__attribute__((visibility("default"))) int mbedtls_x509_crt_parse_file(void *chain,
                                                                       const char *path)
{
    (void)chain, (void)path;
    return 0;
}

int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    cr_assert_not_null(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

bool read_text(const char *path, char *text, size_t size)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return false;
    text[fread(text, 1, size - 1, file)] = '\0';
    return fclose(file) == 0;
}

int count_threads(const char *prefix)
{
    DIR *folder = opendir("/proc/self/task");
    int count = 0;

    cr_assert_not_null(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char path[300], name[32];

        if (entry->d_name[0] == '.' || strtol(entry->d_name, NULL, 10) == getpid())
            continue;
        (void)snprintf(path, sizeof(path), "/proc/self/task/%s/comm", entry->d_name);
        count += read_text(path, name, sizeof(name)) && !strncmp(name, prefix, strlen(prefix));
    }
    closedir(folder);
    return count;
}

size_t rounds(size_t quick, size_t thorough)
{
    const char *value = getenv("EVGPU_TORTURE"), *percent = getenv("EVGPU_TORTURE_PERCENT");
    size_t share = percent ? thorough * strtoul(percent, NULL, 10) / 100 : thorough;

    return value && strcmp(value, "1") == 0 && share > quick ? share : quick;
}

static void hung(int signal_number)
{
    static const char message[] = "the test hangs inside a call\n";

    (void)signal_number;
    (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    abort();
}

void harness_begin(void)
{
    (void)signal(SIGALRM, hung);
    alarm(rounds(TEST_SECONDS, THOROUGH_TEST_SECONDS));
    target_prepare();
    descriptors_before = count_descriptors();
}

void harness_end(void)
{
    fixture_close();
    /* Real runtimes keep descriptors of their own, and threads that inherit our names. */
    if (target_is_cpu() || target_is_standin())
        cr_assert_eq(count_descriptors(), descriptors_before, "a descriptor leaked");
    /* A thread that has been joined stays listed a moment longer. */
    if (target_is_cpu())
        WAIT_UNTIL(count_threads("evgpu") == 0);
    if (target_is_standin())
        cr_assert_eq(standin()->count("live"), 0, "%d of the driver's objects leaked",
                     (int)standin()->count("live"));
#ifdef UNDER_ASAN
    __lsan_do_leak_check(); /* aborts on a leak, and takes the place of the search at exit */
#endif
}

void skip_unless(bool condition, const char *why)
{
    if (condition)
        return;
    fixture_close();
    cr_skip_test("%s", why);
}
