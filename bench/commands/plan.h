/* From options to trials: defaults, limits, and which peers take part. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "commands/options.h"
#include "measure/series.h"

struct plan {
    const struct options *options;
    struct device_info device;
    unsigned rounds;
    unsigned work_depth; /* requests in flight that should keep the user's work busy */
    struct series_list results;
};

/* Opens a device in a child process, to learn whether it is there and what it is. */
struct outcome identify(const char *device, const char *stand_in);

/* These exit with a sentence if they cannot do as asked. */
void plan_open(struct plan *plan, const struct options *options);
struct list plan_sizes(const struct plan *plan, enum workload workload);
struct list plan_depths(const struct plan *plan, enum workload workload, size_t size, bool open);
struct trial plan_trial(const struct plan *plan, enum workload workload, size_t size,
                        unsigned depth);
/* Adds a series of the trial for each peer that takes part, and returns the first. */
struct series *plan_add_peers(struct plan *plan, struct trial trial);
void plan_measure(const struct plan *plan, struct series *first, const char *progress);

#endif
