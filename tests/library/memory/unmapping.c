/* While the kernel frees a mapping's pages, the loop's mmap() waits. So no one call of the
 * library's may free many. Its madvise() and munmap() are wrapped, and count resident pages. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/harness.h"

#define BIG (48 * MIB)

static atomic_size_t freed, freed_in_big_calls;

static void count_freed(void *start, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), resident = 0;
    unsigned char pages[BIG / 4096];

    if (size > BIG || mincore(start, size, pages) != 0)
        return;
    for (size_t i = 0; i < size / page; i++)
        resident += (pages[i] & 1) * page;
    freed += resident;
    freed_in_big_calls += resident > MIB ? resident : 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_madvise(void *start, size_t size, int advice);
int __wrap_madvise(void *start, size_t size, int advice);
int __real_munmap(void *start, size_t size);
int __wrap_munmap(void *start, size_t size);

int __wrap_madvise(void *start, size_t size, int advice)
{
    if (advice == MADV_DONTNEED)
        count_freed(start, size);
    return __real_madvise(start, size, advice);
}

int __wrap_munmap(void *start, size_t size)
{
    count_freed(start, size);
    return __real_munmap(start, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void use_and_drop(const char *device, struct evgpu_buf *(*new_buf)(size_t size))
{
    dev = open_device(
        device, DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE, .host_reserve = EVGPU_NO_RESERVE));

    struct evgpu_buf *buf = new_buf(BIG);
    struct evgpu_chain *chain = chain_new();

    evgpu_fill(chain, buf, 0, BIG, 1);
    run(chain);
    drop(buf);
}

TEST_BARE(unmapping, a_big_slab_of_any_kind_goes_in_short_steps)
{
    gives(evgpu_new(NULL, &gpu), 0);
    use_and_drop("cpu", device_buf);
    use_and_drop("cpu", host_buf);
    use_and_drop(NULL, host_buf);
    RUN_UNTIL(freed >= 3 * BIG);
    cr_assert_eq(freed_in_big_calls, 0);
}
