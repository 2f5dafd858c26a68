/* Losing a device. Any thread. */
#include "exec/engine_loss.h"

#define MAX_FAILED_ENTRIES 3

void evg_engine_nudge(struct engine *engine)
{
    if (!atomic_exchange(&engine->loss.nudged, true))
        mailbox_post(engine->mailbox, &engine->loss.nudge);
}

void evg_engine_lose(struct engine *engine, struct be_result cause)
{
    int sound = 0;
    /* A device is also given up when one of our own calls fails, and its work then runs on. */
    bool stops = cause.status == EVGPU_ELOST && !engine->dev->backend->survives_faults &&
                 !atomic_exchange(&engine->loss.stopped, true);

    if (atomic_compare_exchange_strong(&engine->loss.code, &sound, cause.code ? cause.code : -1) ||
        stops)
        evg_engine_nudge(engine);
}

struct be_result evg_engine_note_shared(struct engine *engine, struct be_result result)
{
    const struct backend *backend = engine->dev->backend;

    if (result.status == EVGPU_ELOST && backend->probe &&
        backend->probe(engine->dev).status != EVGPU_ELOST)
        result.status = EVGPU_EDRIVER;
    return engine_note(engine, result);
}

bool evg_enter_to_query(struct engine *engine, struct be_visit *visit, uint32_t *failures)
{
    bool failed = engine_note(engine, be_enter(engine->dev, visit)).status;

    *failures = failed ? *failures + 1 : 0;
    return !failed || *failures > MAX_FAILED_ENTRIES;
}
