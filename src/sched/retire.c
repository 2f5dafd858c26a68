/* Deals with steps that have ended: lets go of what they held, and wakes what waited for them.
 * A chain's steps are retired in order, and so are a stream's. */
#include "sched/chain.h"

#include "sched/module.h"

#define LOOK_AHEAD 8

static void lift_barrier(struct evgpu_device *dev)
{
    dev->barriers--;
    while (!list_empty(&dev->barred)) {
        struct evgpu_chain *chain = CONTAINER_OF(dev->barred.next, struct evgpu_chain, link);

        chain->barred = false;
        chain_wake(chain);
        if (chain->before_all)
            break;
    }
}

void evg_chain_end(struct evgpu_chain *chain)
{
    struct evgpu_device *dev = chain->dev;
    bool was_oldest = dev->running.next == &chain->order;

    chain->ended = true;
    list_remove(&chain->order);
    dev->stats.chains_held--;
    op_make_due(dev->gpu, &chain->op);
    if (UNLIKELY(chain->before_all))
        lift_barrier(dev);
    if (was_oldest && !list_empty(&dev->running)) {
        struct evgpu_chain *next = CONTAINER_OF(dev->running.next, struct evgpu_chain, order);

        if (UNLIKELY(next->after_all) && !next->started)
            chain_wake(next);
    }
    device_freed_room(dev);
}

static const struct evgpu_device *lost_device_of(const struct step *step)
{
    for (uint16_t i = 0; i < step->task.access_count; i++) {
        struct evgpu_buf *buf = uses_of(step)[i].version->buf;

        if (!buf_on_host(buf) && engine_lost(&buf->dev->engine))
            return buf->dev;
    }
    return engine_lost(&step->dev->engine) ? step->dev : NULL;
}

static const struct slab *refused_slab_of(const struct step *step)
{
    for (uint16_t i = 0; i < step->task.access_count; i++) {
        const struct slab *slab = uses_of(step)[i].version->block.slab;

        if (slab && slab->state == SLAB_FAILED && slab->outcome.status == step->task.result)
            return slab;
    }
    return NULL;
}

static void describe_failure(struct step *step, struct why *why)
{
    const struct task *task = &step->task;
    const struct be_device *be = step->dev->be;
    const struct evgpu_device *lost = task->result == EVGPU_ELOST ? lost_device_of(step) : NULL;
    const struct slab *slab = refused_slab_of(step);

    if (lost)
        evg_explain_loss(lost, why);
    else if (slab)
        evg_fail_backend(why, slab->be.owner,
                         slab->be.host ? "cannot pin more host memory"
                                       : "cannot get more device memory",
                         slab->outcome);
    else if (task->result == EVGPU_EDEPEND && task->code)
        evg_fail(why, 0, "its buffer %d is spoiled: a step that was to write it did not succeed",
                 task->code);
    else if (task->code || task->result == EVGPU_ENOMEM)
        evg_fail_backend(why, be, "cannot run it", (struct be_result){task->result, task->code});
    else
        evg_fail(why, 0, "its function returned %d", task->result);
}

static void note_failure(struct step *step)
{
    struct evgpu_chain *chain = chain_of(step);
    struct why cause;

    if (chain->extras)
        chain->extras->sound_steps = (uint32_t)min_u64(chain->extras->sound_steps, step->index);
    if (chain->explained || chain->op.verdict)
        return;
    describe_failure(step, &cause);
    evg_step_explain(step, cause.text);
}

static void count_work(const struct step *step)
{
    struct evgpu_device_stats *stats = &step->dev->stats;
    const struct be_command *op = &step->task.command;

    if (op->kind == BE_LAUNCH)
        stats->launches += step->kind == STEP_STREAM;
    if (op->kind != BE_COPY)
        return;

    uint64_t *totals[] = {&stats->bytes_uploaded, &stats->bytes_downloaded, &stats->bytes_copied};
    const struct host_step *host_step = step->kind == STEP_HOST ? host_step_of(step) : NULL;

    *totals[step->role] += op->where[0].size;
    if (host_step && (host_step->stagers[UP] || host_step->stagers[DOWN]))
        stats->bytes_staged += op->where[0].size;
}

void evg_step_retire(struct step *step)
{
    struct evgpu_chain *chain = chain_of(step);

    if (UNLIKELY(step->task.result))
        note_failure(step);
    else
        count_work(step);
    step->state = STEP_RETIRED;
    chain->oldest = step->next;
    chain->dev->stats.steps_running--;
    if (step->task.access_count)
        evg_uses_unlink(step);
    if (step->task.command.kind == BE_LAUNCH)
        evg_module_unref(module_of(step->task.command.launch->kernel));
    if (step->asked)
        stream_unref(step->stream);
    step_wake_parked(step);
    if (!step->next)
        evg_chain_end(chain);
    else if (chain->op.verdict || (chain->extras && chain->extras->report_count))
        op_make_due(chain->dev->gpu, &chain->op);
}

void evg_step_taint(struct step *step)
{
    for (uint16_t i = 0; i < step->task.access_count; i++)
        uses_of(step)[i].version->tainted = true;
}

static void note_span(const struct step *step, const struct interval *span)
{
    struct evgpu_chain *chain = chain_of(step);
    struct trace *trace = step->dev->gpu->trace;

    if (chain->extras)
        chain->extras->measured += span->end - span->start;
    if (trace)
        evg_trace_span(trace, step->stream->track, evg_step_name(step), chain_label(chain),
                       span->start, span->end);
}

static void leave_stream(struct step *step)
{
    struct evgpu_stream *stream = step->stream;
    struct task *task = &step->task;

    stream->retired++;
    stream->heavy -= step->heavy;
    if (!step->dev->synchronous)
        stream->timed -= task->timed;
    for (uint8_t i = 0; i < task->wait_count; i++)
        stream_unref(timeline_slot(stream->timeline, task->point)->waits[i].owner);
    if (UNLIKELY(step->dev->lost)) {
        /* Nobody knows which of the steps in flight came to an end. */
        evg_step_taint(step);
        evg_task_fail(task, (struct be_result){EVGPU_ELOST, 0});
    } else if (UNLIKELY(task->timed) && !task->result) {
        note_span(step, &timeline_slot(stream->timeline, task->point)->span);
    }
    evg_step_retire(step);
}

static bool retire_up_to(struct evgpu_stream *stream, uint64_t point);

/* That a step has ended shows that its chain's earlier steps have too, reported or not. But a
 * timed step's span is not known before its own stream is heard from, and on a lost device a step
 * may fail while those before it still run. */
/* NOLINTNEXTLINE(misc-no-recursion): never deeper than there are streams */
static bool retire_earlier_steps(const struct step *step)
{
    for (struct step *earlier; (earlier = chain_of(step)->oldest) != step;) {
        struct evgpu_stream *stream = earlier->stream;
        uint64_t point = earlier->task.point;

        if ((stream->timed || stream->dev->lost) && timeline_reached(stream->timeline) < point) {
            if (!stream->dev->lost) /* else it has been asked for */
                evg_timeline_want(stream->timeline, point);
            return false;
        }
        if (!retire_up_to(stream, point))
            return false;
    }
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool retire_up_to(struct evgpu_stream *stream, uint64_t point)
{
    uint64_t before = stream->retired;

    while (stream->retired < point) {
        struct step *step = stream->steps[(stream->retired + 1) & stream->mask];

        /* Its submitter has read it, so the writes to come would each wait for the other core. A
         * chain of one step starts just before that step. */
        if (stream->retired + LOOK_AHEAD <= point)
            cell_prefetch((char *)stream->steps[(stream->retired + LOOK_AHEAD) & stream->mask] -
                          sizeof(struct evgpu_chain));
        if (chain_of(step)->oldest != step && !retire_earlier_steps(step))
            break;
        leave_stream(step);
    }
    if (stream->retired != before) {
        stream->moved_at = stream->dev->gpu->now;
        if (!stream->dev->synchronous)
            atomic_store(&stream->timeline->retired, stream->retired);
    }
    return stream->retired >= point;
}

/* Chains that need this stream and chains that would take any have turns, so neither starves. */
static void refill(struct evgpu_stream *stream)
{
    struct list *own = &stream->waiting, *any = stream->lent ? &stream->dev->unplaced : own;

    while (!stream_full(stream) && !(list_empty(own) && list_empty(any))) {
        stream->turn_of_any = list_empty(own) || (!stream->turn_of_any && !list_empty(any));
        advance_first(stream->turn_of_any ? any : own);
    }
}

/* Returns whether a blocked stream may have been freed by another. */
static bool retire_finished(struct evgpu *gpu)
{
    bool moved = false, blocked = false;

    LIST_EACH (link, &gpu->busy_streams) {
        struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);
        uint64_t before = stream->retired, reached = timeline_reached(stream->timeline);

        /* After reading the point: a loss is published before any point that it explains. */
        device_is_lost(stream->dev);
        stream->blocked = !retire_up_to(stream, reached);
        blocked |= stream->blocked;
        moved |= stream->retired != before;
    }
    return blocked && moved;
}

void evg_collect(struct evgpu *gpu)
{
    while (retire_finished(gpu))
        continue;
    LIST_EACH (link, &gpu->busy_streams) {
        struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);

        refill(stream);
        if (!stream_load(stream)) {
            list_remove(link);
            stream_unref(stream);
        }
    }
}

bool evg_streams_have_news(const struct evgpu *gpu)
{
    LIST_EACH (link, &gpu->busy_streams) {
        const struct evgpu_stream *stream = CONTAINER_OF(link, struct evgpu_stream, busy_link);

        if (!stream->blocked && timeline_reached(stream->timeline) > stream->retired)
            return true;
    }
    return false;
}
