/* A chain's callbacks, in their promised order: reports and calls as their steps come, then done,
 * then the releases that follow it. And what a cancel does to that. */
#include "sched/chain.h"

static uint32_t steps_retired(const struct evgpu_chain *chain)
{
    return chain->oldest ? chain->oldest->index : chain->step_count;
}

static bool steps_have_ended(const struct evgpu_chain *chain, const struct report *report)
{
    return chain->started && report->steps <= steps_retired(chain);
}

/* Once its last callback has begun, a chain is not pending. */
static void uncount_if_over(struct evgpu *gpu, struct evgpu_chain *chain)
{
    if (!chain->counted || !chain->done_called || !chain->ended ||
        (chain->extras && chain->extras->releases.first))
        return;
    chain->counted = false;
    pending_remove(gpu);
}

static struct reports *next_reports(struct evgpu_chain *chain)
{
    struct extras *extras = chain->extras;
    const struct report *notice = extras->notices.first, *release = extras->releases.first;

    if (notice && !steps_have_ended(chain, notice) && !chain->op.verdict)
        notice = NULL;
    if (release && (!steps_have_ended(chain, release) ||
                    (release->steps == chain->step_count && !chain->done_called)))
        release = NULL;
    if (notice && (!release || notice->number < release->number))
        return &extras->notices;
    return release ? &extras->releases : NULL;
}

static void deliver_report(struct evgpu *gpu, struct evgpu_chain *chain, struct reports *reports)
{
    const struct report *report = reports->first;
    int status = chain->op.verdict;

    if (steps_have_ended(chain, report))
        status = report->steps <= chain->extras->sound_steps ? 0 : atomic_load(&chain->fate.halt);
    reports->first = report->next;
    uncount_if_over(gpu, chain);
    if (status)
        evg_chain_tell(chain, status);
    run_callback(gpu, report->cb, status, report->arg,
                 reports == &chain->extras->notices ? "notify" : "on_release", chain_label(chain));
}

static void invoke(int status, void *arg)
{
    struct host_step *call = arg;

    status = call->fn(call->step.task.command.args, call->arg);
    task_conclude(&call->step.task, (struct be_result){status, 0});
}

static void deliver_call(struct evgpu *gpu, struct evgpu_chain *chain)
{
    struct host_step *call = chain->extras->call;
    struct be_result admitted = task_admit(&call->step.task);

    chain->extras->call = NULL;
    if (admitted.status)
        task_conclude(&call->step.task, admitted);
    else
        run_callback(gpu, invoke, 0, call, "call", chain_label(chain));
    evg_step_retire(&call->step);
}

/* True if it has run something, or tried to. */
static bool deliver_extras(struct evgpu *gpu, struct evgpu_chain *chain)
{
    struct reports *reports = next_reports(chain);

    if (reports)
        deliver_report(gpu, chain, reports);
    else if (chain->extras->call)
        deliver_call(gpu, chain);
    else
        return false;
    op_make_due(gpu, &chain->op);
    return true;
}

/* Before its steps have ended. */
static bool may_finish_early(struct evgpu *gpu, struct evgpu_chain *chain)
{
    struct extras *extras = chain->extras;

    if (!chain->op.verdict || !extras)
        return chain->op.verdict;
    if (!atomic_load(&chain->fate.calling))
        return true;
    list_remove(&extras->lingering);
    list_append(&gpu->lingering, &extras->lingering);
    return false;
}

void evg_recall_lingering(struct evgpu *gpu)
{
    for (struct list *link; (link = list_shift(&gpu->lingering));)
        op_make_due(gpu, &CONTAINER_OF(link, struct extras, lingering)->chain->op);
}

static void count_outcome(struct evgpu_device_stats *stats, int status)
{
    if (LIKELY(!status))
        stats->chains_succeeded++;
    else if (status == EVGPU_ECANCELED)
        stats->chains_cancelled++;
    else if (status == EVGPU_ETIMEDOUT)
        stats->chains_timed_out++;
    else if (status == EVGPU_ELOST)
        stats->chains_lost++;
    else
        stats->chains_failed++;
}

static void deliver_done(struct evgpu *gpu, struct evgpu_chain *chain)
{
    struct extras *extras = chain->extras;
    int status = chain->op.verdict ? chain->op.verdict
                                   : atomic_load_explicit(&chain->fate.halt, memory_order_relaxed);

    evg_op_end_id(gpu, &chain->op);
    chain->done_called = true;
    uncount_if_over(gpu, chain);
    count_outcome(&chain->dev->stats, status);
    if (UNLIKELY(status))
        evg_chain_tell(chain, status);
    else if (extras && extras->measure)
        *extras->measure = extras->measured;
    run_callback(gpu, chain->op.done, status, chain->op.arg, "done", chain_label(chain));
    if (!extras)
        return;
    list_remove(&extras->lingering);
    evg_uses_release_held(chain);
    evg_chain_drop_scratch(chain);
    if (extras->releases.first)
        op_make_due(gpu, &chain->op);
}

static void deliver(struct evgpu *gpu, struct op *op)
{
    struct evgpu_chain *chain = CONTAINER_OF(op, struct evgpu_chain, op);

    if (chain->extras && deliver_extras(gpu, chain))
        return;
    if (!chain->done_called && (chain->ended || may_finish_early(gpu, chain)))
        deliver_done(gpu, chain);
    if (chain->ended && !op->next_due) {
        uncount_if_over(gpu, chain);
        evg_chain_destroy(chain);
    }
}

/* Steps that have not started stay where they are in the order, and are skipped when their turn
 * comes. Whoever has one that has started sees the halt, or has got past it. */
static void halt(struct evgpu_chain *chain, int status)
{
    struct step *oldest = chain->oldest;

    fate_halt(&chain->fate, status);
    if (oldest && oldest->state == STEP_RUNNING && oldest->kind == STEP_HOST)
        evg_host_step_recall(host_step_of(oldest));
    if (chain->cursor && !chain->barred)
        chain_wake(chain); /* it needs no stream and no memory now */
}

static void cancel(struct evgpu *gpu, struct op *op)
{
    op_make_due(gpu, op);
    halt(CONTAINER_OF(op, struct evgpu_chain, op), op->verdict);
}

/* Only a cancel or a timeout lets done overtake a release. So a chain that still owes one runs
 * out by itself, and can be cancelled meanwhile. */
void evg_chain_lose(struct evgpu_chain *chain)
{
    const struct report *release = chain->extras ? chain->extras->releases.first : NULL;

    if (release && release->steps < chain->step_count)
        halt(chain, EVGPU_ELOST);
    else
        evg_op_cancel(chain->dev->gpu, &chain->op, EVGPU_ELOST);
}

static bool has_ended(const struct op *op)
{
    return CONTAINER_OF(op, struct evgpu_chain, op)->ended;
}

const struct op_type evg_chain_type = {deliver, cancel, has_ended};
