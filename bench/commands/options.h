/* The command line, checked. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "measure/errors.h"
#include "measure/trial.h"
#include "reports/table.h"

enum { LIST_MOST = 32 };

enum command { COMMAND_RUN, COMMAND_SWEEP, COMMAND_GOODPUT, COMMAND_TARGETS };

struct list {
    unsigned count;
    double values[LIST_MOST];
};

/* An empty list, or a 0, stands for a default that depends on the command or the workload. */
struct options {
    enum command command;
    enum format format;
    const char *device, *stand_in, *baseline, *svg, *work;
    struct list workloads, sizes, depths, rates;
    unsigned peers; /* a bit for each */
    bool peers_named;
    unsigned rounds, wait, cpus, busy, shrink, steps, deadline_us;
    int kernel_us; /* -1: the default */
    double seconds, warmup, p99;
    bool count_calls, quiet, list, brief;
    char **words; /* that are not options: the rows of targets, or the arguments of the work */
    int word_count;
};

extern const char options_help[]; /* on those that every program takes */

void options_parse(int argc, char **argv, struct options *options);

#endif
