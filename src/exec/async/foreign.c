/* cuEventSynchronize() on the caller's event would spin, unless that has CU_EVENT_BLOCKING_SYNC. So
 * a waiter sleeps on a marker of ours instead. It is recorded in the caller's stream, or behind a
 * wait for the caller's event in a stream that does nothing else. Such waits may end in any order,
 * so each stream or event needs a lookout of its own. */
#include "exec/async/foreign.h"

struct be_result evg_foreign_query(struct engine *engine, struct foreign foreign)
{
    const struct backend *backend = engine->dev->backend;

    return evg_engine_note_shared(engine, foreign.is_stream ? backend->stream_query(foreign.handle)
                                                            : backend->query(foreign.handle));
}

/* Returns the lookout that is waiting for this handle, or else an idle one, or NULL. One whose
 * waits have all been cancelled does not match, since the caller may have reused the handle. */
static struct lookout *find_lookout(struct engine *engine, const void *handle)
{
    struct lookout *idle = NULL;

    for (struct lookout *at = engine->lookouts; at < engine->lookouts + MAX_LOOKOUTS; at++) {
        if (at->waiter && at->foreign == handle && evg_waiter_is_listened_to(at->waiter))
            return at;
        if (!idle && (!at->waiter || evg_waiter_is_idle(at->waiter)))
            idle = at;
    }
    return idle;
}

static struct be_result mark_foreign(struct engine *engine, struct lookout *lookout,
                                     struct foreign foreign, struct marker **out)
{
    const struct backend *backend = engine->dev->backend;
    struct be_result result = BE_OK;

    if (!lookout->waiter && !(lookout->waiter = evg_waiter_new(engine, NULL)))
        return be_status(EVGPU_ENOMEM);
    if (foreign.is_stream)
        return evg_mark(lookout->waiter, foreign.handle, BE_MARKER_PLAIN, out);
    if (!lookout->stream)
        result = backend->stream_new(engine->dev, 0, &lookout->stream);
    if (!result.status)
        result = backend->wait(lookout->stream, foreign.handle);
    if (result.status)
        return evg_engine_note_shared(engine, result);
    return evg_mark(lookout->waiter, lookout->stream, BE_MARKER_PLAIN, out);
}

struct be_result evg_foreign_listen(struct engine *engine, struct foreign foreign,
                                    struct listener *listener)
{
    struct lookout *lookout = find_lookout(engine, foreign.handle);
    struct marker *marker = NULL;
    struct be_result result = be_status(BE_PENDING);

    if (lookout && lookout->waiter && waiter_is_full(lookout->waiter))
        lookout = NULL;
    if (!lookout || !foreign.is_stream)
        result = evg_foreign_query(engine, foreign);
    if (!lookout || result.status != BE_PENDING)
        return result;
    result = mark_foreign(engine, lookout, foreign, &marker);
    if (!marker)
        return result;
    result = evg_marker_query(lookout->waiter, marker);
    if (result.status != BE_PENDING) {
        evg_marker_drop(lookout->waiter, marker);
        return result;
    }
    lookout->foreign = foreign.handle;
    marker->queued_at = clock_now();
    marker->expected = UNKNOWN_TIME;
    return be_status(evg_waiter_add(lookout->waiter, marker, listener) ? FOREIGN_LISTENING
                                                                       : BE_PENDING);
}

void evg_lookouts_free(struct engine *engine)
{
    struct be_visit visit;

    for (struct lookout *at = engine->lookouts; at < engine->lookouts + MAX_LOOKOUTS; at++) {
        if (!at->waiter)
            continue;
        be_enter(engine->dev, &visit);
        evg_waiter_free(at->waiter);
        if (at->stream)
            engine->dev->backend->stream_free(engine->dev, at->stream);
        be_leave(engine->dev, &visit);
    }
}
