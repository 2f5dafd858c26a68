/* Timeouts. The loop keeps them in order, and a thread rings the doorbell for the earliest. */
#ifndef EVG_TIMEOUT_H
#define EVG_TIMEOUT_H

#include "loop/loop.h"

#define LONGEST_TIMEOUT ((uint64_t)1 << 52) /* microseconds: over a century */

int evg_timeouts_start(struct loop *loop); /* 0 or an errno value */
void evg_timeout_set(struct loop *loop, struct op *op, uint64_t microseconds);
/* The cancel function for an op that has no id. Its timeout then acts as a timer, and makes it
 * due. */
void evg_alarm_rings(struct loop *loop, struct op *op);
/* One turn of cancelling the ops whose deadline has passed. The loop has seen all completions only
 * up to heard_until, so a later deadline is left for another turn: its work may have ended in
 * time. */
void evg_timeouts_expire(struct loop *loop, uint64_t heard_until);
/* Before the loop sleeps: drops an alarm that nothing needs any more. */
void evg_timeouts_rest(struct loop *loop);

#endif
