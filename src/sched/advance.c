/* Starts a chain's steps: hands each to a stream or to its type, skips it, or parks the chain on
 * what it has to wait for. */
#include "sched/advance.h"

#include "loop/op.h"
#include "sched/barrier.h"
#include "sched/hand_over.h"
#include "sched/overload.h"
#include "sched/place.h"
#include "sched/rescue.h"
#include "sched/retire.h"

enum progress { STARTED, PARKED, TRY_AGAIN };

/* Whether the step's memory is ready. Returns BE_OK, a failure, or BE_PENDING with the list to park
 * in. */
static struct be_result check_memory(struct step *step, struct list **wait_in)
{
    if (step->place == NOWHERE || step->place == IN_PASSING)
        return BE_OK;
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        const struct version *version = version_of(step, i);
        struct slab *slab = version->block.slab;
        bool host = buf_on_host(version->buf);

        if (UNLIKELY(version->buf->dev->loss.seen) && !host)
            return (struct be_result){EVGPU_ELOST, 0};
        if (LIKELY(!slab || slab->state == SLAB_READY) || (host && !step->needs_pins))
            continue;
        *wait_in = &slab->waiting;
        return slab->state == SLAB_GROWING || version_awaits_fallback(version)
                   ? (struct be_result){BE_PENDING, 0}
                   : slab->outcome;
    }
    if (UNLIKELY(step->type->prepare) && (*wait_in = step->type->prepare(step)))
        return be_status(BE_PENDING);
    return BE_OK;
}

/* Gives the step's buffer arguments their addresses; until now each points to its buffer's
 * placeholder slab. A second call changes nothing. */
static inline void find_arguments(struct step *step)
{
    struct be_command *command = &step->task.command;

    for (uint32_t i = 0; i < step->task.access_count; i++) {
        uint16_t position = uses_of(step)[i].position;
        const struct version *version = version_of(step, i);

        if (position == NOT_PASSED || command->where[position].slab != &version->buf->memory)
            continue;
        version_locate(version, &command->where[position]);
        command->args[position] = be_address(&command->where[position]);
    }
}

static inline void begin(struct step *step, enum step_state state)
{
    struct evgpu_chain *chain = chain_of(step);

    INVARIANT(chain->cursor == step && step->state == STEP_WAITING);
    step->state = state & 3;
    chain->cursor = step->next;
    chain->last = step;
    chain->dev->stats.steps_waiting -= !chain->own;
    chain->dev->stats.steps_running += !chain->own;
}

/* All of the step's predecessors have ended. A step that is to be skipped has waited for them
 * too. */
static void start_on_host(struct step *step, struct be_result obstacle)
{
    struct evgpu_chain *chain = chain_of(step);

    begin(step, STEP_RUNNING);
    if (!obstacle.status && step->place == ON_HOST) {
        find_arguments(step);
        step->type->start(step);
        if (UNLIKELY(chain->deserted) && step->type->waits_outside)
            evg_op_cancel(device_loop(chain->dev), &chain->op, EVGPU_ECANCELED);
    } else {
        task_conclude(&step->task, obstacle.status ? obstacle : task_admit(&step->task));
        evg_step_retire(step);
    }
}

/* A kernel and its small copies go on a stream together, ahead of its line, as long as it can hold
 * them at all. Split up, they would need events and waits. */
static inline bool goes_with_last(const struct step *step, const struct evgpu_stream *stream)
{
    const struct step *last = chain_of(step)->last;

    return last && last->state == STEP_HANDED && last->stream == stream &&
           (step->role == ROLE_DOWNLOAD
                ? step->small && last->role == ROLE_COMPUTE
                : last->small && last->role == ROLE_UPLOAD && step->role == ROLE_COMPUTE) &&
           stream_can_hold(stream, 0);
}

/* A chain gets no room on a stream while one that outranks it waits in that stream's line. */
static inline bool has_turn(const struct step *step, struct evgpu_stream *stream)
{
    const struct evgpu_chain *chain = chain_of(step);

    return (stream_has_room(stream, chain_priority(chain)) &&
            line_lets_pass(stream_line(stream), chain->ticket.rank)) ||
           goes_with_last(step, stream);
}

static enum progress leave_to_host(struct step *step)
{
    step->place = ON_HOST;
    return TRY_AGAIN;
}

static inline enum progress try_stream(struct step *step, const struct predecessors *predecessors)
{
    const struct step_type *type = step->type;
    struct evgpu_chain *chain = chain_of(step);
    struct step *blocker = UNLIKELY(step->begins_on_host) ? predecessors->beyond_uploads : NULL;

    step->task.expected = (float)(int64_t)step_estimate(step);

    struct evgpu_stream *stream = blocker ? NULL : evg_place(step, predecessors, &blocker);

    if (stream && UNLIKELY(type->fits) && !type->fits(step, stream))
        return leave_to_host(step);
    if (stream && !blocker && holds_back(step, stream)) {
        evg_park_in_line(chain, stream);
        return PARKED;
    }
    if (LIKELY(stream && has_turn(step, stream))) {
        find_arguments(step);
        if (type->board && !type->board(step, stream))
            return leave_to_host(step);
        evg_hand_over(step, stream, predecessors);
        if (stream->general && engine_gives_back(&step->dev->engine))
            rescue_note(step, predecessors);
        begin(step, STEP_HANDED);
        step_wake_parked(step);
        return STARTED;
    }
    /* If a predecessor ties the step to a full stream, park on the predecessor and not in the
     * stream's line. Once that has ended the step may go elsewhere, whereas the stream may be stuck
     * behind a later kernel. */
    if (blocker && stream && stream->general)
        evg_park_for_room(chain, blocker);
    else if (blocker)
        evg_park_on(chain, blocker, true);
    else
        evg_park_in_line(chain, stream);
    return PARKED;
}

static inline enum progress try_start(struct step *step)
{
    struct evgpu_chain *chain = chain_of(step);
    struct be_result obstacle = {atomic_load_explicit(&chain->status.halt, memory_order_relaxed),
                                 0};
    bool resumes = step->task.first_use;

    if (LIKELY(!obstacle.status && !resumes)) {
        struct list *wait_in = NULL;

        obstacle = UNLIKELY(step->dev->loss.seen || chain->dev->loss.seen)
                       ? (struct be_result){EVGPU_ELOST, 0}
                       : check_memory(step, &wait_in);
        if (UNLIKELY(obstacle.status == BE_PENDING)) {
            list_append(wait_in, &chain->ticket.link);
            return PARKED;
        }
    }

    bool on_stream =
        !obstacle.status && (step->place == ON_STREAM || (step->place == IN_PASSING && step->next));
    struct predecessors predecessors;
    struct step *blocker = NULL;

    predecessors_init(&predecessors);
    if (chain->last || step->task.access_count)
        blocker = evg_find_blocker(step, on_stream ? &predecessors : NULL);
    if (blocker) {
        evg_park_on(chain, blocker, !on_stream);
        return PARKED;
    }
    if (UNLIKELY(resumes))
        return TRY_AGAIN;
    if (on_stream && (step->place == ON_STREAM || predecessors.count))
        return try_stream(step, &predecessors);
    start_on_host(step, obstacle);
    return STARTED;
}

int evg_chain_advance(struct evgpu_chain *chain, int units)
{
    INVARIANT(!chain->barred && !chain->ended && list_empty(&chain->ticket.link));
    if (!chain->started) {
        if (!chain_may_start(chain))
            return units - 1;
        chain->started = true;
        if (UNLIKELY(!chain->cursor)) {
            evg_chain_end(chain);
            return units - 1;
        }
        if (chain->extras && chain->extras->report_count)
            chain_make_due(chain); /* a report may come before the first step */
    }
    while (chain->cursor) {
        if (UNLIKELY(units <= 0)) {
            list_append(&chain->dev->gpu->schedule.woken, &chain->ticket.link);
            return units;
        }
        units -= step_units(chain->cursor);
        /* Starting the step may have cancelled the chain, which puts it in the woken list. */
        if (try_start(chain->cursor) == PARKED || !list_empty(&chain->ticket.link))
            break;
    }
    return units;
}

/* All woken chains are sorted by rank before any advances. Otherwise the first to be woken would
 * take the streams from those that outrank it. */
void evg_advance_woken(struct evgpu *gpu)
{
    enum { SORTED_IN_A_UNIT = 4 };
    struct schedule *schedule = &gpu->schedule;

    for (int i = 0; i < SORTED_IN_A_UNIT * TURN_UNITS && !list_empty(&schedule->woken); i++) {
        struct evgpu_chain *chain = chain_at(list_shift(&schedule->woken));

        chain->ready = true;
        line_join(&schedule->ready, &chain->ticket);
    }
    if (!list_empty(&schedule->woken))
        return;
    for (int units = TURN_UNITS; units > 0 && !line_empty(&schedule->ready);) {
        struct evgpu_chain *chain = chain_at(&line_first(&schedule->ready)->link);

        chain_unpark(chain);
        /* In a long line the next chain is no longer in the CPU's cache. */
        if (!list_empty(&schedule->ready.list))
            cell_prefetch(chain_at(schedule->ready.list.next));
        units = evg_chain_advance(chain, units);
    }
}
