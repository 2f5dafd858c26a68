/* How long batches have taken, by key and cost, in a table of a fixed size. */
#ifndef EVG_RUN_TIMES_H
#define EVG_RUN_TIMES_H

#include "exec/timeline.h"

struct run_times;

/* NULL if there is no memory. It is freed with free(). */
struct run_times *evg_run_times_new(void);
void evg_run_times_learn(struct run_times *times, uint64_t key, uint64_t cost, struct interval ran);
/* The time to allow for such a batch, with a margin. 0 if nothing is known. */
uint64_t evg_run_times_allow(struct run_times *times, uint64_t key, uint64_t cost, uint64_t now);

#endif
