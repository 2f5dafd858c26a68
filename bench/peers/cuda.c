/* Hand-written ways to run CUDA work from a loop: a host function that writes an eventfd, polling
 * an event after launches or after a graph, and blocking. All allocate once, pin their memory, and
 * spread jobs over streams so that copies and kernels overlap. */
#include "device/cuda_driver.h"
#include "peers/inbox.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_STREAMS = 4, COUNTERS_SIZE = MOST_STREAMS * sizeof(uint32_t), TURN_NS = 200000 };

struct lane {
    CUstream stream;
    struct cuda_layers layers; /* for long chains, with a counter of the lane's own */
    CUgraphExec graph;
    struct job *first, **last; /* in flight, for the peers that look for themselves */
};

struct slot {
    struct lane *lane;
    CUdeviceptr memory;
    CUevent ended;
};

static struct {
    struct trial trial;
    CUfunction kernel;
    struct evgpu_grid grid;
    struct lane lanes[MOST_STREAMS];
    unsigned lane_count, in_flight;
    struct slot *slots;
    CUdeviceptr memory; /* every job's part, or the counters */
    void *pinned;       /* room for a fetch, then every job's in and out */
    int bell;           /* kept rung while there are jobs to look for */
    bool rung;
    _Alignas(64) struct inbox inbox;
} self;

static void store(CUdeviceptr memory, size_t size)
{
    CUDA(cuMemcpyHtoDAsync, memory, self.pinned, size, self.lanes[0].stream);
    CUDA(cuStreamSynchronize, self.lanes[0].stream);
}

static void make_slots(const struct bench *bench)
{
    const struct trial *trial = bench->trial;
    size_t stride = (trial->size + 255) / 256 * 256;
    size_t each = (size_t)work_uploads(trial) + (size_t)work_downloads(trial);
    uint32_t *host;

    CUDA(cuMemAlloc, &self.memory, stride * trial->depth + COUNTERS_SIZE);
    CUDA(cuMemHostAlloc, &self.pinned, stride * (1 + each * trial->depth) + COUNTERS_SIZE, 0);
    host = self.pinned;
    memset(host, 0, COUNTERS_SIZE);
    store(self.memory, COUNTERS_SIZE);
    work_pattern(host, work_words(trial));

    self.slots = must_calloc(trial->depth, sizeof *self.slots);
    for (unsigned i = 0; i < trial->depth; i++) {
        struct slot *slot = &self.slots[i];

        slot->lane = &self.lanes[i % self.lane_count];
        slot->memory = self.memory + i * stride;
        bench->jobs[i].own = slot;
        if (work_uploads(trial))
            bench->jobs[i].in = host += stride / sizeof *host;
        if (work_downloads(trial))
            bench->jobs[i].out = host += stride / sizeof *host;
        if (trial->workload == DOWNLOAD)
            store(slot->memory, trial->size);
    }
}

static void open_all(const struct bench *bench)
{
    self.trial = *bench->trial;
    self.grid = work_grid(bench->trial);
    cuda_open(bench->trial);
    self.kernel = cuda_kernel(work_kernel(bench->trial));
    self.lane_count = self.trial.workload == TRACKED ? 1 : MOST_STREAMS;
    for (unsigned i = 0; i < self.lane_count; i++) {
        CUDA(cuStreamCreate, &self.lanes[i].stream, CU_STREAM_NON_BLOCKING);
        self.lanes[i].last = &self.lanes[i].first;
    }
    make_slots(bench);
    for (unsigned i = 0; i < self.lane_count; i++)
        self.lanes[i].layers = (struct cuda_layers){self.kernel, self.memory + i * sizeof(uint32_t),
                                                    self.trial.steps, self.trial.kernel_us};
}

static CUstream enqueue(const struct job *job)
{
    const struct trial *trial = &self.trial;
    struct slot *slot = job->own;
    CUstream stream = slot->lane->stream;
    uint32_t words = work_words(trial);
    void *args[] = {&slot->memory, &words};

    if (work_uploads(trial))
        CUDA(cuMemcpyHtoDAsync, slot->memory, job->in, trial->size, stream);
    if (slot->lane->graph)
        CUDA(cuGraphLaunch, slot->lane->graph, stream);
    else if (trial->workload == LONG)
        cuda_launch_layers(&slot->lane->layers, stream);
    else if (trial->workload != UPLOAD && trial->workload != DOWNLOAD)
        CUDA(cuLaunchKernel, self.kernel, self.grid.blocks[0], 1, 1, self.grid.threads[0], 1, 1, 0,
             stream, args, NULL);
    if (work_downloads(trial))
        CUDA(cuMemcpyDtoHAsync, job->out, slot->memory, trial->size, stream);
    return stream;
}

static void peer_fetch(void *unused, struct job *job, void *into)
{
    CUdeviceptr memory = job ? ((struct slot *)job->own)->memory : self.memory;
    size_t size = job ? self.trial.size : COUNTERS_SIZE;
    uint32_t *fetched = self.pinned;

    (void)unused;
    CUDA(cuMemcpyDtoHAsync, self.pinned, memory, size, self.lanes[0].stream);
    CUDA(cuStreamSynchronize, self.lanes[0].stream);
    for (unsigned i = 1; !job && i < MOST_STREAMS; i++)
        fetched[0] += fetched[i];
    memcpy(into, fetched, job ? size : sizeof *fetched);
}

static void peer_close(void *unused)
{
    (void)unused;
    for (unsigned i = 0; i < self.lane_count; i++) {
        CUDA(cuStreamSynchronize, self.lanes[i].stream);
        CUDA(cuStreamDestroy, self.lanes[i].stream);
        if (self.lanes[i].graph)
            CUDA(cuGraphExecDestroy, self.lanes[i].graph);
    }
    for (unsigned i = 0; i < self.trial.depth; i++)
        if (self.slots[i].ended)
            CUDA(cuEventDestroy, self.slots[i].ended);
    CUDA(cuMemFree, self.memory);
    CUDA(cuMemFreeHost, self.pinned);
    cuda_close();
    free(self.slots);
}

/* ---- A host function ---- */

static void *hostfunc_open(const struct bench *bench)
{
    open_all(bench);
    inbox_attach(&self.inbox, bench->loop);
    return NULL;
}

static void CUDA_CB on_ended(void *job)
{
    inbox_post(&self.inbox, job);
}

static void hostfunc_submit(void *unused, struct job *job)
{
    (void)unused;
    CUDA(cuLaunchHostFunc, enqueue(job), on_ended, job);
}

const struct peer_ops cuda_hostfunc_peer = {NULL, hostfunc_open, hostfunc_submit, peer_fetch,
                                            peer_close};

/* ---- Looking for itself ---- */

static void remember(struct job *job)
{
    struct lane *lane = ((struct slot *)job->own)->lane;

    job->next = NULL;
    *lane->last = job;
    lane->last = &job->next;
    self.in_flight++;
    if (!self.rung)
        bell_ring(self.bell);
    self.rung = true;
}

static void deliver_through(struct lane *lane, const struct job *last)
{
    struct job *job;

    do {
        job = lane->first;
        lane->first = job->next;
        if (!lane->first)
            lane->last = &lane->first;
        self.in_flight--;
        job_done(job);
    } while (job != last);
}

/* Keeps the loop for as long as evgpu's dispatch would, then lets the timers have a turn. */
static void look(void (*at)(struct lane *lane))
{
    static unsigned turn;
    uint64_t deadline = now_ns() + TURN_NS;

    while (self.in_flight) {
        struct lane *lane = &self.lanes[turn++ % self.lane_count];

        if (!lane->first)
            continue;
        at(lane);
        if (now_ns() > deadline)
            return;
    }
    bell_hush(self.bell);
    self.rung = false;
}

static void poll_lane(struct lane *lane)
{
    CUresult result = cuda.cuEventQuery(((struct slot *)lane->first->own)->ended);

    if (result == CUDA_ERROR_NOT_READY)
        return;
    cuda_check(result, "cuEventQuery");
    deliver_through(lane, lane->first);
}

static void on_poll_turn(void *unused)
{
    (void)unused;
    look(poll_lane);
}

static void *poll_open(const struct bench *bench)
{
    open_all(bench);
    for (unsigned i = 0; i < bench->trial->depth; i++)
        CUDA(cuEventCreate, &self.slots[i].ended, CU_EVENT_DISABLE_TIMING);
    self.bell = loop_bell(bench->loop, on_poll_turn, NULL);
    return NULL;
}

static void poll_submit(void *unused, struct job *job)
{
    (void)unused;
    CUDA(cuEventRecord, ((struct slot *)job->own)->ended, enqueue(job));
    remember(job);
}

const struct peer_ops cuda_poll_peer = {NULL, poll_open, poll_submit, peer_fetch, peer_close};

static void *graph_open(const struct bench *bench)
{
    poll_open(bench);
    for (struct lane *lane = self.lanes; lane < self.lanes + self.lane_count; lane++)
        lane->graph = cuda_record_layers(&lane->layers, lane->stream);
    return NULL;
}

const struct peer_ops cuda_graph_peer = {NULL, graph_open, poll_submit, peer_fetch, peer_close};

/* One wait covers all of a stream's jobs, while the other streams keep the device busy. */
static void sync_lane(struct lane *lane)
{
    CUDA(cuStreamSynchronize, lane->stream);
    deliver_through(lane, (struct job *)lane->last); /* next is a job's first member */
}

static void on_sync_turn(void *unused)
{
    (void)unused;
    look(sync_lane);
}

static void *sync_open(const struct bench *bench)
{
    open_all(bench);
    self.bell = loop_bell(bench->loop, on_sync_turn, NULL);
    return NULL;
}

static void sync_submit(void *unused, struct job *job)
{
    (void)unused;
    enqueue(job);
    remember(job);
}

const struct peer_ops cuda_sync_peer = {NULL, sync_open, sync_submit, peer_fetch, peer_close};
