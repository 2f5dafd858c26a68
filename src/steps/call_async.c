/* evgpu_call_async(): a host step that the caller starts on the loop and finishes anywhere. While
 * it waits, it is only an entry in a list. */
#include "steps/call_async.h"

#include "sched/retire.h"
#include "steps/args.h"

#include <sched.h>

struct evgpu_completion {
    struct step step;
    evgpu_start_fn start;
    evgpu_cb on_cancel;
    void *arg;
    struct list link; /* in the handle's started, once start has been called */
    int told;         /* what on_cancel last got */
    struct interval ran;
    /* evgpu_complete() stores these two, and then posts ended. */
    int status;
    atomic_bool completed;
    struct mail ended;
};

static struct evgpu_completion *completion_of(struct step *step)
{
    return CONTAINER_OF(step, struct evgpu_completion, step);
}

/* Any thread. Once ended is posted the loop may free the step, but completing keeps the handle
 * alive. */
void evgpu_complete(struct evgpu_completion *completion, int status)
{
    struct evgpu *gpu = completion ? completion->step.dev->gpu : NULL;

    if (!gpu || forked(&gpu->loop.fork))
        return;
    atomic_fetch_add(&gpu->async_calls.completing, 1);
    completion->status = status;
    atomic_store(&completion->completed, true);
    mailbox_post(&gpu->loop.mailbox, &completion->ended);
    atomic_fetch_sub(&gpu->async_calls.completing, 1);
}

static void open_ended(struct mail *mail)
{
    struct evgpu_completion *completion = CONTAINER_OF(mail, struct evgpu_completion, ended);
    struct step *step = &completion->step;

    list_remove(&completion->link);
    chain_of(step)->extras->due = NULL; /* too late for on_cancel */
    task_conclude(&step->task, (struct be_result){completion->status, 0});
    completion->ran.end = max_u64(completion->ran.start, device_loop(step->dev)->now);
    evg_step_return(step, completion->ran);
}

static void invoke_start(int status, void *arg)
{
    struct evgpu_completion *completion = arg;

    (void)status;
    completion->start(completion, completion->step.task.command.args, completion->arg);
}

static void deliver_start(struct evgpu_completion *completion)
{
    struct step *step = &completion->step;
    struct loop *loop = device_loop(step->dev);
    struct be_result admitted = task_admit(&step->task);

    if (admitted.status) {
        task_conclude(&step->task, admitted);
        evg_step_retire(step);
        return;
    }
    completion->ran.start = loop->now;
    list_append(&step->dev->gpu->async_calls.started, &completion->link);
    run_callback(loop, invoke_start, 0, completion, "start", chain_label(chain_of(step)));
}

/* Calls on_cancel: once when the chain is halted, and once more if the handle is then freed. */
static void deliver_cancel(struct evgpu_completion *completion)
{
    struct evgpu_chain *chain = chain_of(&completion->step);
    struct loop *loop = device_loop(chain->dev);
    int status = loop->closing ? EVGPU_ECLOSED : atomic_load(&chain->status.halt);

    if (atomic_load(&completion->completed) || completion->told == status)
        return;
    completion->told = status;
    evg_chain_tell(chain, status);
    run_callback(loop, completion->on_cancel, status, completion->arg, "on_cancel",
                 chain_label(chain));
}

static void deliver(struct step *step)
{
    if (list_empty(&completion_of(step)->link))
        deliver_start(completion_of(step));
    else
        deliver_cancel(completion_of(step));
}

static bool explain(const struct step *step, struct why *why)
{
    evg_fail(why, 0, "it was completed with %d", step->task.result);
    return atomic_load(&CONTAINER_OF(step, struct evgpu_completion, step)->completed);
}

void evgpu_call_async(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                      evgpu_start_fn start, evgpu_cb on_cancel, void *arg)
{
    static const struct step_type type = {.name = "call_async",
                                          .waits_outside = true,
                                          .start = step_make_due,
                                          .recall = step_make_due,
                                          .deliver = deliver,
                                          .explain = explain};
    struct step_shape shape = {
        .place = ON_HOST, .type = &type, .size = sizeof(struct evgpu_completion)};
    struct step *step = evg_step_add_function(&(struct step_title){chain, type.name, NULL}, &shape,
                                              args, count, start != NULL);

    if (!step)
        return;

    struct evgpu_completion *completion = completion_of(step);

    completion->start = start;
    completion->on_cancel = on_cancel;
    completion->arg = arg;
    list_init(&completion->link);
    completion->told = 0;
    atomic_init(&completion->completed, false);
    completion->ended.open = open_ended;
}

void evg_async_calls_close(struct evgpu *gpu)
{
    LIST_EACH (link, &gpu->async_calls.started) {
        step_make_due(&CONTAINER_OF(link, struct evgpu_completion, link)->step);
    }
}

void evg_async_calls_join(struct evgpu *gpu)
{
    while (atomic_load(&gpu->async_calls.completing))
        sched_yield();
}
