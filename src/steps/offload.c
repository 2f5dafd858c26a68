/* evgpu_offload(): a function of the caller's, on a worker, in order of its chain's rank. */
#include "sched/failure.h"
#include "sched/overload.h"
#include "sched/retire.h"
#include "steps/args.h"

struct offload {
    struct step step;
    evgpu_host_fn fn;
    void *arg;
    struct interval ran; /* the worker writes these two before it posts ended */
    char *reason;
    struct job job;
    struct mail ended;
};

static struct offload *offload_of(struct step *step)
{
    return CONTAINER_OF(step, struct offload, step);
}

/* On the worker. */
static void perform(struct job *job)
{
    struct offload *offload = CONTAINER_OF(job, struct offload, job);
    struct task *task = &offload->step.task;
    struct be_result result = evg_task_begin_call(task);

    offload->ran.start = clock_now();
    evg_listen_for_reason(&offload->reason);
    if (!result.status)
        result.status = offload->fn(task->command.args, offload->arg);
    evg_listen_for_reason(NULL);
    offload->ran.end = clock_now();
    evg_task_end_call(task); /* the step's own mail tells the loop */
    task_conclude(task, result);
    mailbox_post(&device_loop(offload->step.dev)->mailbox, &offload->ended);
}

static void open_ended(struct mail *mail)
{
    struct offload *offload = CONTAINER_OF(mail, struct offload, ended);

    offload->step.dev->gpu->schedule.worker_steps--;
    evg_note_reason(&offload->step, offload->reason);
    evg_step_return(&offload->step, offload->ran);
}

static void start(struct step *step)
{
    struct offload *offload = offload_of(step);
    struct evgpu *gpu = step->dev->gpu;

    offload->job = (struct job){.run = perform, .latest = evg_latest_start(step)};
    offload->ended.open = open_ended;
    offload->reason = NULL;
    gpu->schedule.worker_steps++;
    if (evg_workers_post_ranked(&gpu->offloads, &offload->job, chain_rank(chain_of(step))) == 0)
        return;
    evg_task_fail(&step->task, be_status(EVGPU_ENOMEM));
    open_ended(&offload->ended);
}

static void recall(struct step *step)
{
    if (!evg_workers_cancel(&step->dev->gpu->offloads, &offload_of(step)->job))
        return;
    task_conclude(&step->task, task_admit(&step->task));
    open_ended(&offload_of(step)->ended);
}

static void promote(struct step *step)
{
    evg_workers_rerank(&step->dev->gpu->offloads, &offload_of(step)->job,
                       chain_rank(chain_of(step)), evg_latest_start(step));
}

void evgpu_offload(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                   evgpu_host_fn fn, void *arg)
{
    static const struct step_type type = {
        .name = "offload", .start = start, .recall = recall, .promote = promote};
    struct step_shape shape = {.place = ON_HOST, .type = &type, .size = sizeof(struct offload)};
    struct step *step = evg_step_add_function(&(struct step_title){chain, type.name, NULL}, &shape,
                                              args, count, fn != NULL);

    if (!step)
        return;
    offload_of(step)->fn = fn;
    offload_of(step)->arg = arg;
    step_set_work(step, (uintptr_t)fn, 1);
}
