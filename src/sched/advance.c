/* Starts a chain's steps: hands each to a stream, a worker or the queue of callbacks, skips it,
 * or parks the chain on what it has to wait for. */
#include "sched/chain.h"

/* Only the end of a reported step is sure to be heard of. A synchronous device reports all. */
static void request_completion(struct step *step)
{
    if (step->dev->synchronous || atomic_load_explicit(&step->task.report, memory_order_relaxed))
        return;
    atomic_store_explicit(&step->task.report, true, memory_order_relaxed);
    if (step->state == STEP_HANDED && step->task.point <= step->stream->flushed)
        evg_timeline_want(step->stream->timeline, step->task.point);
}

/* until_end: that it is handed to a stream will not be enough. */
static void park_on(struct evgpu_chain *chain, struct step *blocker, bool until_end)
{
    list_append(&blocker->parked, &chain->link);
    if (until_end || blocker->state == STEP_HANDED)
        request_completion(blocker);
}

/* BE_PENDING, with the slab to wait for, or a failure, or BE_OK. */
static struct be_result check_memory(const struct step *step, struct slab **growing)
{
    bool needs_pins = step->kind == STEP_STREAM && !step->dev->synchronous;

    if (UNLIKELY(step->dev->lost))
        return (struct be_result){EVGPU_ELOST, 0};
    if (step->kind == STEP_EMPTY || step->kind == STEP_DISCARD)
        return BE_OK;
    for (uint16_t i = 0; i < step->task.access_count; i++) {
        const struct version *version = uses_of(step)[i].version;
        struct slab *slab = version->block.slab;
        bool host = buf_on_host(version->buf);

        if (UNLIKELY(version->buf->dev->lost) && !host)
            return (struct be_result){EVGPU_ELOST, 0};
        if (LIKELY(!slab || slab->state == SLAB_READY) || (host && !needs_pins))
            continue;
        *growing = slab;
        return slab->state == SLAB_GROWING ? (struct be_result){BE_PENDING, 0} : slab->outcome;
    }
    return BE_OK;
}

static void find_arguments(struct step *step)
{
    struct be_command *op = &step->task.command;

    for (uint16_t i = 0; i < step->task.access_count; i++) {
        const struct use *use = &uses_of(step)[i];
        const struct block *block = &use->version->block;

        if (use->slot == NO_SLOT)
            continue;

        struct be_arg *where = &op->where[use->slot];

        if (block->slab) {
            where->slab = &block->slab->be;
            where->offset += block->offset;
        }
        op->args[use->slot] = where->slab->address ? where->slab->address + where->offset : NULL;
    }
}

static void begin(struct step *step, enum step_state state)
{
    struct evgpu_chain *chain = chain_of(step);

    step->state = (uint8_t)state;
    chain->cursor = step->next;
    chain->last = step;
    chain->dev->stats.steps_waiting--;
    chain->dev->stats.steps_running++;
}

static void add_waits(struct step *step, struct evgpu_stream *stream,
                      const struct predecessors *predecessors)
{
    struct wait *waits = timeline_slot(stream->timeline, step->task.point)->waits;

    for (uint32_t i = 0; i < predecessors->count; i++) {
        struct evgpu_stream *other = predecessors->steps[i]->stream;
        uint64_t point = predecessors->steps[i]->task.point;

        if (other == stream || stream->waited[other->index] >= point ||
            atomic_load(&other->timeline->finished) >= point) {
            step->dev->stats.waits_skipped++;
            continue;
        }
        stream->waited[other->index] = point;
        if (other->head && other->head != stream->head)
            stream->tied_until = step->task.point;
        stream_ref(other);
        waits[step->task.wait_count++] = (struct wait){other->timeline, point, other};
        step->dev->stats.waits_issued++;
    }
}

static void occupy(struct evgpu_stream *stream)
{
    struct evgpu *gpu = stream->dev->gpu;

    if (list_empty(&stream->busy_link)) {
        list_append(&gpu->busy_streams, &stream->busy_link);
        stream_ref(stream);
    }
    if (!stream_load(stream))
        stream->moved_at = handle_now(gpu);
    if (stream->flushed == stream->handed) {
        stream->next_unflushed = gpu->unflushed;
        gpu->unflushed = stream;
    }
}

static void hand_over(struct step *step, struct evgpu_stream *stream,
                      const struct predecessors *predecessors)
{
    struct evgpu_device *dev = step->dev;
    struct task *task = &step->task;
    const struct extras *extras = chain_of(step)->extras;

    occupy(stream);
    find_arguments(step);
    step->stream = stream;
    step->heavy = !step_is_quick(step);
    task->timeline = stream->timeline;
    task->point = ++stream->handed;
    task->timed = (dev->gpu->trace || (extras && extras->measure)) && step->kind == STEP_STREAM;
    stream->steps[task->point & stream->mask] = step;
    stream->heavy += step->heavy;
    if (predecessors->count)
        add_waits(step, stream, predecessors);
    if (!dev->synchronous) {
        stream->timed += task->timed;
        /* A filling stream must be heard from, whatever its steps' chains are waiting for. */
        if (task->timed ||
            (stream_load(stream) > dev->depth / 2 && task->point % max_u64(1, dev->depth / 4) == 0))
            atomic_store_explicit(&task->report, true, memory_order_relaxed);
    }
    begin(step, STEP_HANDED);
    submitter_stage(stream->timeline->submitter, task);
    step_wake_parked(step);
}

/* All its predecessors have ended. A skipped step has waited for them like any other. */
static void start_on_host(struct step *step, struct be_result obstacle)
{
    struct evgpu_chain *chain = chain_of(step);

    begin(step, STEP_RUNNING);
    if (!obstacle.status && step->kind == STEP_HOST) {
        find_arguments(step);
        evg_host_step_start(host_step_of(step));
    } else if (!obstacle.status && step->kind == STEP_CALL) {
        find_arguments(step);
        chain->extras->call = host_step_of(step);
        op_make_due(chain->dev->gpu, &chain->op);
    } else {
        task_conclude(&step->task, obstacle.status ? obstacle : task_admit(&step->task));
        evg_step_retire(step);
    }
}

static bool try_stream(struct step *step, const struct predecessors *predecessors)
{
    struct evgpu_chain *chain = chain_of(step);
    struct step *blocker;
    struct evgpu_stream *stream = evg_place(step, predecessors, &blocker);

    if (LIKELY(stream && !stream_full(stream))) {
        hand_over(step, stream, predecessors);
        return true;
    }
    if (stream)
        list_append(&stream->waiting, &chain->link);
    else if (blocker)
        park_on(chain, blocker, true);
    else
        list_append(&step->dev->unplaced, &chain->link);
    return false;
}

/* False if the chain has been parked. */
static bool try_start(struct step *step)
{
    struct evgpu_chain *chain = chain_of(step);
    struct slab *growing = NULL;
    struct be_result obstacle = {atomic_load_explicit(&chain->fate.halt, memory_order_relaxed), 0};

    if (LIKELY(!obstacle.status)) {
        obstacle = check_memory(step, &growing);
        if (UNLIKELY(obstacle.status == BE_PENDING)) {
            list_append(&growing->waiting, &chain->link);
            return false;
        }
    }

    bool on_stream = !obstacle.status &&
                     (step->kind == STEP_STREAM || (step->kind == STEP_DISCARD && step->next));
    struct predecessors predecessors;

    predecessors.count = 0;

    struct step *blocker = evg_find_blocker(step, on_stream ? &predecessors : NULL);

    if (blocker) {
        park_on(chain, blocker, !on_stream);
        return false;
    }
    if (on_stream && (step->kind == STEP_STREAM || predecessors.count))
        return try_stream(step, &predecessors);
    start_on_host(step, obstacle);
    return true;
}

void evg_chain_advance(struct evgpu_chain *chain)
{
    if (!chain->started) {
        if (UNLIKELY(chain->after_all) && chain->dev->running.next != &chain->order)
            return; /* the end of the chain before it wakes it */
        chain->started = true;
        if (!chain->cursor)
            evg_chain_end(chain);
        else if (chain->extras && chain->extras->report_count)
            op_make_due(chain->dev->gpu, &chain->op); /* some may come before the first step */
    }
    while (chain->cursor && try_start(chain->cursor))
        continue;

    /* The end of a parked chain is far off, and until then a compute stream would seem to be
     * stuck on its last step. */
    struct step *last = chain->last;

    if (UNLIKELY(chain->cursor) && last && last->state == STEP_HANDED && last->stream->lent)
        request_completion(last);
}

void evg_flush(struct evgpu *gpu, bool more_to_come)
{
    for (struct evgpu_stream *stream = gpu->unflushed; stream; stream = stream->next_unflushed) {
        stream->flushed = stream->handed;
        gpu->owes_wakes |=
            !submitter_flush(stream->timeline->submitter, !more_to_come || stream->heavy);
    }
    gpu->unflushed = NULL;
    if (!gpu->owes_wakes)
        return;
    if (more_to_come) {
        handle_wake(gpu);
        return;
    }
    gpu->owes_wakes = false;
    LIST_EACH (link, &gpu->busy_streams) {
        submitter_flush(CONTAINER_OF(link, struct evgpu_stream, busy_link)->timeline->submitter,
                        true);
    }
}
