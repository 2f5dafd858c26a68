/* Counts of calls that any thread or library of the process makes to libc, and a way to keep
 * jemalloc from evgpu. */
#ifndef BENCH_INTERPOSE_H
#define BENCH_INTERPOSE_H

#include <stdbool.h>

/* Allocations are counted from this call on. Make it before any thread is started. */
void interpose_count_mallocs(void);
/* NaN if they are not being counted. */
double interpose_mallocs(void);
double interpose_epoll_ctls(void);

bool interpose_has_jemalloc(void);
/* Devices that are opened from now on get no arena. malloc() stays jemalloc's. */
void interpose_hide_jemalloc(void);

#endif
