/* Queues commands between a stream's tasks, and polls for their end: a lost device might never
 * wake a thread that slept in the driver. Runs on the pacer. */
#include "exec/async/direct.h"

#include "exec/async/marker.h"
#include "exec/command.h"

bool evg_direct_queue(struct direct *direct, struct timeline *timeline,
                      const struct be_command *commands, size_t count, bool timed)
{
    if (pthread_mutex_trylock(&timeline->feeding) != 0)
        return false;

    struct marker *start = timed ? evg_mark(timeline, BE_MARKER_TIMED) : NULL;

    atomic_fetch_add(&timeline->engine->direct_count, 1);
    *direct = (struct direct){.timeline = timeline, .queued_at = clock_now()};
    direct->result = evg_commands_run(timeline->engine, timeline->stream, commands, count);
    direct->marker = evg_mark(timeline, start ? BE_MARKER_TIMED : BE_MARKER_ORDER);
    pthread_mutex_unlock(&timeline->feeding);
    if (direct->marker)
        direct->marker->start = start;
    else
        evg_marker_drop(timeline, start);
    return true;
}

/* With no marker, it tries for a later one, or else has to see the whole stream run dry. */
static struct be_result query(struct direct *direct)
{
    struct timeline *timeline = direct->timeline;
    const struct backend *backend = timeline->engine->dev->backend;
    struct be_result result = {BE_PENDING, 0};

    if (direct->marker)
        return backend->query(direct->marker->handle);
    if (pthread_mutex_trylock(&timeline->feeding) != 0)
        return result;
    direct->marker = evg_mark(timeline, BE_MARKER_ORDER);
    if (!direct->marker)
        result = backend->stream_query(timeline->stream);
    pthread_mutex_unlock(&timeline->feeding);
    return result;
}

bool evg_direct_poll(struct direct *direct)
{
    struct engine *engine = direct->timeline->engine;
    struct be_result result = engine_dead(engine) ? BE_OK : query(direct);

    if (result.status == BE_PENDING)
        return false;
    if (result.status)
        evg_engine_lose(engine, result);
    direct->nanoseconds = clock_now() - direct->queued_at;
    if (engine_lost(engine))
        direct->result = (struct be_result){EVGPU_ELOST, 0};
    else if (direct->marker && direct->marker->start)
        direct->nanoseconds = evg_marker_elapsed(engine, direct->marker, direct->nanoseconds);
    evg_marker_drop(direct->timeline, direct->marker);
    atomic_fetch_sub(&engine->direct_count, 1);
    return true;
}
