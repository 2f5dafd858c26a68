/* Quick tasks are all placed on one stream. When they turn out to be slow, that stream's submitter
 * shares out those that are queued already. */
#ifndef EVG_FAN_OUT_H
#define EVG_FAN_OUT_H

#include "base/clock.h"
#include "exec/ring.h"

/* A task that was placed as quick and takes this long has turned slow. */
#define SLOW_TASK (100 * MICROSECOND)

/* On the submitter. Runs the tasks at the head of its ring, independent ones side by side, for as
 * long as they were placed as quick and prove slow. */
void evg_fan_out(struct submitter *submitter);

#endif
