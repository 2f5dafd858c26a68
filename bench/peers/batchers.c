/* Three ways to put jobs into batches: evgpu's batcher, and two that servers write by hand. All run
 * a batch as the same chain, with the same slots and the same limits. A fourth has no batches. */
#include "device/session.h"
#include "peers/peer.h"

#include <evgpu/batch.h>
#include <stdlib.h>

/* The batcher's default, and the delay that is the default of mosec and of Ray Serve. */
enum { MOST_QUEUED = 1024, DELAY_NS = 10000000 };

static struct {
    struct session session;
    struct trial trial;
    unsigned most_items, most_queued;
    struct evgpu_batcher *batcher;
    uint32_t key_seed;
    /* By hand. */
    struct job *first, **last, *slots[BATCH_SLOTS];
    unsigned queued;
    uint64_t *arrivals; /* each job's own points into this, if there is a delay */
    int timer;
    bool delivering;
} self;

/* Only an open loop with deadlines can lose a job. */
static void open_all(const struct bench *bench)
{
    const struct trial *trial = bench->trial;

    self.trial = *trial;
    self.most_items = trial->batch ? trial->batch : BATCH_ITEMS;
    self.most_queued = trial->rate > 0 && trial->deadline_us ? MOST_QUEUED : trial->depth;
    session_open(&self.session, trial, bench->loop);
}

static struct evgpu_chain *add_batch(struct evgpu_chain *chain, size_t count)
{
    size_t us = self.trial.kernel_us + self.trial.kernel_us * count / BATCH_ITEMS_A_KERNEL;

    if (count > self.most_items)
        trial_fail("wrong result: a batch of %zu", count);
    if (self.trial.uneven)
        us = (size_t)((double)us * (0.1 + 1.8 * drand48()));
    if (us)
        session_sleep(&self.session, chain, (uint32_t)us);
    else
        session_launch(&self.session, chain);
    return chain;
}

static struct evgpu_chain *batch_chain(size_t count)
{
    return add_batch(evgpu_chain_new(self.session.dev), count);
}

static void peer_close(void *unused)
{
    (void)unused;
    free(self.arrivals);
    session_close(&self.session);
}

/* ---- evgpu's ---- */

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < batch->count; i++)
        ((struct job *)batch->items[i])->stamp++;
    return batch_chain(batch->count);
}

static void *batcher_open(const struct bench *bench)
{
    struct evgpu_batcher_opts opts = {.size = sizeof opts};

    open_all(bench);
    opts.max_items = self.most_items;
    opts.max_queued = self.most_queued;
    session_check(&self.session,
                  evgpu_batcher_new(self.session.gpu, &opts, build, NULL, &self.batcher));
    return NULL;
}

static void on_item_done(int status, void *arg)
{
    struct job *job = arg;

    if (status == 0 && job->stamp != 1)
        trial_fail("wrong result: an item ended after being in %u batches", (unsigned)job->stamp);
    session_end_job(&self.session, job, status);
}

static void batcher_submit(void *unused, struct job *job)
{
    struct evgpu_item_opts opts = {.size = sizeof opts};
    uint64_t timeout = job_timeout(&self.trial, job);
    evgpu_id id;

    (void)unused;
    if (self.trial.keys) {
        self.key_seed = self.key_seed * 1664525 + 1013904223;
        opts.key = (uint64_t)self.key_seed * self.trial.keys >> 32;
    }
    job->stamp = 0;
    id = evgpu_batcher_add(self.batcher, &opts, on_item_done, job);
    if (id == EVGPU_EAGAIN && self.most_queued < self.trial.depth) {
        job_dropped(job);
        return;
    }
    session_check(&self.session, id);
    if (timeout)
        session_check(&self.session, evgpu_set_timeout(self.session.gpu, id, timeout));
}

const struct peer_ops batcher_peer = {NULL, batcher_open, batcher_submit, NULL, peer_close};

/* ---- Each job as a plain chain, with an upload and a download if the trial has a size ---- */

static void *unbatched_open(const struct bench *bench)
{
    open_all(bench);
    return NULL;
}

static void on_chain_done(int status, void *job)
{
    session_end_job(&self.session, job, status);
}

static void unbatched_submit(void *unused, struct job *job)
{
    struct evgpu_chain *chain = evgpu_chain_new(self.session.dev);
    uint64_t timeout = job_timeout(&self.trial, job);

    (void)unused;
    if (self.trial.size) {
        struct evgpu_buf *host = evgpu_scratch(chain, EVGPU_BUF_HOST, self.trial.size);
        struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, self.trial.size);

        evgpu_copy(chain, x, host);
        evgpu_copy(add_batch(chain, 1), host, x);
    } else {
        add_batch(chain, 1);
    }

    evgpu_id id = evgpu_submit(chain, on_chain_done, job);

    session_check(&self.session, id);
    if (timeout)
        session_check(&self.session, evgpu_set_timeout(self.session.gpu, id, timeout));
}

const struct peer_ops unbatched_peer = {NULL, unbatched_open, unbatched_submit, NULL, peer_close};

/* ---- By hand: first come, first served, at once or after a delay ---- */

static struct job *take_first(void)
{
    struct job *job = self.first;

    self.first = job->next;
    if (!self.first)
        self.last = &self.first;
    self.queued--;
    return job;
}

static bool batch_is_due(void)
{
    uint64_t due;

    if (!self.first || !self.arrivals || self.queued >= self.most_items)
        return self.first;
    due = *(const uint64_t *)self.first->own + DELAY_NS;
    if (due <= now_ns())
        return true;
    timer_set(self.timer, due);
    return false;
}

static void on_batch_done(int status, void *arg);

static void start_batch(struct job **slot)
{
    size_t count = 0;

    for (; self.first && count < self.most_items; count++) {
        struct job *job = take_first();

        job->next = *slot;
        *slot = job;
    }
    session_check(&self.session, evgpu_submit(batch_chain(count), on_batch_done, slot));
}

/* No work is spent on a job whose time has run out. */
static void move_along(void)
{
    if (self.delivering)
        return;
    self.delivering = true;
    while (self.first && job_timeout(&self.trial, self.first) == 1)
        job_dropped(take_first());
    self.delivering = false;
    for (int i = 0; i < BATCH_SLOTS; i++)
        if (!self.slots[i] && batch_is_due())
            start_batch(&self.slots[i]);
}

static void on_batch_done(int status, void *arg)
{
    struct job **slot = arg;

    session_check(&self.session, status);
    self.delivering = true;
    while (*slot) {
        struct job *job = *slot;

        *slot = job->next;
        job_done(job);
    }
    self.delivering = false;
    move_along();
}

static void on_delay_over(void *unused)
{
    (void)unused;
    timer_set(self.timer, 0);
    move_along();
}

static void *first_come_open(const struct bench *bench)
{
    open_all(bench);
    self.last = &self.first;
    return NULL;
}

static void *fixed_delay_open(const struct bench *bench)
{
    first_come_open(bench);
    self.timer = loop_timer(bench->loop, on_delay_over, NULL);
    self.arrivals = must_calloc(bench->trial->depth, sizeof *self.arrivals);
    for (unsigned i = 0; i < bench->trial->depth; i++)
        bench->jobs[i].own = &self.arrivals[i];
    return NULL;
}

static void queue_submit(void *unused, struct job *job)
{
    (void)unused;
    if (self.queued >= self.most_queued) {
        job_dropped(job);
    } else {
        if (job->own)
            *(uint64_t *)job->own = now_ns();
        job->next = NULL;
        *self.last = job;
        self.last = &job->next;
        self.queued++;
    }
    move_along();
}

const struct peer_ops first_come_peer = {NULL, first_come_open, queue_submit, NULL, peer_close};
const struct peer_ops fixed_delay_peer = {NULL, fixed_delay_open, queue_submit, NULL, peer_close};
