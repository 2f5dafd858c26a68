/* Stands in front of the process's allocator and of epoll_ctl(). A sanitizer needs that place for
 * itself, so there nothing is counted. */
#include "measure/interpose.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#endif

#ifdef SANITIZED

void interpose_count_mallocs(void)
{
}

double interpose_mallocs(void)
{
    return NAN;
}

double interpose_epoll_ctls(void)
{
    return NAN;
}

bool interpose_has_jemalloc(void)
{
    return false;
}

void interpose_hide_jemalloc(void)
{
}

#else

#define EXPORTED __attribute__((visibility("default")))

static atomic_uint_fast64_t mallocs, epoll_ctls;

/* Written only while the process has one thread. */
static bool counting, finding, found, hiding;
static struct {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    int (*mallctl)(const char *, void *, size_t *, void *, size_t);
} next;

void interpose_count_mallocs(void)
{
    counting = true;
}

double interpose_mallocs(void)
{
    return counting ? (double)atomic_load(&mallocs) : NAN;
}

double interpose_epoll_ctls(void)
{
    return (double)atomic_load(&epoll_ctls);
}

EXPORTED int epoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
    atomic_fetch_add_explicit(&epoll_ctls, 1, memory_order_relaxed);
    return (int)syscall(SYS_epoll_ctl, epfd, op, fd, event);
}

static void find(void *slot, const char *name)
{
    void *address = dlsym(RTLD_NEXT, name);

    memcpy(slot, &address, sizeof address);
}

/* False inside dlsym(), which in an old libc asks for memory and can do without. */
static bool enter(void)
{
    if (__builtin_expect(!found, 0)) {
        if (finding)
            return false;
        finding = true;
        find(&next.malloc, "malloc");
        find(&next.calloc, "calloc");
        find(&next.realloc, "realloc");
        find(&next.memalign, "memalign");
        find(&next.aligned_alloc, "aligned_alloc");
        find(&next.posix_memalign, "posix_memalign");
        find(&next.mallctl, "mallctl");
        found = true;
    }
    if (counting)
        atomic_fetch_add_explicit(&mallocs, 1, memory_order_relaxed);
    return true;
}

EXPORTED void *malloc(size_t size)
{
    return enter() ? next.malloc(size) : NULL;
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    return enter() ? next.calloc(nmemb, size) : NULL;
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    return enter() ? next.realloc(ptr, size) : NULL;
}

EXPORTED void *memalign(size_t alignment, size_t size)
{
    return enter() ? next.memalign(alignment, size) : NULL;
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
    return enter() ? next.aligned_alloc(alignment, size) : NULL;
}

EXPORTED int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    return enter() ? next.posix_memalign(memptr, alignment, size) : -1;
}

bool interpose_has_jemalloc(void)
{
    return enter() && next.mallctl;
}

void interpose_hide_jemalloc(void)
{
    hiding = true;
}

/* A host pool that is refused an arena uses the range allocator. */
EXPORTED int mallctl(const char *name, void *old, size_t *old_size, void *value, size_t size)
{
    if (hiding || !interpose_has_jemalloc())
        return ENOENT;
    return next.mallctl(name, old, old_size, value, size);
}

#endif
