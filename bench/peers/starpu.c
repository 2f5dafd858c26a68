/* StarPU as a peer: a task for each job, whose callback wakes a libevent loop. It keeps order
 * by data as evgpu does, so the tracked counter is a registered handle. */
#include "peers/host_work.h"
#include "peers/inbox.h"

#include <starpu.h>
#include <stdlib.h>

/* StarPU is global, and so is this. */
static struct {
    struct host_work *host;
    starpu_data_handle_t counter;
    struct starpu_codelet codelet;
    _Alignas(64) struct inbox inbox;
} self;

static void run_task(void *buffers[], void *job)
{
    (void)buffers;
    host_work_run(self.host, job);
}

static void on_task_ended(void *job)
{
    inbox_post(&self.inbox, job);
}

static void start_starpu(const struct trial *trial)
{
    struct starpu_conf conf;

    setenv("STARPU_SILENT", "1", 0);
    /* It would bind its workers to cores of its own choice, outside a pinned trial's too. */
    if (trial->cpus)
        setenv("STARPU_WORKERS_NOBIND", "1", 0);
    starpu_conf_init(&conf);
    conf.ncpus = (int)host_work_threads(trial);
    conf.ncuda = conf.nopencl = 0;
    conf.sched_policy_name = "eager";
    conf.catch_signals = 0;
    if (starpu_init(&conf))
        trial_fail("starpu_init failed");
}

static void *peer_open(const struct bench *bench)
{
    start_starpu(bench->trial);
    self.host = host_work_new(bench);
    inbox_attach(&self.inbox, bench->loop);
    self.codelet.where = STARPU_CPU;
    self.codelet.cpu_funcs[0] = run_task;
    if (bench->trial->workload == TRACKED) {
        starpu_variable_data_register(&self.counter, STARPU_MAIN_RAM,
                                      (uintptr_t)&self.host->counter, sizeof self.host->counter);
        self.codelet.nbuffers = 1;
        self.codelet.modes[0] = STARPU_RW;
    }
    return NULL;
}

static void peer_submit(void *unused, struct job *job)
{
    struct starpu_task *task = starpu_task_create();

    (void)unused;
    task->cl = &self.codelet;
    task->cl_arg = job;
    task->handles[0] = self.counter;
    task->callback_func = on_task_ended;
    task->callback_arg = job;
    if (starpu_task_submit(task))
        trial_fail("starpu_task_submit failed");
}

static void peer_fetch(void *unused, struct job *job, void *into)
{
    (void)unused;
    host_work_fetch(self.host, job, into);
}

static void peer_close(void *unused)
{
    (void)unused;
    starpu_task_wait_for_all();
    if (self.counter)
        starpu_data_unregister(self.counter);
    starpu_shutdown();
    host_work_free(self.host);
}

const struct peer_ops starpu_peer = {NULL, peer_open, peer_submit, peer_fetch, peer_close};
