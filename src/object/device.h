/* A device, as the loop sees it. Each of its member structs is owned by one file. */
#ifndef EVG_DEVICE_H
#define EVG_DEVICE_H

#include "memory/pool.h"
#include "object/handle.h"
#include "transfer/pacer.h"

#define MAX_COMPUTE_STREAMS 16
#define MAX_PEERS 64 /* only the first so many devices can be the target of peer access */

/* Owned by stream.c. */
struct device_streams {
    /* How many steps a stream may have in flight. Between these bounds their estimates decide: see
     * STREAM_TIME. */
    uint32_t min_depth, max_depth;
    uint32_t general_count;
    /* The general streams take the compute steps for which no stream was chosen. */
    struct evgpu_stream *general[MAX_COMPUTE_STREAMS];
    struct line line;                 /* chains that wait for any of those */
    struct evgpu_stream *transfer[2]; /* by direction */
    /* By direction, over all streams: bytes in flight, and copies big enough to occupy a copy
     * engine. */
    uint64_t bytes[2];
    uint32_t big_copies[2];
    struct evgpu_stream *urgent;
    uint32_t slow_calls;       /* steps in flight, on any stream, that step_calls_slowly() */
    uint64_t overloaded_until; /* 0 unless overloaded; owned by sched/overload.c */
    struct op rescue;          /* owned by sched/rescue.c */
    uint32_t callers_count;
    struct evgpu_stream *all[MAX_TIMELINES]; /* by index */
};

/* Owned by sched/barrier.c. */
struct device_chains {
    uint32_t count, limit;
    struct list running;         /* those whose steps have not all ended, oldest first */
    struct evgpu_chain *barrier; /* the one with EVGPU_CHAIN_BEFORE_ALL that is in force */
    struct list barred;          /* chains behind it, or not yet admitted since it ended */
    struct op admission;         /* admits those, a turn at a time */
    size_t after_all_count;      /* those with EVGPU_CHAIN_AFTER_ALL that have not started */
    /* The highest priority among the barred chains, and among the waiting EVGPU_CHAIN_AFTER_ALL
     * chains. Each is reset only when no such chain is left. */
    int barred_priority, after_all_priority;
};

/* Owned by device_loss.c, except that sched/sweep.c owns the sweep. */
struct device_loss {
    bool seen; /* set by the loop once it has queued the notice and the sweep */
    struct op notice, sweep;
    struct list *unswept; /* the sweep's place among the running chains; NULL before it starts */
};

struct evgpu_device {
    struct evgpu *gpu;
    struct be_device *be;
    struct device_loss loss;
    struct device_chains chains;
    struct list room_waits;     /* owned by room.c */
    uint64_t old_version_bytes; /* owned by buffer.c */
    struct evgpu_device_stats stats;
    struct device_streams streams;

    struct list link;
    uint32_t ordinal;
    uint64_t peers; /* a bit for the ordinal of each device whose memory its streams can copy */
    struct list modules, graphs;
    char description[400];

    /* Separate queues, so that a job that blocks in one cannot hold up the others. */
    struct workers grower, reaper, loader, foreign_waits;
    struct pacer pacer;
    CACHE_GAP(gap);
    struct engine engine;
    struct pool device_pool, host_pool;
};

static inline struct loop *device_loop(const struct evgpu_device *dev)
{
    return &dev->gpu->loop;
}

static inline struct why *device_why(const struct evgpu_device *dev)
{
    return &dev->gpu->loop.why;
}

#endif
