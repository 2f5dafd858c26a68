/* <evgpu/bench.h>: your own work, for evgpu-bench to load.
 *
 * Define evgpu_bench_open() in a shared object, and give that to evgpu-bench with --work. The
 * object builds one chain, or one batch. The tool makes the requests, submits and times them, and
 * reports latency, capacity and goodput. */
#ifndef EVGPU_BENCH_H
#define EVGPU_BENCH_H

#include <evgpu/batch.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It lasts until close returns. The tool calls your functions on the loop, and each gets arg. */
struct evgpu_bench {
    /* The tool sets these. */
    uint32_t size;      /* of this struct, as the tool knows it */
    uint32_t arg_count; /* words of the command line that are not options */
    char *const *args;
    struct evgpu *gpu;
    struct evgpu_device *device;
    struct evgpu_batcher_opts *batcher; /* for build_batch: change its fields, from 0 */
    /* Ends the benchmark with this sentence, and does not return. Any thread. */
    void (*fail)(const char *why);

    /* You set either this, which returns a request's chain without submitting it, */
    struct evgpu_chain *(*build_chain)(void *request, uint64_t number, void *arg);
    /* or this, whose items are the requests. */
    evgpu_batch_fn build_batch;

    /* The rest are optional. */
    void *arg;
    size_t request_size; /* bytes that each request has for your use. At most 1 MiB */
    /* Fills in a request and its key, cost or priority, before it is added to the batcher. */
    void (*prepare_item)(void *request, uint64_t number, struct evgpu_item_opts *opts, void *arg);
    /* Once for each request, a refused one too: check its result, and release what it holds. */
    void (*done)(int status, void *request, void *arg);
    void (*close)(void *arg); /* when nothing is pending, before the handle is freed */
};

/* You define this, and evgpu-bench calls it at the start of each trial, in a new process. It loads
 * what the work needs and fills in bench. It may block, and it may submit work: the tool dispatches
 * until nothing is pending, and only then reads bench. It returns 0, or the status of the evgpu
 * call that failed; for another failure it calls bench->fail.
 *
 * Requests are numbered from 0 in each trial. A request's bytes are zero at first, and once its
 * done returns a later request gets them as they are. Steps can outlast a request that timed out,
 * so they may reach its data only through buffers.
 *
 * A request that has a deadline may end with EVGPU_ETIMEDOUT, and in an open loop with
 * EVGPU_EAGAIN. Any other status but 0 ends the benchmark. */
int evgpu_bench_open(struct evgpu_bench *bench);

#ifdef __cplusplus
}
#endif
#endif
