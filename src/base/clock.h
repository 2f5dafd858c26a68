/* Monotonic time in nanoseconds. Any thread. */
#ifndef EVG_CLOCK_H
#define EVG_CLOCK_H

#include "base/base.h"

#include <time.h>

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

struct interval {
    uint64_t start, end; /* by clock_now() */
};

static inline uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec clock_timespec(uint64_t time)
{
    return (struct timespec){.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
}

static inline void clock_sleep(uint64_t duration)
{
    struct timespec span = clock_timespec(duration);

    nanosleep(&span, NULL);
}

/* For polling: how long to sleep, given the time waited so far. A wait ends at most an eighth late,
 * and a long one costs almost no CPU time. */
static inline uint64_t clock_backoff(uint64_t waited)
{
    return clamp_u64(waited / 8, 20 * MICROSECOND, 10 * MILLISECOND);
}

#endif
