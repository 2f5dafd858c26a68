/* Hand-written ways to run CUDA work from a loop: a host function that writes an eventfd, polling
 * an event after launches or after a graph, and blocking. All allocate once, pin their memory, and
 * spread jobs over streams so that copies and kernels overlap. */
#include "device/cuda_driver.h"
#include "peers/inbox.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_STREAMS = 4, COUNTERS_SIZE = MOST_STREAMS * sizeof(uint32_t), TURN_NS = 200000 };

struct queue {
    CUstream stream;
    struct cuda_layers layers; /* for long chains, with a counter of the queue's own */
    CUgraphExec graph;
    struct job *first, **last; /* in flight, for the peers that look for themselves */
};

struct slot {
    struct queue *queue;
    CUdeviceptr memory;
    CUevent ended;
};

static struct {
    struct trial trial;
    CUfunction kernel;
    struct evgpu_grid grid;
    struct queue queues[MOST_STREAMS];
    unsigned queue_count, in_flight;
    struct slot *slots;
    CUdeviceptr memory; /* every job's part, or the counters */
    void *pinned;       /* room for a fetch, then every job's in and out */
    int bell;           /* kept rung while there are jobs to look for */
    bool rung;
    _Alignas(64) struct inbox inbox;
} self;

static void store(CUdeviceptr memory, size_t size)
{
    CUDA(cuMemcpyHtoDAsync, memory, self.pinned, size, self.queues[0].stream);
    CUDA(cuStreamSynchronize, self.queues[0].stream);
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

        slot->queue = &self.queues[i % self.queue_count];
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
    self.queue_count = self.trial.workload == TRACKED ? 1 : MOST_STREAMS;
    for (unsigned i = 0; i < self.queue_count; i++) {
        CUDA(cuStreamCreate, &self.queues[i].stream, CU_STREAM_NON_BLOCKING);
        self.queues[i].last = &self.queues[i].first;
    }
    make_slots(bench);
    for (unsigned i = 0; i < self.queue_count; i++)
        self.queues[i].layers =
            (struct cuda_layers){self.kernel, self.memory + i * sizeof(uint32_t), self.trial.steps,
                                 self.trial.kernel_us};
}

static CUstream enqueue(const struct job *job)
{
    const struct trial *trial = &self.trial;
    struct slot *slot = job->own;
    CUstream stream = slot->queue->stream;
    uint32_t words = work_words(trial);
    void *args[] = {&slot->memory, &words};

    if (work_uploads(trial))
        CUDA(cuMemcpyHtoDAsync, slot->memory, job->in, trial->size, stream);
    if (slot->queue->graph)
        CUDA(cuGraphLaunch, slot->queue->graph, stream);
    else if (trial->workload == LONG)
        cuda_launch_layers(&slot->queue->layers, stream);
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
    CUDA(cuMemcpyDtoHAsync, self.pinned, memory, size, self.queues[0].stream);
    CUDA(cuStreamSynchronize, self.queues[0].stream);
    for (unsigned i = 1; !job && i < MOST_STREAMS; i++)
        fetched[0] += fetched[i];
    memcpy(into, fetched, job ? size : sizeof *fetched);
}

static void peer_close(void *unused)
{
    (void)unused;
    for (unsigned i = 0; i < self.queue_count; i++) {
        CUDA(cuStreamSynchronize, self.queues[i].stream);
        CUDA(cuStreamDestroy, self.queues[i].stream);
        if (self.queues[i].graph)
            CUDA(cuGraphExecDestroy, self.queues[i].graph);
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
    struct queue *queue = ((struct slot *)job->own)->queue;

    job->next = NULL;
    *queue->last = job;
    queue->last = &job->next;
    self.in_flight++;
    if (!self.rung)
        bell_ring(self.bell);
    self.rung = true;
}

static void deliver_through(struct queue *queue, const struct job *last)
{
    struct job *job;

    do {
        job = queue->first;
        queue->first = job->next;
        if (!queue->first)
            queue->last = &queue->first;
        self.in_flight--;
        job_done(job);
    } while (job != last);
}

/* Keeps the loop for as long as evgpu's dispatch would, then lets the timers have a turn. */
static void look(void (*at)(struct queue *queue))
{
    static unsigned turn;
    uint64_t deadline = now_ns() + TURN_NS;

    while (self.in_flight) {
        struct queue *queue = &self.queues[turn++ % self.queue_count];

        if (!queue->first)
            continue;
        at(queue);
        if (now_ns() > deadline)
            return;
    }
    bell_hush(self.bell);
    self.rung = false;
}

static void poll_queue(struct queue *queue)
{
    CUresult result = cuda.cuEventQuery(((struct slot *)queue->first->own)->ended);

    if (result == CUDA_ERROR_NOT_READY)
        return;
    cuda_check(result, "cuEventQuery");
    deliver_through(queue, queue->first);
}

static void on_poll_turn(void *unused)
{
    (void)unused;
    look(poll_queue);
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
    for (struct queue *queue = self.queues; queue < self.queues + self.queue_count; queue++)
        queue->graph = cuda_record_layers(&queue->layers, queue->stream);
    return NULL;
}

const struct peer_ops cuda_graph_peer = {NULL, graph_open, poll_submit, peer_fetch, peer_close};

/* One wait covers all of a stream's jobs, while the other streams keep the device busy. */
static void sync_queue(struct queue *queue)
{
    CUDA(cuStreamSynchronize, queue->stream);
    deliver_through(queue, (struct job *)queue->last); /* next is a job's first member */
}

static void on_sync_turn(void *unused)
{
    (void)unused;
    look(sync_queue);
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
