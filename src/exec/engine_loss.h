/* Losing a device: the first cause is kept, and the loop is told. Any thread. */
#ifndef EVG_EXEC_ENGINE_LOSS_H
#define EVG_EXEC_ENGINE_LOSS_H

#include "exec/timeline.h"

void evg_engine_lose(struct engine *engine, struct be_result cause);
/* engine_note() for a call that involved another GPU too, and so may report that one's fault. */
struct be_result evg_engine_note_shared(struct engine *engine, struct be_result result);
/* be_enter(), for a thread that waits. Without its context a query fails, which would be taken for
 * the end of the work. So false means to try again later, unless it seems that the thread can never
 * enter. *failures is the thread's own count of those in a row. */
bool evg_enter_to_query(struct engine *engine, struct be_visit *visit, uint32_t *failures);
/* Posts the engine's nudge, unless it is in the mailbox already. */
void evg_engine_nudge(struct engine *engine);

static inline bool engine_lost(const struct engine *engine)
{
    return UNLIKELY(atomic_load(&engine->loss.code) != 0);
}

/* Lost, with all its work stopped: nothing more will be heard of it. On any other lost device,
 * work runs on, and the waiters see it out. */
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
