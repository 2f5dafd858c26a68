/* The wrappers behind inject.h. Any thread. */
#include "inject.h"

#include <event2/event.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Declares both of the linker's names for a function, and opens the wrapper's definition. */
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

/* Written only while no handle exists. */
static struct {
    enum resource resource;
    uint64_t nth;
    bool for_good;
} plan;

static _Atomic uint64_t calls;
static atomic_long blocks, mapped_bytes, threads;

/* The test frees its own memory through the same wrapper, so the library's is kept in a set. */
static pthread_mutex_t set_lock = PTHREAD_MUTEX_INITIALIZER;
static void *block_set;

static bool fails(enum resource resource, int code, bool may_persist)
{
    if (plan.resource != resource)
        return false;
    uint64_t call = atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed) + 1;

    if (call < plan.nth || (call > plan.nth && !(plan.for_good && may_persist)))
        return false;
    errno = code;
    return true;
}

bool inject_fails(enum resource resource)
{
    return fails(resource, ENOMEM, true);
}

static int by_address(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *remember(void *block)
{
    pthread_mutex_lock(&set_lock);
    blocks += block && tsearch(block, &block_set, by_address);
    pthread_mutex_unlock(&set_lock);
    return block;
}

static void forget(void *block)
{
    pthread_mutex_lock(&set_lock);
    blocks -= block && tdelete(block, &block_set, by_address);
    pthread_mutex_unlock(&set_lock);
}

WRAP(void *, malloc, size_t size)
{
    return fails(RESOURCE_MEMORY, ENOMEM, true) ? NULL : remember(__real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return fails(RESOURCE_MEMORY, ENOMEM, true) ? NULL : remember(__real_calloc(count, size));
}

WRAP(void *, realloc, void *block, size_t size)
{
    if (fails(RESOURCE_MEMORY, ENOMEM, true))
        return NULL;
    forget(block);
    return remember(__real_realloc(block, size));
}

WRAP(void, free, void *block)
{
    forget(block);
    __real_free(block);
}

WRAP(char *, strdup, const char *text)
{
    return fails(RESOURCE_MEMORY, ENOMEM, true) ? NULL : remember(__real_strdup(text));
}

WRAP(char *, strndup, const char *text, size_t most)
{
    return fails(RESOURCE_MEMORY, ENOMEM, true) ? NULL : remember(__real_strndup(text, most));
}

__attribute__((format(printf, 2, 0))) static int print_anew(char **out, const char *format,
                                                            va_list args)
{
    int length = fails(RESOURCE_MEMORY, ENOMEM, true) ? -1 : vasprintf(out, format, args);

    if (length >= 0)
        remember(*out);
    return length;
}

WRAP(int, asprintf, char **out, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int length = print_anew(out, format, args);
    va_end(args);
    return length;
}

/* What _FORTIFY_SOURCE makes of it. */
WRAP(int, __asprintf_chk, char **out, int level, const char *format, ...)
{
    va_list args;

    (void)level;
    va_start(args, format);
    int length = print_anew(out, format, args);
    va_end(args);
    return length;
}

/* One malloc serves hundreds of cells, so each new cell is a chance to fail too. */
WRAP(void *, evg_cell_heap_take, void *heap)
{
    return fails(RESOURCE_MEMORY, ENOMEM, true) ? NULL : __real_evg_cell_heap_take(heap);
}

static long in_pages(size_t size)
{
    long page = sysconf(_SC_PAGESIZE);

    return ((long)size + page - 1) / page * page;
}

WRAP(void *, mmap, void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (fails(RESOURCE_SYSTEM, ENOMEM, true))
        return MAP_FAILED;
    void *mapping = __real_mmap(address, size, protection, flags, fd, offset);

    if (mapping != MAP_FAILED)
        mapped_bytes += in_pages(size);
    return mapping;
}

WRAP(int, munmap, void *address, size_t size)
{
    mapped_bytes -= in_pages(size);
    return __real_munmap(address, size);
}

WRAP(int, madvise, void *address, size_t size, int advice)
{
    return fails(RESOURCE_SYSTEM, EINVAL, true) ? -1 : __real_madvise(address, size, advice);
}

WRAP(int, eventfd, unsigned count, int flags)
{
    return fails(RESOURCE_SYSTEM, EMFILE, true) ? -1 : __real_eventfd(count, flags);
}

WRAP(int, open, const char *path, int flags, ...)
{
    va_list args;

    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    return fails(RESOURCE_SYSTEM, EMFILE, true) ? -1 : __real_open(path, flags, mode);
}

/* A file can fail for good. The worst that an eventfd can do is to be interrupted. */
static bool transfer_fails(int fd)
{
    struct stat file;
    bool doorbell =
        plan.resource == RESOURCE_SYSTEM && !fstat(fd, &file) && !(file.st_mode & S_IFMT);

    return fails(RESOURCE_SYSTEM, doorbell ? EINTR : EIO, !doorbell);
}

WRAP(ssize_t, read, int fd, void *bytes, size_t size)
{
    return transfer_fails(fd) ? -1 : __real_read(fd, bytes, size);
}

WRAP(ssize_t, write, int fd, const void *bytes, size_t size)
{
    return transfer_fails(fd) ? -1 : __real_write(fd, bytes, size);
}

/* Every other single fault only cuts the transfer short, or interrupts it. */
static bool file_transfer_fails(size_t *size)
{
    if (!fails(RESOURCE_SYSTEM, EIO, true))
        return false;
    if (plan.for_good || plan.nth % 2)
        return true;
    errno = EINTR;
    *size /= 2;
    return *size == 0;
}

WRAP(ssize_t, pread, int fd, void *bytes, size_t size, off_t offset)
{
    return file_transfer_fails(&size) ? -1 : __real_pread(fd, bytes, size, offset);
}

WRAP(ssize_t, pwrite, int fd, const void *bytes, size_t size, off_t offset)
{
    return file_transfer_fails(&size) ? -1 : __real_pwrite(fd, bytes, size, offset);
}

WRAP(int, poll, struct pollfd *fds, nfds_t count, int milliseconds)
{
    return fails(RESOURCE_SYSTEM, ENOMEM, true) ? -1 : __real_poll(fds, count, milliseconds);
}

/* Of the calls that come this way, only a futex wait is made to fail. */
WRAP(long, syscall, long number, void *word, long operation, long value, void *time, void *other,
     long mask)
{
    long command = operation & FUTEX_CMD_MASK & INT32_MAX;

    if (number == SYS_futex && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
        fails(RESOURCE_SYSTEM, EINTR, false))
        return -1;
    return __real_syscall(number, word, operation, value, time, other, mask);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *arg)
{
    int error = fails(RESOURCE_THREAD, EAGAIN, true)
                    ? EAGAIN
                    : __real_pthread_create(thread, attributes, run, arg);

    threads += error == 0;
    return error;
}

WRAP(int, pthread_join, pthread_t thread, void **result)
{
    threads--;
    return __real_pthread_join(thread, result);
}

WRAP(int, pthread_tryjoin_np, pthread_t thread, void **result)
{
    int error = __real_pthread_tryjoin_np(thread, result);

    threads -= error == 0;
    return error;
}

/* A real failure, so that dlerror() has something to say. */
WRAP(void *, dlopen, const char *name, int flags)
{
    bool failing = !(flags & RTLD_NOLOAD) && fails(RESOURCE_LOADER, ENOENT, true);

    return __real_dlopen(failing ? "/dev/null" : name, flags);
}

void inject_init(void)
{
    event_set_mem_functions(__wrap_malloc, __wrap_realloc, __wrap_free);
}

void inject_arm(enum resource resource, uint64_t nth, bool for_good)
{
    plan.resource = resource;
    plan.nth = nth;
    plan.for_good = for_good;
    calls = 0;
}

bool inject_disarm(void)
{
    plan.resource = RESOURCE_NONE;
    return calls >= plan.nth;
}

struct holdings inject_holdings(void)
{
    return (struct holdings){blocks, mapped_bytes, threads, inject_opencl_objects()};
}

__attribute__((weak)) void __asan_describe_address(void *address);

static void describe(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        __asan_describe_address(*(void *const *)node);
}

void inject_describe_blocks(void)
{
    if (__asan_describe_address)
        twalk(block_set, describe);
}
