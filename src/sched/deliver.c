/* A chain's callbacks, in their promised order: reports and calls as their steps come, then done,
 * then the releases that follow it. And what a cancel does to that. */
#include "sched/deliver.h"

#include "loop/op.h"
#include "sched/order.h"
#include "sched/overload.h"
#include "sched/park.h"

static uint32_t steps_retired(const struct evgpu_chain *chain)
{
    return chain->oldest ? chain->oldest->index : chain->step_count;
}

static bool steps_have_ended(const struct evgpu_chain *chain, const struct report *report)
{
    return chain->started && report->steps <= steps_retired(chain);
}

/* Once its last callback has begun, a chain is not pending. */
static ALWAYS_INLINE void uncount_if_over(struct loop *loop, struct evgpu_chain *chain)
{
    if (!chain->pending || !chain->done_called || !chain->ended ||
        (chain->extras && chain->extras->releases.first))
        return;
    chain->pending = false;
    pending_remove(loop);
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

static void deliver_report(struct loop *loop, struct evgpu_chain *chain, struct reports *reports)
{
    const struct report *report = reports->first;
    int status = chain->op.verdict;

    if (steps_have_ended(chain, report))
        status = report->steps <= chain->extras->sound_steps ? 0 : atomic_load(&chain->status.halt);
    reports->first = report->next;
    uncount_if_over(loop, chain);
    if (status)
        evg_chain_tell(chain, status);
    run_callback(loop, report->cb, status, report->arg,
                 reports == &chain->extras->notices ? "notify" : "on_release", chain_label(chain));
}

/* Delivers one report, or one due step. Returns false if there was neither. */
static bool deliver_extras(struct loop *loop, struct evgpu_chain *chain)
{
    struct reports *reports = next_reports(chain);
    struct step *step = chain->extras->due;

    if (reports) {
        deliver_report(loop, chain, reports);
    } else if (step) {
        chain->extras->due = NULL;
        step->type->deliver(step);
    } else {
        return false;
    }
    chain_make_due(chain);
    return true;
}

/* Whether done may be called before the steps have ended. It may after a cancel, a timeout or a
 * loss, but not while a function of the caller's is running. */
static bool may_finish_early(struct loop *loop, struct evgpu_chain *chain)
{
    struct extras *extras = chain->extras;

    if (!chain->op.verdict || !extras)
        return chain->op.verdict;
    if (!atomic_load(&chain->status.calling))
        return true;
    list_remove(&extras->lingering);
    list_append(&handle_of(loop)->schedule.lingering, &extras->lingering);
    return false;
}

void evg_recall_lingering(struct evgpu *gpu)
{
    for (struct list *link; (link = list_shift(&gpu->schedule.lingering));)
        chain_make_due(CONTAINER_OF(link, struct extras, lingering)->chain);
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

static void deliver_done(struct loop *loop, struct evgpu_chain *chain)
{
    struct extras *extras = chain->extras;
    int status = chain->op.verdict
                     ? chain->op.verdict
                     : atomic_load_explicit(&chain->status.halt, memory_order_relaxed);

    op_end_id(loop, &chain->op);
    chain->done_called = true;
    uncount_if_over(loop, chain);
    count_outcome(&chain->dev->stats, status);
    if (UNLIKELY(status))
        evg_chain_tell(chain, status);
    else if (extras && extras->measure)
        *extras->measure = extras->measured;
    if (extras && extras->label && UNLIKELY(loop->profiled))
        evg_nvtx_end(extras->range);
    run_callback(loop, chain->op.done, status, chain->op.arg, "done", chain_label(chain));
    if (extras)
        list_remove(&extras->lingering);
}

/* After done: releases the held uses and the scratch. Returns false if that is not finished yet. */
static bool wind_up(struct evgpu_chain *chain)
{
    if (chain->extras->stays_open)
        return false;
    if (evg_uses_release_held(chain) && evg_chain_drop_scratch(chain, TURN_UNITS))
        return true;
    chain_make_due(chain);
    return false;
}

void evg_chain_close(struct evgpu_chain *chain)
{
    chain->extras->stays_open = false;
    chain_make_due(chain);
}

static void deliver(struct loop *loop, struct op *op)
{
    struct evgpu_chain *chain = CONTAINER_OF(op, struct evgpu_chain, op);

    if (UNLIKELY(chain->dev->loss.seen) && !chain->ended && !atomic_load(&chain->status.halt))
        evg_chain_lose(chain); /* the sweep has not reached it yet */
    if (chain->extras && ((chain->done_called && !wind_up(chain)) || deliver_extras(loop, chain)))
        return;
    if (!chain->done_called && (chain->ended || may_finish_early(loop, chain))) {
        deliver_done(loop, chain);
        if (chain->extras && !wind_up(chain))
            return;
        if (chain->extras && chain->extras->releases.first)
            chain_make_due(chain);
    }
    if (!chain->ended || op->next_due)
        return;
    uncount_if_over(loop, chain);
    if (!chain->overflow || evg_chain_free_overflow(chain, TURN_UNITS))
        chain_destroy(chain);
    else
        chain_make_due(chain);
}

/* Steps that have not started keep their place in the order, and are skipped when their turn comes.
 * The runner of a step that has started either sees the halt and skips it, or is running it
 * already. */
static void halt(struct evgpu_chain *chain, int status)
{
    struct step *oldest = chain->oldest;

    chain_halt(&chain->status, status);
    if (oldest && oldest->state == STEP_RUNNING && oldest->type->recall)
        oldest->type->recall(oldest);
    if (chain->cursor && !chain->barred)
        evg_chain_wake(chain); /* it needs no stream and no memory now */
}

static void cancel(struct loop *loop, struct op *op)
{
    struct evgpu_chain *chain = CONTAINER_OF(op, struct evgpu_chain, op);

    (void)loop;
    if (op->verdict == EVGPU_ETIMEDOUT && chain->oldest)
        evg_note_overload(chain->dev);
    chain_make_due(chain);
    halt(chain, op->verdict);
}

/* done may come before an earlier step's on_release only after a cancel or a timeout. So a chain
 * that still owes such a callback is only halted: it ends in the usual order, and can be cancelled
 * meanwhile. */
void evg_chain_lose(struct evgpu_chain *chain)
{
    const struct report *release = chain->extras ? chain->extras->releases.first : NULL;

    if (release && release->steps < chain->step_count)
        halt(chain, EVGPU_ELOST);
    else
        evg_op_cancel(device_loop(chain->dev), &chain->op, EVGPU_ELOST);
}

static bool has_ended(const struct op *op)
{
    return CONTAINER_OF(op, struct evgpu_chain, op)->ended;
}

static void reconsider(struct op *op)
{
    evg_chain_reconsider(CONTAINER_OF(op, struct evgpu_chain, op));
}

void evg_chain_desert(struct evgpu_chain *chain)
{
    const struct step *oldest = chain->oldest;

    chain->deserted = true;
    if (oldest && oldest->state == STEP_RUNNING && oldest->type->waits_outside)
        evg_op_cancel(device_loop(chain->dev), &chain->op, EVGPU_ECANCELED);
}

const struct op_type evg_chain_type = {
    .deliver = deliver, .cancel = cancel, .has_ended = has_ended, .deadline_moved = reconsider};
