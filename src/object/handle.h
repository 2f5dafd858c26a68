/* A handle: one loop, its devices, and the scheduler's state that spans them. */
#ifndef EVG_HANDLE_H
#define EVG_HANDLE_H

#include "base/estimate.h"
#include "base/spin.h"
#include "loop/loop.h"

/* Owned by sched/. */
struct schedule {
    uint64_t serial; /* of the last chain that was accepted */
    /* Chains that may be able to start a step. They join woken in any order, and move to ready,
     * which is in order of rank. */
    struct list woken;
    struct line ready;
    /* Streams with steps in flight or chains in line, until a refill finds neither. */
    struct list busy_streams;
    struct evgpu_stream *unflushed; /* streams with steps that their submitter cannot see yet */
    bool may_refill;       /* a busy stream has gained room since the last complete refill */
    size_t worker_steps;   /* steps that workers or the pacer have */
    struct list lingering; /* cancelled chains whose done waits for a running function */
};

/* Owned by wraps.c. */
struct wraps {
    struct tree by_size[64]; /* tree n has the wraps whose log2(size) is n, by address */
    uint64_t sizes;          /* a bit for each of them that is not empty */
    size_t writes;           /* unfinished writes to those that have BUF_OVERLAPS */
};

/* Owned by steps/call_async.c. */
struct async_calls {
    struct list started;
    atomic_size_t completing; /* threads inside evgpu_complete() */
};

/* libevgpu-ucx's part of a handle. evgpu_free() calls close once it has cancelled what is pending,
 * and join once that has ended. Mail that has been posted when join returns is still opened. */
struct extension {
    void (*close)(struct extension *extension);
    void (*join)(struct extension *extension);
};

struct evgpu {
    struct loop loop;
    size_t refs; /* the caller's, and one for each buffer and chain */
    struct schedule schedule;
    struct estimates *estimates;
    uint64_t dispatch_time;
    struct list devices, batchers;
    uint32_t device_count;
    size_t group_count;
    struct affinity affinity; /* of the thread that made it */
    struct workers offloads;
    struct async_calls async_calls;
    struct extension *extension; /* or NULL */
    struct wraps wraps;
    char missing_kernel[200]; /* the last name that evgpu_module_kernel() did not find */
    struct spinner spinner;
    struct spin_policy policy;
};

/* Each frees the structs of something that has been closed. */
void evg_device_destroy(struct evgpu_device *dev);
void evg_handle_destroy(struct evgpu *gpu);

static inline void handle_unref(struct evgpu *gpu)
{
    if (UNLIKELY(--gpu->refs == 0))
        evg_handle_destroy(gpu);
}

static inline struct evgpu *handle_of(struct loop *loop)
{
    return CONTAINER_OF(loop, struct evgpu, loop);
}

#endif
