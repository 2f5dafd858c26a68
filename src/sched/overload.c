/* In a first-come line that has grown too long, each chain gets its turn when it has too little
 * time left, and nearly all fail. So a chain that would miss its deadline is passed over: it gets
 * RANK_LATE, and runs only on a stream that would otherwise be idle. Some chains then fail, and the
 * device's time goes to the rest. A chain that another is waiting for is never passed over. */
#include "sched/overload.h"

#define OVERLOAD_MEMORY SECOND
#define OVERLOAD_MARGIN 3
#define STEPS_ADDED_UP 64 /* the rest of a long chain is taken to be like those */

/* Adds a safety margin to an estimate. */
static uint64_t allow(uint64_t time)
{
    return time + time / 3;
}

/* The same for a time that depends on other chains, and so varies more. In overload the margin is
 * much wider: there are more chains than can run, and one that only just fits is a poor choice. */
static uint64_t allow_in_a_crowd(const struct evgpu_device *dev, uint64_t time, uint64_t now)
{
    return now <= dev->streams.overloaded_until ? OVERLOAD_MARGIN * time : allow(time);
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

/* 0 if the chain is never to be passed over. */
static uint64_t deadline_of(const struct evgpu_chain *chain)
{
    return chain->needed ? 0 : chain->op.timeout.key;
}

uint64_t evg_latest_start(const struct step *step)
{
    uint64_t deadline = deadline_of(chain_of(step));

    if (!deadline)
        return 0;

    uint64_t now = loop_now(device_loop(step->dev));

    return deadline - min_u64(deadline - 1, allow_in_a_crowd(step->dev, time_from(step, now), now));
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

    /* The stream's backlog predicts when the step would start only if the stream has room for it
     * now. */
    if (!deadline_of(chain) || !stream_has_room(stream, chain_priority(chain)))
        return false;

    uint64_t ahead = stream_load(stream) ? time_ahead(stream, now) : 0;

    if (now + allow_in_a_crowd(dev, ahead, now) + allow(time_from(step, now)) <= deadline_of(chain))
        return false;
    chain->ticket.rank = rank_late(chain->ticket.rank);
    if (!dev->streams.overloaded_until) /* only timeouts extend it, or it might never end */
        evg_note_overload(dev);
    return stream_load(stream);
}
