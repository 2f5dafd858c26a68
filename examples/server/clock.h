/* Time, for deadlines and libevent's timers. */
#ifndef CLOCK_H
#define CLOCK_H

#include <event2/event.h>
#include <stdint.h>
#include <time.h>

static inline uint64_t now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline int start_timer(struct event *timer, uint64_t ms)
{
    struct timeval after = {(time_t)(ms / 1000), (suseconds_t)(ms % 1000 * 1000)};

    return evtimer_add(timer, &after);
}

#endif
