/* The load generator, its reports, and the run, sweep and goodput commands need only libc. They
 * are libload.la, and a program that has them defines this, and the functions of reports/json.h. */
#ifndef BENCH_PROGRAM_H
#define BENCH_PROGRAM_H

#include "measure/trial.h"

struct options;
struct reading;

struct program {
    const char *name; /* as the user types it */
    const char *(*version)(void);
    void (*help)(void);

    /* The sources of work. The first runs --work. */
    const struct peer *peers;
    unsigned peer_count;
    const struct peer_ops *(*ops)(const struct trial *trial);
    const struct loop_ops *loop; /* for a peer that brings none */

    pid_t (*fork)(void);
    /* In a trial's process. */
    void (*enter)(const struct trial *trial); /* before the trial runs; may be NULL */
    trial_fn *identify;                       /* opens the device, and calls trial_found() */
    trial_fn *probe; /* gives as CHAINS how many requests should keep the user's work busy */

    /* NULL in a program that has no workloads, but only the user's. */
    void (*count_calls)(struct reading *reading);
    trial_fn *http;
    int (*targets)(const struct options *options);
};

extern const struct program program;

#endif
