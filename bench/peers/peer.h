/* A peer is one way to run a job off the loop and hear of its end on the loop. evgpu is one
 * peer among the others: the same harness drives, times and checks them all. */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include "device/job.h"
#include "device/kind.h"
#include "measure/loop.h"

/* What a peer is given to open. */
struct bench {
    const struct trial *trial;
    struct loop *loop;
    struct job *jobs; /* trial->depth of them */
    double *figures;  /* for those that only the peer can take */
};

#define WORKLOAD_BIT(workload) (1U << (workload))
#define DEVICE_WORKLOADS (WORKLOAD_BIT(HTTP) - 1)
#define CUDA_WORKLOADS (DEVICE_WORKLOADS | WORKLOAD_BIT(LONG))

/* A batch's kernel sleeps for the trial's time, and a fortieth of that for each item. It stands
 * for one that fills the device, so such a trial has one compute stream. */
enum { BATCH_KERNEL_US = 4000, BATCH_ITEMS_A_KERNEL = 40 };
enum { BATCH_SLOTS = 2, BATCH_ITEMS = 32 }; /* the batcher's defaults */
/* The ways in which evgpu takes such a trial's jobs. */
enum { AS_ITEMS, AS_CHAINS };
/* Enough places that in an open loop it is the peer that refuses or drops, and not the harness. */
enum { DEPTH_WITH_DEADLINES = 4096 };

struct peer_ops {
    const struct loop_ops *loop; /* NULL: the program's */
    void *(*open)(const struct bench *bench);
    /* Calls job_done() later, on the loop, or job_dropped() at any time. */
    void (*submit)(void *self, struct job *job);
    /* With nothing in flight, fetches from the device the count of launches, or what a job last
     * uploaded, into zeroed memory. Blocks. */
    void (*fetch)(void *self, struct job *job, void *into);
    void (*close)(void *self);
};

struct peer {
    const char *name, *summary;
    unsigned devices, workloads;
    const char *missing; /* what the build lacked, if it has no such peer */
    const struct peer_ops *ops;
};

static inline bool peer_suits(const struct peer *peer, const char *device, enum workload workload)
{
    return (peer->devices & device_kind(device)) && (peer->workloads & WORKLOAD_BIT(workload));
}

extern const struct peer_ops evgpu_peer, libuv_peer, libevent_peer, starpu_peer, cuda_hostfunc_peer,
    cuda_poll_peer, cuda_sync_peer, cuda_graph_peer, long_chain_peer, batcher_peer, unbatched_peer,
    first_come_peer, fixed_delay_peer, graph_peer, opencl_callback_peer;

/* A whole trial: empty jobs that libuv resubmits by itself, with no harness. */
void libuv_bare_run(const struct trial *trial, double *figures);

#endif
