/* What each peer is called, and where and what it runs. */
#include "peers/catalog.h"

#include "config.h"

#include "peers/own_work.h"

#ifdef HAVE_LIBUV
#define IF_LIBUV(ops) NULL, ops
#else
#define IF_LIBUV(ops) "libuv", NULL
#endif
#ifdef HAVE_LIBEVENT_PTHREADS
#define IF_LIBEVENT(ops) NULL, ops
#else
#define IF_LIBEVENT(ops) "libevent_pthreads", NULL
#endif
#ifdef HAVE_STARPU
#define IF_STARPU(ops) NULL, ops
#else
#define IF_STARPU(ops) "StarPU", NULL
#endif
#ifdef HAVE_CUDA
#define IF_CUDA(ops) NULL, ops
#else
#define IF_CUDA(ops) "the CUDA toolkit", NULL
#endif
#ifdef HAVE_OPENCL
#define IF_OPENCL(ops) NULL, ops
#else
#define IF_OPENCL(ops) "the OpenCL headers", NULL
#endif
#ifdef HAVE_UCX
#define IF_UCX(ops) NULL, ops
#else
#define IF_UCX(ops) "UCX", NULL
#endif

#define ANYWHERE (ON_CPU | ON_CUDA | ON_OPENCL)

const struct peer peers[PEERS] = {
    [PEER_EVGPU] = {"evgpu", "chains in a libevent loop", ANYWHERE, WORKLOAD_BIT(SCENARIO) - 1,
                    NULL, &evgpu_peer},
    [PEER_BASELINE] = {"baseline", "the same on the build that --baseline names", ANYWHERE,
                       DEVICE_WORKLOADS, NULL, &evgpu_peer},
    [PEER_GRAPH] = {"evgpu-graph", "evgpu_launch_graph in a libevent loop", ANYWHERE,
                    WORKLOAD_BIT(LONG), NULL, &graph_peer},
    [PEER_LIBUV] = {"libuv", "uv_queue_work in a libuv loop", ON_CPU, DEVICE_WORKLOADS,
                    IF_LIBUV(&libuv_peer)},
    [PEER_LIBEVENT] = {"libevent", "worker threads and event_active", ON_CPU, DEVICE_WORKLOADS,
                       IF_LIBEVENT(&libevent_peer)},
    [PEER_STARPU] = {"starpu", "StarPU tasks, their callbacks and an eventfd", ON_CPU,
                     DEVICE_WORKLOADS, IF_STARPU(&starpu_peer)},
    [PEER_CUDA_HOSTFUNC] = {"cuda-hostfunc", "cuLaunchHostFunc and an eventfd", ON_CUDA,
                            CUDA_WORKLOADS, IF_CUDA(&cuda_hostfunc_peer)},
    [PEER_CUDA_POLL] = {"cuda-poll", "cuEventQuery on every turn of the loop", ON_CUDA,
                        CUDA_WORKLOADS, IF_CUDA(&cuda_poll_peer)},
    [PEER_CUDA_SYNC] = {"cuda-sync", "cuStreamSynchronize, blocking the loop: the limit", ON_CUDA,
                        CUDA_WORKLOADS, IF_CUDA(&cuda_sync_peer)},
    [PEER_CUDA_GRAPH] = {"cuda-graph", "cuGraphLaunch, and cuEventQuery on every turn", ON_CUDA,
                         WORKLOAD_BIT(LONG), IF_CUDA(&cuda_graph_peer)},
    [PEER_OPENCL_CALLBACK] = {"opencl-callback", "clSetEventCallback and an eventfd", ON_OPENCL,
                              DEVICE_WORKLOADS, IF_OPENCL(&opencl_callback_peer)},
    [PEER_FIRST_COME] = {"first-come", "batches of the oldest, whenever a slot is free", ANYWHERE,
                         WORKLOAD_BIT(BATCHED), NULL, &first_come_peer},
    [PEER_FIXED_DELAY] = {"fixed-delay", "the same, once a batch is full or 10 ms old", ANYWHERE,
                          WORKLOAD_BIT(BATCHED), NULL, &fixed_delay_peer},
    [PEER_ECHO] = {"echo", "the same HTTP server with no device", ANYWHERE, WORKLOAD_BIT(HTTP),
                   NULL, NULL},
    [PEER_BY_HAND] = {"by-hand", "what a row of the targets does without evgpu's help", ANYWHERE, 0,
                      NULL, NULL},
    [PEER_UCX] = {"evgpu-ucx", "sends to another process, in the targets", ON_CPU | ON_CUDA, 0,
                  IF_UCX(NULL)},
    [PEER_PERFTEST] = {"ucx_perftest", "UCX's own tagged sends, in the targets: the limit", ON_CPU,
                       0, NULL, NULL},
    [PEER_NIXL] = {"nixl", "NIXL's requests, from Python, in the targets", ON_CPU, 0, NULL, NULL},
};

const struct peer_ops *peer_ops(const struct trial *trial)
{
    if (trial->workload == OWN)
        return &own_work_peer;
    if (trial->peer == &peers[PEER_EVGPU] && trial->workload == LONG)
        return &long_chain_peer;
    if (trial->peer == &peers[PEER_EVGPU] && trial->workload == BATCHED)
        return trial->way == AS_CHAINS ? &unbatched_peer : &batcher_peer;
    return trial->peer->ops;
}
