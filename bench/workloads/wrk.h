/* Load from wrk, on this process's own server. */
#ifndef BENCH_WRK_H
#define BENCH_WRK_H

#include "measure/loop.h"

struct wrk_result {
    double rate, p50, p99, p999;
};

/* Runs the loop until wrk has ended, which it does only after whole seconds. Any request that
 * failed fails the trial. */
void wrk_run(const struct trial *trial, struct loop *loop, unsigned port,
             struct wrk_result *result);

#endif
