/* evgpu_offload(): a function of the caller's, on a worker. */
#include "steps/args.h"
#include "steps/worker.h"

struct offload {
    struct worker_step worker;
    evgpu_host_fn fn;
    void *arg;
};

/* On the worker. */
static struct be_result perform(struct worker_step *worker)
{
    struct offload *offload = CONTAINER_OF(worker, struct offload, worker);
    struct task *task = &worker->step.task;
    struct be_result result = evg_task_begin_call(task);

    if (!result.status)
        result.status = offload->fn(task->command.args, offload->arg);
    evg_task_end_call(task); /* the step's own mail tells the loop */
    return result;
}

void evgpu_offload(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                   evgpu_host_fn fn, void *arg)
{
    static const struct step_type type = WORKER_STEP_TYPE("offload");
    struct step_shape shape = {.place = ON_HOST, .type = &type, .size = sizeof(struct offload)};
    struct step *step = evg_step_add_function(&(struct step_title){chain, type.name, NULL}, &shape,
                                              args, count, fn != NULL);

    if (!step)
        return;

    struct offload *offload = CONTAINER_OF(
        worker_step_init(step, &chain->dev->gpu->offloads, perform), struct offload, worker);

    offload->fn = fn;
    offload->arg = arg;
}
