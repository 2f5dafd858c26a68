/* The constants that tune evgpu for GPUs, each with its reason. Each says whether it was measured,
 * on an H100 unless it names the CPU, or is a guess. */
#ifndef EVG_TUNING_H
#define EVG_TUNING_H

#include "base/clock.h"

/* ---- Noticing completions ---- */

/* Unless a step is known to take less than this, an event is recorded before it, so that it cannot
 * delay the news of the steps ahead of it. This is about a sleeping waiter's wake-up latency,
 * which is from 45 to 250 us. Measured. */
#define QUICK_TIME (100 * MICROSECOND)
/* The estimate for a step whose time is not known yet. A stream takes 64 such steps. */
#define UNKNOWN_TIME (STREAM_TIME / 64)
/* A waiter may poll its event, rather than sleep, if the work should end within this time. */
#define NEAR_END (3 * UNKNOWN_TIME)
/* The pause between those polls, which is small beside the wake-up that they save. */
#define QUERY_GAP (5 * MICROSECOND)

/* How often the watchdog queries a busy stream, for a fault that woke no waiter; and how often it
 * probes an idle device that has an evgpu_device_on_lost() callback. Each trades wake-ups for
 * delay. Guesses. */
#define WATCHDOG_ROUND (100 * MILLISECOND)
#define IDLE_PROBE SECOND
/* How many of the caller's streams and events can have a thread asleep on them at once; any more
 * are polled. CUDA has at most this many hardware queues. */
#define MAX_LOOKOUTS 32
/* How long to wait for a stopping waiter to return from the driver before abandoning it. Guess. */
#define WAITER_PATIENCE (200 * MILLISECOND)

/* ---- Copies ---- */

/* A flow's piece should take this long: long enough to hide two wake-ups, and short enough
 * for a small copy to wait behind two. Measured: 400 us gains nothing. */
#define PIECE_TIME (250 * MICROSECOND)
#define PIECES_IN_FLIGHT 2
/* A stream's pieces in flight are counted in eighths, so that more short copies can be queued. */
#define PIECE_SHARES 8
/* How many one-piece copies in a row may overtake the next piece of a longer copy. Guess. */
#define MAX_OVERTAKES 8
/* A piece's size over PCIe: the initial one, which suits 16 GB/s, and its bounds. From device
 * memory to device memory a piece may be DEVICE_SPEEDUP times as big. Guesses. */
#define FIRST_PIECE (4 * MIB)
#define MIN_PIECE MIB
#define MAX_PIECE (16 * MIB)
#define DEVICE_SPEEDUP 16
/* A copy becomes a flow if it has more pieces than this, since a flow costs two trips through the
 * loop; or if it is over PACED_SIZE and its stream has PIECES_IN_FLIGHT queued already. Guesses. */
#define MAX_UNPACED_PIECES 4
#define PACED_SIZE (256 * KIB)

/* Pinned chunks that pageable memory and files go through: for each direction, and for files, whose
 * reads take longest. Timed on the CPU: a smaller chunk costs more in wake-ups, and with a bigger
 * one for memory a small copy waits too long. A chunk spends most of its time waiting for threads
 * to wake, so on a GPU half as many give half the rate. Measured. */
#define CHUNK_SIZE MIB
#define MEMORY_CHUNKS 8
#define FILE_CHUNK_SIZE (2 * MIB)
#define FILE_CHUNKS 16
/* A flow has stalled if a worker has spent this long on one of its pieces, as on a dead file
 * server. Other flows then get spare chunks and threads to replace those that it holds, up to
 * MAX_SPARE_PIECES for each supply. */
#define HOST_STALL_TIME (20 * MILLISECOND)
#define MAX_SPARE_PIECES 128
/* A copy up to this size takes about as long as a wait between streams does, so it goes on its
 * kernel's stream. If its memory is pageable, it is copied through staging slots, which lie in a
 * pinned area of SMALL_COPY_AREA bytes: that memcpy costs less than waking a worker. Guesses. */
#define SMALL_COPY (64 * KIB)
#define SMALL_COPY_AREA (2 * MIB)

/* ---- A driver's queue ---- */

/* Driver calls that one step may queue. A stream's queue holds 1,021, and the next call blocks.
 * Measured. */
#define MAX_COMMANDS 64
/* A list of more evenly spaced spans than this is copied as rows, in one call. Guess. */
#define FEW_COMMANDS 4
/* Spans in one batch copy. Guess. */
#define MAX_BATCH_SPANS 1024
/* A stream takes steps until they fill this many entries of that queue, with waits and events. */
#define GPU_QUEUE_ENTRIES 512
/* By default it also takes no more than this much work: enough to cover a late loop, and little
 * enough that a cancel finds most of a long chain not yet queued. But it may always take
 * MIN_STREAM_DEPTH steps, and never more than MAX_STREAM_DEPTH. Guesses. */
#define STREAM_TIME (8 * MILLISECOND)
#define MIN_STREAM_DEPTH 16
#define MAX_STREAM_DEPTH 512
/* A CUDA stream holds 56 records of events that a thread can sleep on, and the next record blocks.
 * So steps get this many, and the rest are for a flow's pieces. Measured. */
#define MAX_MARKERS (56 - PIECES_IN_FLIGHT * PIECE_SHARES)
/* Compute streams by default. With these a device has seven streams, and CUDA has eight hardware
 * queues. From the documentation. */
#define GPU_COMPUTE_STREAMS 2

/* ---- CUDA graphs ---- */

/* A graph of fewer nodes is replayed command by command, since launching it as a CUDA graph would
 * save little. One pays from the first kernel, but takes 30 us or more to build and may be
 * run only once. XLA starts at 5. Guess. */
#define MIN_GRAPH_NODES 5
/* A graph is also replayed if its copy lists have more spans than this in all. Each span would be a
 * node that waits for the one before and takes about 10 KB, whereas a batch copy runs them side by
 * side. Guess. */
#define MAX_GRAPH_SPANS 1024

/* ---- Pools ---- */

/* Each pool's default reserve, and its biggest slab that holds several buffers. Pinning 16 MiB
 * takes about 10 ms. Guess. */
#define DEVICE_SLAB_SIZE (32 * MIB)
#define HOST_SLAB_SIZE (16 * MIB)
/* A pool grows by this many times the buffer that did not fit, and by at least MIN_SLAB_SIZE. With
 * smaller slabs, a buffer that outlives a burst keeps less memory from being freed. But each slab
 * costs a driver call, and CUDA is reported to map memory in units of 2 MiB. The memory kept was
 * measured; the calls' cost is a guess. */
#define GROWTH_FACTOR 4
#define MIN_SLAB_SIZE (4 * MIB)
/* How long an empty slab waits to be used again: longer than the gaps in a steady load. Guess. */
#define SLAB_IDLE_TIME (1 * SECOND)
/* Freeing and unpinning are documented to synchronize with the device, so they wait for a moment
 * when it has no work. This is how often the reaper looks for one. Guess. */
#define QUIET_POLL_TIME (50 * MILLISECOND)

/* ---- OpenCL ---- */

/* NVIDIA's and Intel's clWaitForEvents() is reported to spin, so a waiter polls and sleeps instead.
 * Each sleep is this fraction of the time waited so far, within these bounds: a wait ends about an
 * eighth late, and a long one costs a thousand queries a second. Guesses. */
#define OPENCL_NAP_DIVISOR 8
#define OPENCL_MIN_NAP (10 * MICROSECOND)
#define OPENCL_MAX_NAP MILLISECOND

#endif
