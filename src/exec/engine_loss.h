/* Losing a device: the first cause is kept, and the loop is told. Any thread. */
#ifndef EVG_EXEC_ENGINE_LOSS_H
#define EVG_EXEC_ENGINE_LOSS_H

#include "exec/timeline.h"

void evg_engine_lose(struct engine *engine, struct be_result cause);
/* engine_note() for a call that involved another GPU too. The error may be that GPU's fault, so
 * this device is lost only if a probe confirms it. */
struct be_result evg_engine_note_shared(struct engine *engine, struct be_result result);
/* be_enter(), for a thread that is about to query. A query with no context fails, and that would be
 * taken for the end of the work. So if entering fails this returns false, to be tried again later,
 * until it has failed several times in a row. *failures is the thread's own count of those. */
bool evg_enter_to_query(struct engine *engine, struct be_visit *visit, uint32_t *failures);
/* Posts the engine's nudge, unless it is in the mailbox already. */
void evg_engine_nudge(struct engine *engine);

static inline bool engine_lost(const struct engine *engine)
{
    return UNLIKELY(atomic_load(&engine->loss.code) != 0);
}

/* Whether a fault has lost the device and stopped all its work, so that no more completions will
 * come. On a device that is lost but not dead, work runs on and the waiters wait for it. */
static inline bool engine_dead(const struct engine *engine)
{
    return engine_lost(engine) && atomic_load(&engine->loss.stopped);
}

/* Passes a result on, losing the device if that is what it says. */
static inline struct be_result engine_note(struct engine *engine, struct be_result result)
{
    if (UNLIKELY(result.status == EVGPU_ELOST && result.code))
        evg_engine_lose(engine, result);
    return result;
}

#endif
