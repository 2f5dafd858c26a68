/* Loads a shared object that follows <evgpu/bench.h>, and makes each job one of its requests. */
#include "peers/own_work.h"

#include "device/runtime.h"
#include "device/session.h"

#include <evgpu/bench.h>
#include <math.h>
#include <stdio.h>

enum { MOST_REQUEST_BYTES = MIB, BUSY_CHAINS = 16 };

/* A batcher gives build and done the same pointer, so the job is kept just before the bytes that
 * the work sees. */
struct request {
    struct job *job;
    _Alignas(max_align_t) char bytes[];
};

static struct {
    struct session session;
    struct bench bench;
    struct evgpu_bench work;
    struct evgpu_batcher_opts batcher_opts;
    struct evgpu_batcher *batcher;
    uint64_t requests;
} self;

static void fail(const char *why)
{
    trial_fail("%s", why ? why : "it failed, and gave no reason");
}

/* dlopen() would look for a bare name on the library path, and not in the current folder. */
static void *open_file(const char *file)
{
    const char *(*version)(void);
    void *library;
    void *address;
    char *path;

    if (asprintf(&path, "%s%s", strchr(file, '/') ? "" : "./", file) < 0)
        trial_fail("out of memory");
    library = runtime_open(path);
    free(path);
    address = dlsym(library, "evgpu_version");
    memcpy(&version, &address, sizeof address);
    if (version && version() != evgpu_version())
        trial_fail("it and evgpu-bench use different copies of libevgpu: link both to libevgpu.so");
    if (!dlsym(library, "evgpu_bench_open"))
        trial_fail("it exports no evgpu_bench_open(): see <evgpu/bench.h>");
    return library;
}

static void open_work(const struct trial *trial)
{
    __typeof__(evgpu_bench_open) *open_fn;
    int status;

    runtime_find(open_file(trial->work), "evgpu_bench_open", &open_fn);
    session_open_device(&self.session, trial);
    self.batcher_opts.size = sizeof self.batcher_opts;
    self.work = (struct evgpu_bench){.size = sizeof self.work,
                                     .arg_count = trial->work_arg_count,
                                     .args = trial->work_args,
                                     .gpu = self.session.gpu,
                                     .device = self.session.dev,
                                     .batcher = &self.batcher_opts,
                                     .fail = fail};
    status = open_fn(&self.work);
    if (status)
        trial_fail("evgpu_bench_open() returned %d: %s", status,
                   evgpu_last_error(self.session.gpu));
    session_drain(&self.session);
    if (!self.work.build_chain == !self.work.build_batch)
        trial_fail("evgpu_bench_open() has to set one of build_chain and build_batch");
    if (self.work.prepare_item && !self.work.build_batch)
        trial_fail("prepare_item goes with build_batch, and not with build_chain");
    if (self.work.request_size > MOST_REQUEST_BYTES)
        trial_fail("request_size is %zu, and may be at most %d", self.work.request_size,
                   MOST_REQUEST_BYTES);
}

static void close_work(void)
{
    session_drain(&self.session);
    if (self.work.close)
        self.work.close(self.work.arg);
    evgpu_free(self.session.gpu);
}

/* A batcher is busy with a full batch in each slot, and as many waiting. */
void own_work_probe(const struct trial *trial, double *figures)
{
    const struct evgpu_batcher_opts *opts = &self.batcher_opts;

    open_work(trial);
    figures[CHAINS] = BUSY_CHAINS;
    if (self.work.build_batch)
        figures[CHAINS] = fmin(2.0 * (opts->slots ? opts->slots : BATCH_SLOTS) *
                                   (opts->max_items ? opts->max_items : BATCH_ITEMS),
                               DEPTH_WITH_DEADLINES);
    close_work();
}

static bool may_refuse(const struct trial *trial)
{
    return trial->rate > 0 && trial->deadline_us;
}

static void *peer_open(const struct bench *bench)
{
    self.bench = *bench;
    open_work(bench->trial);
    session_check(&self.session, evgpu_event_attach(self.session.gpu, bench->loop->native));
    for (unsigned i = 0; i < bench->trial->depth; i++) {
        struct request *request = must_calloc(1, sizeof *request + self.work.request_size);

        request->job = &bench->jobs[i];
        bench->jobs[i].own = request;
    }
    if (!may_refuse(bench->trial))
        self.batcher_opts.max_queued = bench->trial->depth;
    if (self.work.build_batch)
        session_check(&self.session,
                      evgpu_batcher_new(self.session.gpu, &self.batcher_opts, self.work.build_batch,
                                        self.work.arg, &self.batcher));
    return NULL;
}

static void on_done(int status, void *bytes)
{
    struct job *job = ((struct request *)((char *)bytes - offsetof(struct request, bytes)))->job;
    const struct trial *trial = self.bench.trial;
    bool dropped = job->started && ((status == EVGPU_ETIMEDOUT && trial->deadline_us) ||
                                    (status == EVGPU_EAGAIN && may_refuse(trial)));

    if (status && !dropped)
        trial_fail("a request ended with %d: %s%s", status, evgpu_last_error(self.session.gpu),
                   status == EVGPU_EAGAIN ? "; give a smaller --depth" : "");
    if (self.work.done)
        self.work.done(status, bytes, self.work.arg);
    if (dropped)
        job_dropped(job);
    else
        job_done(job);
}

static evgpu_id add_item(void *bytes, uint64_t number)
{
    struct evgpu_item_opts opts = {.size = sizeof opts};

    if (self.work.prepare_item)
        self.work.prepare_item(bytes, number, &opts, self.work.arg);
    return evgpu_batcher_add(self.batcher, &opts, on_done, bytes);
}

static void peer_submit(void *unused, struct job *job)
{
    void *bytes = ((struct request *)job->own)->bytes;
    uint64_t number = self.requests++;
    evgpu_id id = self.batcher ? add_item(bytes, number)
                               : evgpu_submit(self.work.build_chain(bytes, number, self.work.arg),
                                              on_done, bytes);
    uint64_t timeout = job_timeout(self.bench.trial, job);

    (void)unused;
    if (id < 0)
        on_done((int)id, bytes);
    else if (timeout)
        session_check(&self.session, evgpu_set_timeout(self.session.gpu, id, timeout));
}

static void peer_close(void *unused)
{
    struct evgpu_batcher_stats stats = {.size = sizeof stats};

    (void)unused;
    if (self.batcher) {
        session_check(&self.session, evgpu_batcher_stats(self.batcher, &stats));
        self.bench.figures[ITEMS_A_BATCH] = (double)stats.items_batched / (double)stats.batches;
    }
    close_work();
    for (unsigned i = 0; i < self.bench.trial->depth; i++)
        free(self.bench.jobs[i].own);
}

const struct peer_ops own_work_peer = {NULL, peer_open, peer_submit, NULL, peer_close};
