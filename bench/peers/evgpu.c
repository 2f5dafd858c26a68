/* evgpu as a peer: each job is one chain, built anew through the public API. */
#include "device/session.h"
#include "peers/peer.h"

#include <event2/buffer.h>
#include <stdlib.h>

struct buffers {
    struct evgpu_buf *in, *out, *device;
};

/* A trial has a process to itself, and a callback's one argument is the job. */
static struct {
    struct session session;
    struct trial trial;
    struct evgpu_stream *only_stream;
    struct evbuffer *input;
    struct buffers *buffers;
} self;

static void make_buffers(struct job *job, struct buffers *buffers)
{
    const struct trial *trial = &self.trial;

    job->own = buffers;
    if (work_uploads(trial)) {
        buffers->in = session_host_buf(&self.session, trial->memory, trial->size);
        job->in = evgpu.buf_data(buffers->in);
    }
    if (work_downloads(trial)) {
        buffers->out = session_host_buf(&self.session,
                                        trial->memory == PAGEABLE ? PAGEABLE : PINNED, trial->size);
        job->out = evgpu.buf_data(buffers->out);
    }
    if (trial->workload != TRANSFER)
        buffers->device = session_buf(&self.session, EVGPU_BUF_DEVICE, trial->size);
    if (trial->workload == DOWNLOAD) {
        work_pattern(job->out, work_words(trial));
        session_store(&self.session, buffers->device, job->out);
    }
}

static void *peer_open(const struct bench *bench)
{
    self.trial = *bench->trial;
    session_open(&self.session, bench->trial, bench->loop);
    if (self.trial.one_stream)
        session_check(&self.session, evgpu.stream_new(self.session.dev, 0, &self.only_stream));
    for (unsigned i = 0; i < self.trial.unused_streams; i++)
        session_check(&self.session,
                      evgpu.stream_new(self.session.dev, 0, &(struct evgpu_stream *){NULL}));
    if (self.trial.memory == EVBUFFER && !(self.input = evbuffer_new()))
        trial_fail("out of memory");
    if (self.trial.size)
        self.buffers = must_calloc(self.trial.depth, sizeof *self.buffers);
    for (unsigned i = 0; self.buffers && i < self.trial.depth; i++)
        make_buffers(&bench->jobs[i], &self.buffers[i]);
    return NULL;
}

static void on_done(int status, void *arg)
{
    session_check(&self.session, status);
    job_done(arg);
}

/* The job's bytes arrive in an evbuffer without being copied, as if a socket had put them there. */
static void transfer_from_evbuffer(struct evgpu_chain *chain, const struct job *job)
{
    struct evgpu_buf *in = NULL;

    if (evbuffer_add_reference(self.input, job->in, self.trial.size, NULL, NULL))
        trial_fail("out of memory");
    session_check(&self.session,
                  evgpu.buf_from_evbuffer(self.session.dev, self.input, self.trial.size, &in));
    session_transfer(&self.session, chain, ((const struct buffers *)job->own)->out, in);
    evgpu.buf_unref(in);
}

static void peer_submit(void *unused, struct job *job)
{
    struct evgpu_chain *chain = evgpu.chain_new(self.session.dev);
    const struct buffers *buffers = job->own;

    (void)unused;
    if (self.only_stream)
        evgpu.chain_set_stream(chain, EVGPU_STEP_UPLOAD | EVGPU_STEP_COMPUTE | EVGPU_STEP_DOWNLOAD,
                               self.only_stream);
    if (!buffers)
        session_launch(&self.session, chain);
    else if (self.input)
        transfer_from_evbuffer(chain, job);
    else if (self.trial.workload == TRANSFER)
        session_transfer(&self.session, chain, buffers->out, buffers->in);
    else if (self.trial.workload == UPLOAD)
        evgpu.copy(chain, buffers->device, buffers->in);
    else
        evgpu.copy(chain, buffers->out, buffers->device);
    session_check(&self.session, evgpu.submit(chain, on_done, job));
}

static void peer_fetch(void *unused, struct job *job, void *into)
{
    (void)unused;
    session_fetch(&self.session, job ? ((struct buffers *)job->own)->device : self.session.counter,
                  into);
}

static void peer_close(void *unused)
{
    (void)unused;
    for (unsigned i = 0; self.buffers && i < self.trial.depth; i++) {
        evgpu.buf_unref(self.buffers[i].in);
        evgpu.buf_unref(self.buffers[i].out);
        evgpu.buf_unref(self.buffers[i].device);
    }
    free(self.buffers);
    if (self.input)
        evbuffer_free(self.input);
    session_close(&self.session);
}

const struct peer_ops evgpu_peer = {NULL, peer_open, peer_submit, peer_fetch, peer_close};
