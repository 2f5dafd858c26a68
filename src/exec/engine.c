/* Starting and stopping an engine and its timelines, and losing the device. */
#include "exec/exec.h"

#include <errno.h>
#include <stdlib.h>

int evg_engine_start(struct engine *engine, struct be_device *dev, uint32_t depth,
                     struct mailbox *mailbox, struct spin_policy *policy, struct why *why)
{
    *engine = (struct engine){.dev = dev, .mailbox = mailbox, .policy = policy, .depth = depth};
    if (be_synchronous(dev))
        return 0;

    int error = evg_watchdog_start(engine);

    if (!error)
        error = evg_submitter_new(engine, (uint64_t)MAX_TIMELINES * depth, &engine->submitter);
    if (!error)
        return 0;
    evg_watchdog_stop(engine);
    return evg_fail_system(why, "cannot start the device's threads", error);
}

void evg_engine_stop(struct engine *engine)
{
    if (be_synchronous(engine->dev))
        return;
    evg_submitter_free(engine->submitter);
    evg_watchdog_stop(engine);
}

void evg_engine_nudge(struct engine *engine)
{
    if (!atomic_exchange(&engine->nudged, true))
        mailbox_post(engine->mailbox, &engine->nudge);
}

void evg_engine_lose(struct engine *engine, struct be_result cause)
{
    int sound = 0;
    /* A device is also given up when one of our own calls fails, and its work then runs on. */
    bool stops = cause.status == EVGPU_ELOST && !engine->dev->backend->survives_faults &&
                 !atomic_exchange(&engine->stopped, true);

    if (atomic_compare_exchange_strong(&engine->lost, &sound, cause.code ? cause.code : -1) ||
        stops)
        evg_engine_nudge(engine);
}

static int start_timeline(struct engine *engine, struct be_stream *stream, bool borrowed,
                          struct timeline **out, struct why *why)
{
    uint64_t capacity = power_of_two_at_least(engine->depth);
    struct timeline *timeline = malloc(sizeof *timeline);
    struct slot *slots = calloc(capacity, sizeof *slots);
    int error = ENOMEM;

    if (timeline && slots) {
        *timeline = (struct timeline){.engine = engine,
                                      .submitter = engine->submitter,
                                      .stream = stream,
                                      .borrowed = borrowed,
                                      .slots = slots,
                                      .mask = capacity - 1,
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
        error = timeline->submitter ? evg_waiter_start(timeline)
                                    : evg_submitter_new(engine, capacity, &timeline->submitter);
    }
    if (error) {
        free(slots);
        free(timeline);
        return evg_fail_system(why, "cannot start a stream's thread", error);
    }
    if (timeline->waiter)
        evg_watchdog_add(timeline);
    *out = timeline;
    return 0;
}

int evg_timeline_borrow(struct engine *engine, struct be_stream *stream, struct timeline **out,
                        struct why *why)
{
    return start_timeline(engine, stream, true, out, why);
}

int evg_timeline_new(struct engine *engine, int priority, struct timeline **out, struct why *why)
{
    struct be_device *dev = engine->dev;
    struct be_stream *stream = NULL;
    struct be_visit visit;
    struct be_result result = be_enter(dev, &visit);
    int status;

    if (!result.status)
        result = dev->backend->stream_new(dev, priority, &stream);
    if (engine_note(engine, result).status) {
        status = evg_fail_backend(why, dev, "cannot create a stream", result);
    } else {
        status = start_timeline(engine, stream, false, out, why);
        if (status)
            dev->backend->stream_free(dev, stream);
    }
    be_leave(dev, &visit);
    return status;
}

void evg_timeline_free(struct timeline *timeline)
{
    struct be_device *dev = timeline->engine->dev;
    struct be_visit visit;

    if (timeline->waiter) {
        evg_watchdog_remove(timeline);
        evg_waiter_stop(timeline);
    } else {
        evg_submitter_free(timeline->submitter);
    }
    be_enter(dev, &visit);
    evg_markers_free(timeline);
    if (!timeline->borrowed)
        dev->backend->stream_free(dev, timeline->stream);
    be_leave(dev, &visit);
    pthread_mutex_destroy(&timeline->lock);
    free(timeline->slots);
    free(timeline);
}
