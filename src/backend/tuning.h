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

/* ---- Pools ---- */

/* The default reserves, and the most that a pool shares between buffers in one slab. Pinning
 * 16 MiB is reported to hold the driver's locks for about 10 ms. Guess. */
#define DEVICE_SLAB_SIZE (32 * MIB)
#define HOST_SLAB_SIZE (16 * MIB)
/* A pool grows by this many times the buffer that did not fit, and by at least MIN_SLAB_SIZE.
 * Smaller slabs let survivors of a burst keep less, but each costs a driver call, and CUDA is
 * reported to map memory in units of 2 MiB. What is kept was counted; the calls' cost is a guess.
 */
#define GROWTH_FACTOR 4
#define MIN_SLAB_SIZE (4 * MIB)
/* How long an empty slab waits to be used again: longer than the gaps in a steady load. Guess. */
#define SLAB_IDLE_TIME (1 * SECOND)
/* Freeing and unpinning are documented to synchronize with the device, so they wait for a moment
 * when it has no work. This is how often the reaper looks for one. Guess. */
#define QUIET_POLL_TIME (50 * MILLISECOND)

#endif
