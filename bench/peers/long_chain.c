/* evgpu on the long workload: each job is a chain of many launches, built anew, or one run of a
 * graph that was recorded from such a chain. */
#include "device/session.h"
#include "peers/peer.h"

/* Jobs take the slots in turn, and those of one slot run one after another. */
enum { SLOTS = 4, INPUTS = 3 };

static struct {
    struct session session;
    struct trial trial;
    struct evgpu_buf *inputs[INPUTS], *counters[SLOTS];
    struct evgpu_graph *graphs[SLOTS];
    unsigned turn;
} self;

static struct evgpu_buf *zeroed_word(void)
{
    struct evgpu_buf *buf = session_buf(&self.session, EVGPU_BUF_DEVICE, sizeof(uint32_t));

    session_store(&self.session, buf, &(uint32_t){0});
    return buf;
}

static void *chain_open(const struct bench *bench)
{
    self.trial = *bench->trial;
    session_open(&self.session, bench->trial, bench->loop);
    for (int i = 0; i < INPUTS; i++)
        self.inputs[i] = zeroed_word();
    for (int i = 0; i < SLOTS; i++)
        self.counters[i] = zeroed_word();
    return NULL;
}

/* A chain that times out spoils its counter, so with a deadline nobody reads that. */
static struct evgpu_chain *layers(unsigned slot)
{
    struct evgpu_chain *chain = evgpu_chain_new(self.session.dev);
    struct evgpu_buf *counter = self.counters[slot];
    uint32_t one = 1;
    struct evgpu_arg args[] = {self.trial.deadline_us ? EVGPU_OUT(counter) : EVGPU_INOUT(counter),
                               EVGPU_IN(self.inputs[0]),
                               EVGPU_IN(self.inputs[1]),
                               EVGPU_IN(self.inputs[2]),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(self.trial.kernel_us)};

    for (unsigned i = 0; i < self.trial.steps; i++)
        evgpu_launch(chain, self.session.kernels[KERNEL_LAYER], &self.session.grid, args,
                     COUNT_OF(args));
    return chain;
}

static void on_done(int status, void *job)
{
    session_end_job(&self.session, job, status);
}

static void submit(struct evgpu_chain *chain, struct job *job)
{
    evgpu_id id = evgpu_submit(chain, on_done, job);
    uint64_t timeout = job_timeout(&self.trial, job);

    session_check(&self.session, id);
    self.session.launches += self.trial.steps;
    if (timeout)
        session_check(&self.session, evgpu_set_timeout(self.session.gpu, id, timeout));
}

static void chain_submit(void *unused, struct job *job)
{
    (void)unused;
    submit(layers(self.turn++ % SLOTS), job);
}

static void *graph_open(const struct bench *bench)
{
    chain_open(bench);
    for (unsigned i = 0; i < SLOTS; i++)
        session_check(&self.session, evgpu_graph_new(layers(i), &self.graphs[i]));
    return NULL;
}

static void graph_submit(void *unused, struct job *job)
{
    struct evgpu_chain *chain = evgpu_chain_new(self.session.dev);

    (void)unused;
    evgpu_launch_graph(chain, self.graphs[self.turn++ % SLOTS], NULL, 0);
    submit(chain, job);
}

static void peer_fetch(void *unused, struct job *job, void *into)
{
    (void)unused, (void)job;
    for (int i = 0; i < SLOTS; i++) {
        uint32_t counted = 0;

        session_fetch(&self.session, self.counters[i], &counted);
        *(uint32_t *)into += counted;
    }
}

static void peer_close(void *unused)
{
    (void)unused;
    for (int i = 0; i < INPUTS; i++)
        evgpu_buf_unref(self.inputs[i]);
    for (int i = 0; i < SLOTS; i++)
        evgpu_buf_unref(self.counters[i]);
    session_close(&self.session);
}

const struct peer_ops long_chain_peer = {NULL, chain_open, chain_submit, peer_fetch, peer_close};
const struct peer_ops graph_peer = {NULL, graph_open, graph_submit, peer_fetch, peer_close};
