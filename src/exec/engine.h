/* An engine and its timelines, as the layers above use them. Whether a device is synchronous is
 * settled here, and they need not know. */
#ifndef EVG_ENGINE_H
#define EVG_ENGINE_H

#include "exec/loss.h"
#include "exec/ring.h"

/* All of these but evg_timeline_borrow() block. A failure gives a status and a sentence. */
int evg_engine_start(struct engine *engine, struct be_device *dev, uint32_t depth,
                     struct mailbox *mailbox, struct spin_policy *policy, struct why *why);
/* After its timelines have been freed. */
void evg_engine_stop(struct engine *engine);
/* urgent: its tasks overtake other timelines' on their way to the driver, so they may wait for
 * none of those. An engine has at most one such timeline. */
int evg_timeline_new(struct engine *engine, int priority, bool urgent, struct timeline **out,
                     struct why *why);
int evg_timeline_borrow(struct engine *engine, struct be_stream *stream, struct timeline **out,
                        struct why *why);
/* Once all its points have been retired, and those of the tasks that wait for it. */
void evg_timeline_free(struct timeline *timeline);

/* Any thread but the loop. Whether the driver may still have work of this engine. */
bool evg_engine_busy(struct engine *engine);
/* Loop. Whether to look for a fault now and then, even while there is no work. */
void evg_engine_probe_when_idle(struct engine *engine, bool wanted);

/* Loop. Asks to hear of a point whose task may have been issued without being awaited. */
static inline void timeline_request_completion(struct timeline *timeline, uint64_t point)
{
    const struct engine_type *type = timeline->engine->type;

    if (type->request_completion)
        type->request_completion(timeline, point);
}

/* Loop. The point up to which it may retire: on a dead GPU, all that the submitter has let go of.
 */
static inline uint64_t timeline_reached(const struct timeline *timeline)
{
    if (engine_dead(timeline->engine) && timeline->waiter)
        return atomic_load(&timeline->issued);
    return atomic_load(&timeline->finished);
}

/* Loop. Spares the engine's threads from asking the driver about points up to this one. */
static inline void timeline_retire(struct timeline *timeline, uint64_t point)
{
    if (timeline->waiter)
        atomic_store(&timeline->retired, point);
}

/* Loop. Whether the command is known to cost less than waking a thread for it would. */
static inline bool engine_finds_quick(const struct engine *engine, const struct be_command *command)
{
    enum { QUICK_BYTES = 16 * KIB };

    if (engine->submitter)
        return false; /* every command costs a driver call */
    if (LIKELY(command->kind == BE_LAUNCH))
        return be_is_quick(command->launch);
    return command->kind == BE_NOTHING ||
           (command->kind != BE_GRAPH && command->where[0].size <= QUICK_BYTES);
}

#endif
