/* The constants that tune evgpu for GPUs, each with its reason. None has been measured on a GPU:
 * each is a guess from the driver's documentation, or was timed on the CPU device, as it says. */
#ifndef EVG_TUNING_H
#define EVG_TUNING_H

#include "base/clock.h"

/* ---- A driver's queue ---- */

/* Driver calls that one step may queue. A stream's queue is reported to hold about 1,024, and the
 * next call blocks. Guess. */
#define MAX_COMMANDS 64
/* Spans in one batch copy. Guess. */
#define MAX_BATCH_SPANS 1024

#endif
