/* One bug of each kind that the sanitizers are there to catch, in tests written like any other.
 * Every assertion here holds: only a sanitizer can fail them. goes-red.sh runs them one by one. */
#include "harness.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

TEST(planted, nothing)
{
    cr_assert_eq(evgpu_device_status(dev), 0);
}

/* Many, because a stale copy of one pointer on the stack would hide that block. */
TEST(planted, leak)
{
    for (int i = 0; i < 100; i++) {
        void *volatile lost = malloc(64);

        cr_assert_not_null(lost); /* NOLINT(clang-analyzer-unix.Malloc) */
    }
}

TEST(planted, use_after_free)
{
    volatile char *volatile block = malloc(64);

    cr_assert_not_null((void *)block);
    free((void *)block);
    block[0] = 1; /* NOLINT(clang-analyzer-unix.Malloc) */
}

TEST(planted, overflow)
{
    volatile int most = INT_MAX, one = 1;

    most = most + one;
    cr_assert_neq(most, 0);
}

static _Alignas(64) volatile int contested;
static _Alignas(64) atomic_bool written;

static void *write_contested(void *unused)
{
    contested = 1;
    atomic_store_explicit(&written, true, memory_order_relaxed);
    return unused;
}

/* A relaxed flag puts one write after the other in time, without ordering them. */
TEST(planted, race)
{
    pthread_t thread;

    cr_assert_eq(pthread_create(&thread, NULL, write_contested, NULL), 0);
    while (!atomic_load_explicit(&written, memory_order_relaxed))
        sched_yield();
    contested = 2;
    cr_assert_eq(pthread_join(thread, NULL), 0);
}
