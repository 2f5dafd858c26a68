/* What the whole process has used, on all of its threads. */
#ifndef BENCH_METER_H
#define BENCH_METER_H

#include "measure/trial.h"

/* Totals so far. One that is not being counted is NaN. */
struct reading {
    double seconds, cpu_seconds, mallocs, syscalls, epoll_ctls, driver_calls, driver_queries;
};

/* Starts counting system calls. Call it before any thread is started. */
void meter_count_syscalls(void);
struct reading meter_read(void);
/* Writes the figures for this many chains between a reading and now. */
void meter_report(const struct reading *from, uint64_t chains, double *figures);
double resident_bytes(void);
double peak_resident_bytes(void);
double thread_count(void);
double evgpu_thread_count(void); /* those that the library started */
uint64_t thread_cpu_ns(void);    /* of the calling thread alone */

#endif
