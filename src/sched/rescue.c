/* Steps are placed by estimates, and a kernel that has always been quick may suddenly run long. So
 * a timer runs while a general stream has a step that does not depend on the one ahead of it. If
 * the timer finds that stream stalled and another one idle, the steps that have not begun are
 * placed anew. */
#include "sched/rescue.h"

#include "loop/timeout.h"
#include "sched/hand_over.h"
#include "sched/park.h"

#include <string.h>

#define STALL_TIME MILLISECOND
#define MAX_TAKEN_BACK (8 * (uint64_t)TURN_UNITS) /* steps, from one stream at one time */

/* Moves the chain's cursor back to step. Any later steps of the chain that had started are on the
 * same stream, and are being taken back too. */
static void rewind_chain(struct step *step, struct list *rewound)
{
    struct evgpu_chain *chain = chain_of(step);

    chain_unpark(chain);
    chain->last = NULL;
    for (struct step *earlier = chain->oldest; earlier != step; earlier = earlier->next)
        chain->last = earlier;
    chain->cursor = step;
    list_append(rewound, &chain->ticket.link);
}

/* The waits of the steps that stay must not be forgotten: rescue() would then take back a step that
 * one of them is waiting for. */
static void recount_waits(struct evgpu_stream *stream)
{
    memset(stream->waited, 0, sizeof stream->waited);
    for (uint64_t point = stream->retired + 1; point <= stream->handed; point++) {
        const struct wait *waits = point_data(stream->timeline, point)->waits;

        for (uint32_t i = 0; i < step_at(stream, point)->task.wait_count; i++)
            stream->waited[((struct evgpu_stream *)waits[i].owner)->index] = waits[i].point;
    }
}

static void take_back(struct evgpu_stream *stream, uint64_t kept)
{
    struct list rewound;

    list_init(&rewound);
    for (uint64_t point = kept + 1; point <= stream->handed; point++) {
        struct step *step = step_at(stream, point);
        struct evgpu_chain *chain = chain_of(step);

        if (!chain->cursor || chain->cursor->index > step->index)
            rewind_chain(step, &rewound);
        step_leave_stream(step);
        step->state = STEP_WAITING;
        step->stream = NULL;
        step->task.first_use = 0;
        step->task.wait_count = 0;
        chain->dev->stats.steps_running -= !chain->own;
        chain->dev->stats.steps_waiting += !chain->own;
        step_wake_parked(step);
    }
    stream->handed = stream->flushed = kept;
    stream->tied_until = min_u64(stream->tied_until, kept);
    stream->slow = min_u64(stream->slow, kept);
    stream->independent = min_u64(stream->independent, kept);
    recount_waits(stream);
    list_splice(&stream->dev->gpu->schedule.woken, &rewound);
}

/* The step that is running stays, and so does any that another stream is waiting for. */
static void rescue(struct evgpu_stream *stream)
{
    struct evgpu_stream *const *all = stream->dev->streams.all;
    uint64_t keep = stream->handed - min_u64(stream_load(stream) - 1, MAX_TAKEN_BACK);

    for (size_t i = 0; i < MAX_TIMELINES; i++)
        if (all[i] && stream_load(all[i]))
            keep = max_u64(keep, all[i]->waited[stream->index]);
    if (keep < stream->independent && timeline_withdraw(stream->timeline, keep) == keep)
        take_back(stream, keep);
}

static void look(struct loop *loop, struct op *op)
{
    struct evgpu_device *dev = CONTAINER_OF(op, struct evgpu_device, streams.rescue);
    struct device_streams *streams = &dev->streams;
    uint64_t pause = NEVER;
    bool one_is_idle = false;

    evg_flush(dev->gpu);
    for (uint32_t i = 0; i < streams->general_count; i++)
        one_is_idle |= !stream_load(streams->general[i]);
    for (uint32_t i = 0; i < streams->general_count; i++) {
        struct evgpu_stream *stream = streams->general[i];
        uint64_t stall = loop->now - min_u64(stream->moved_at, loop->now);

        if (stream->independent <= stream->retired + 1)
            continue;
        pause = min_u64(pause, clock_backoff(stall));
        if (one_is_idle && stall >= STALL_TIME &&
            timeline_reached(stream->timeline) == stream->retired)
            rescue(stream);
    }
    if (pause != NEVER)
        evg_timeout_set(loop, op, max_u64(pause, STALL_TIME) / MICROSECOND);
}

void evg_rescue_later(struct evgpu_device *dev)
{
    if (dev->streams.general_count > 1)
        evg_timeout_set(device_loop(dev), &dev->streams.rescue, STALL_TIME / MICROSECOND);
}

void evg_rescue_init(struct evgpu_device *dev)
{
    static const struct op_type type = {.deliver = look, .cancel = evg_alarm_rings};

    dev->streams.rescue.type = &type;
}
