/* Starting and stopping an engine and its timelines. */
#include "exec/engine.h"

#include "exec/async/async_engine.h"
#include "exec/sync.h"

#include <errno.h>
#include <stdlib.h>

int evg_engine_start(struct engine *engine, struct be_device *dev, uint32_t depth,
                     struct mailbox *mailbox, struct spin_policy *policy, struct why *why)
{
    const struct engine_type *type = be_synchronous(dev) ? &evg_sync_engine : &evg_async_engine;

    *engine = (struct engine){
        .type = type, .dev = dev, .mailbox = mailbox, .policy = policy, .depth = depth};
    dev->policy = policy;
    evg_affinity_get(&engine->affinity);

    int error = type->start ? type->start(engine) : 0;

    return error ? evg_fail_system(why, "cannot start the device's threads", error) : 0;
}

void evg_engine_stop(struct engine *engine)
{
    if (engine->type->stop)
        engine->type->stop(engine);
}

void evg_engine_probe_when_idle(struct engine *engine, bool wanted)
{
    if (engine->type->probe_when_idle)
        engine->type->probe_when_idle(engine, wanted);
}

static int start_timeline(struct engine *engine, struct be_stream *stream, bool urgent,
                          struct timeline **out, struct why *why)
{
    uint64_t capacity = power_of_two_at_least(engine->depth);
    struct timeline *timeline = malloc(sizeof *timeline);
    struct point_data *points = calloc(capacity, sizeof *points);
    _Atomic(struct task *) *tasks = calloc(capacity, sizeof *tasks);
    int error = ENOMEM;

    if (timeline && points && tasks) {
        *timeline = (struct timeline){.engine = engine,
                                      .stream = stream,
                                      .urgent = urgent,
                                      .tasks = tasks,
                                      .points = points,
                                      .mask = capacity - 1,
                                      .feeding = PTHREAD_MUTEX_INITIALIZER};
        error = engine->type->start_timeline(timeline);
    }
    if (error) {
        free(tasks);
        free(points);
        free(timeline);
        return evg_fail_system(why, "cannot start a stream's thread", error);
    }
    *out = timeline;
    return 0;
}

int evg_timeline_borrow(struct engine *engine, struct be_stream *stream, struct timeline **out,
                        struct why *why)
{
    int status = start_timeline(engine, stream, false, out, why);

    if (!status)
        (*out)->borrowed = true;
    return status;
}

int evg_timeline_new(struct engine *engine, int priority, bool urgent, struct timeline **out,
                     struct why *why)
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
        status = start_timeline(engine, stream, urgent, out, why);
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

    be_enter(dev, &visit);
    timeline->engine->type->stop_timeline(timeline);
    if (!timeline->borrowed)
        dev->backend->stream_free(dev, timeline->stream);
    be_leave(dev, &visit);
    pthread_mutex_destroy(&timeline->feeding);
    free(timeline->tasks);
    free(timeline->points);
    free(timeline);
}
