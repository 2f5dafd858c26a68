/* Steps that a worker does: offloads, staged copies, and polling for somebody else's work. */
#include "sched/chain.h"

#include "base/clock.h"

#include <string.h>

/* ---- On the worker ---- */

struct be_result evg_perform_offload(struct host_step *host_step)
{
    struct task *task = &host_step->step.task;
    struct be_result result = evg_task_begin_call(task);

    if (!result.status)
        result.status = host_step->fn(task->command.args, host_step->arg);
    evg_task_end_call(task); /* the host_step's own mail tells the loop */
    return result;
}

struct be_result evg_perform_copy(struct host_step *host_step)
{
    return evg_stage(&host_step->step.task.command, host_step->stagers[DOWN],
                     host_step->stagers[UP]);
}

struct be_result evg_perform_fill(struct host_step *host_step)
{
    const struct be_command *op = &host_step->step.task.command;

    memset(op->args[0], op->byte, op->where[0].size);
    return BE_OK;
}

static void run(struct job *job)
{
    struct host_step *host_step = CONTAINER_OF(job, struct host_step, job);
    struct be_result result = task_admit(&host_step->step.task);
    struct interval *span = &host_step->span;

    if (!span->start)
        span->start = clock_now();
    if (!result.status)
        result = host_step->perform(host_step);
    span->end = clock_now();
    if (host_step->end_polling && result.status == BE_PENDING) {
        evg_workers_post(host_step->workers, job,
                         span->end + clock_backoff(span->end - span->start));
        return;
    }
    if (host_step->end_polling)
        host_step->end_polling(host_step);
    task_conclude(&host_step->step.task, result);
    mailbox_post(&host_step->step.dev->gpu->mailbox, &host_step->ended);
}

/* ---- On the loop ---- */

static void end(struct host_step *host_step)
{
    host_step->step.dev->gpu->host_steps--;
    evg_step_retire(&host_step->step);
}

static void open_ended(struct mail *mail)
{
    struct host_step *host_step = CONTAINER_OF(mail, struct host_step, ended);
    struct trace *trace = host_step->step.dev->gpu->trace;

    if (trace && !host_step->step.task.result)
        evg_trace_span(trace, TRACE_ANY_TRACK, evg_step_name(&host_step->step),
                       chain_label(chain_of(&host_step->step)), host_step->span.start,
                       host_step->span.end);
    device_is_lost(host_step->step.dev); /* so that the notice comes before the chain's end */
    if (host_step->step.task.result == EVGPU_ELOST && host_step->perform == evg_perform_copy)
        evg_step_taint(&host_step->step);
    end(host_step);
}

void evg_host_step_start(struct host_step *host_step)
{
    host_step->job.run = run;
    host_step->ended.open = open_ended;
    host_step->step.dev->gpu->host_steps++;
    if (evg_workers_post(host_step->workers, &host_step->job, 0) == 0)
        return;
    evg_task_fail(&host_step->step.task, (struct be_result){EVGPU_ENOMEM, 0});
    end(host_step);
}

/* One that polls may have a marker to free; it sees the halt at its next turn. */
void evg_host_step_recall(struct host_step *host_step)
{
    if (host_step->end_polling || !evg_workers_cancel(host_step->workers, &host_step->job))
        return;
    task_conclude(&host_step->step.task, task_admit(&host_step->step.task));
    end(host_step);
}
