/* Counts of calls that any thread or library of the process makes to libc. */
#ifndef BENCH_INTERPOSE_H
#define BENCH_INTERPOSE_H

/* Allocations are counted from this call on. Make it before any thread is started. */
void interpose_count_mallocs(void);
/* NaN if they are not being counted. */
double interpose_mallocs(void);
double interpose_epoll_ctls(void);

#endif
