/* In a first-come line that has grown too long, each chain gets its turn when it has too little
 * time left, and nearly all fail. So one that would be late goes behind all the others, and gets
 * only a stream that would otherwise be idle. Some chains then fail, and the device's time goes to
 * the rest. A chain that another is waiting for keeps its turn. */
#include "sched/overload.h"

#define OVERLOAD_MEMORY SECOND
#define STEPS_ADDED_UP 64 /* the rest of a long chain is taken to be like those */

/* With a margin. */
static uint64_t allow(uint64_t time)
{
    return time + time / 3;
}

static uint64_t time_from(const struct step *step, uint64_t now)
{
    const struct estimates *estimates = step->dev->gpu->estimates;
    uint64_t left = chain_of(step)->step_count - step->index, count = min_u64(left, STEPS_ADDED_UP);
    uint64_t time = 0;

    for (uint64_t i = 0; i < count; i++, step = step->next)
        time += step->work ? evg_estimate_recent(estimates, step->work, now)
                           : task_expected(&step->task);
    return time * left / max_u64(count, 1);
}

uint64_t evg_latest_start(const struct step *step)
{
    const struct evgpu_chain *chain = chain_of(step);
    uint64_t deadline = chain->op.timeout.key;

    if (!deadline || chain->needed)
        return 0;
    return deadline -
           min_u64(deadline - 1, allow(time_from(step, loop_now(device_loop(step->dev)))));
}

void evg_note_overload(struct evgpu_device *dev)
{
    dev->streams.overloaded_until = loop_now(device_loop(dev)) + OVERLOAD_MEMORY;
}

/* How long the stream should stay busy. */
static uint64_t time_ahead(const struct evgpu_stream *stream, uint64_t now)
{
    uint64_t running = task_expected(&step_at(stream, stream->retired + 1)->task);

    return stream->backlog - min_u64(now - min_u64(stream->moved_at, now), running);
}

bool evg_holds_back(struct step *step, const struct evgpu_stream *stream)
{
    struct evgpu_chain *chain = chain_of(step);
    struct evgpu_device *dev = step->dev;
    uint64_t now = loop_now(device_loop(dev));

    if (now > dev->streams.overloaded_until)
        dev->streams.overloaded_until = 0;
    if (chain->ticket.rank & RANK_LATE)
        return stream_load(stream);
    if (chain->arriving) {
        /* Its timeout is set after the submit, so it has to wait for the next dispatch. */
        if (!dev->streams.overloaded_until || !stream_load(stream))
            return false;
        dev->gpu->schedule.may_refill = true;
        loop_wake(device_loop(dev));
        return true;
    }

    /* While it has to wait anyway, the stream's backlog says nothing about its own turn. */
    uint64_t latest = stream_has_room(stream, chain_priority(chain)) ? evg_latest_start(step) : 0;

    if (!latest || now + (stream_load(stream) ? allow(time_ahead(stream, now)) : 0) <= latest)
        return false;
    chain->ticket.rank |= RANK_LATE;
    evg_note_overload(dev);
    return stream_load(stream);
}
