/* evgpu_call(): a function of the caller's, on the loop. */
#include "sched/failure.h"
#include "sched/retire.h"
#include "steps/args.h"

struct call {
    struct step step;
    evgpu_host_fn fn;
    void *arg;
};

static void invoke(int status, void *arg)
{
    struct call *call = arg;
    struct task *task = &call->step.task;
    char *reason = NULL, **outer = evg_listen_for_reason(&reason);

    status = call->fn(task->command.args, call->arg);
    evg_listen_for_reason(outer);
    task_conclude(task, (struct be_result){status, 0});
    evg_note_reason(&call->step, reason);
}

static void deliver(struct step *step)
{
    struct be_result admitted = task_admit(&step->task);

    if (admitted.status)
        task_conclude(&step->task, admitted);
    else
        run_callback(device_loop(step->dev), invoke, 0, step, "call", chain_label(chain_of(step)));
    evg_step_retire(step);
}

void evgpu_call(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                evgpu_host_fn fn, void *arg)
{
    static const struct step_type type = {
        .name = "call", .start = step_make_due, .deliver = deliver};
    struct step_shape shape = {.place = ON_HOST, .type = &type, .size = sizeof(struct call)};
    struct step *step = evg_step_add_function(&(struct step_title){chain, type.name, NULL}, &shape,
                                              args, count, fn != NULL);

    if (!step)
        return;
    CONTAINER_OF(step, struct call, step)->fn = fn;
    CONTAINER_OF(step, struct call, step)->arg = arg;
}
