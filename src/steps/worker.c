/* Takes a host step to a worker, in order of its chain's rank, and back. */
#include "steps/worker.h"

#include "object/loss.h"
#include "sched/retire.h"

static struct worker_step *worker_step_of(struct step *step)
{
    return CONTAINER_OF(step, struct worker_step, step);
}

/* On the worker. */
static void run(struct job *job)
{
    struct worker_step *own = CONTAINER_OF(job, struct worker_step, job);
    struct step *step = &own->step;
    struct loop *loop = device_loop(step->dev);
    struct be_result result = task_admit(&step->task);

    if (!own->ran.start)
        own->ran.start = clock_now();
    if (!result.status)
        result = own->perform(own);
    own->ran.end = clock_now();
    if (own->in_pieces && result.status == BE_PENDING) {
        evg_workers_post_ranked(own->workers, job, atomic_load(&own->rank));
        return;
    }
    task_conclude(&step->task, result);
    mailbox_post(&loop->mailbox, &own->ended);
}

void evg_step_return(struct step *step, struct interval ran)
{
    struct trace *trace = device_loop(step->dev)->trace;

    if (trace && !step->task.result)
        evg_trace_span(trace, TRACE_ANY_TRACK, evg_step_name(step), chain_label(chain_of(step)),
                       ran.start, ran.end);
    device_is_lost(step->dev); /* so that the notice comes before the chain's end */
    evg_step_retire(step);
}

static void end(struct worker_step *own)
{
    own->step.dev->gpu->schedule.worker_steps--;
    evg_step_return(&own->step, own->ran);
}

static void open_ended(struct mail *mail)
{
    end(CONTAINER_OF(mail, struct worker_step, ended));
}

static uint64_t renew_rank(struct worker_step *own)
{
    uint64_t rank = chain_of(&own->step)->ticket.rank;

    if (own->in_pieces)
        rank = rank_on_copiers(rank);
    atomic_store_explicit(&own->rank, rank, memory_order_relaxed);
    return rank;
}

void evg_worker_step_start(struct step *step)
{
    struct worker_step *own = worker_step_of(step);

    own->ran = (struct interval){0};
    own->job = (struct job){.run = run};
    own->ended.open = open_ended;
    step->dev->gpu->schedule.worker_steps++;
    if (evg_workers_post_ranked(own->workers, &own->job, renew_rank(own)) == 0)
        return;
    evg_task_fail(&step->task, (struct be_result){EVGPU_ENOMEM, 0});
    end(own);
}

void evg_worker_step_recall(struct step *step)
{
    struct worker_step *own = worker_step_of(step);

    if (!evg_workers_cancel(own->workers, &own->job))
        return;
    task_conclude(&step->task, task_admit(&step->task));
    end(own);
}

void evg_worker_step_promote(struct step *step)
{
    struct worker_step *own = worker_step_of(step);

    evg_workers_rerank(own->workers, &own->job, renew_rank(own));
}
