/* A timeline's markers, and publishing its progress. Shared by the threads that feed and watch it.
 */
#ifndef EVG_MARKER_H
#define EVG_MARKER_H

#include "exec/loss.h"

/* A driver's event, recycled by its timeline. All but handle are guarded by the timeline's lock. */
struct marker {
    struct be_marker *handle;
    struct marker *next;  /* among the spares, or in the waiter's queue */
    struct marker *start; /* of a timed task: marked before it */
    uint64_t point;
    uint32_t
        refs; /* its point's data, the waiter, the watchdog: it is not marked again under them */
    enum be_marker_kind kind;
};

/* A marker at the stream's present end, or NULL if the driver refuses. Under the feeding lock. */
struct marker *evg_mark(struct timeline *timeline, enum be_marker_kind kind);
/* Both accept NULL. The second is called under the timeline's lock. */
void evg_marker_drop(struct timeline *timeline, struct marker *marker);
void evg_marker_unref(struct timeline *timeline, struct marker *marker);
/* The device's time from a finished marker's start to it, or estimate if the driver cannot tell. */
uint64_t evg_marker_elapsed(struct engine *engine, const struct marker *marker, uint64_t estimate);
/* No other thread is left on the timeline. */
void evg_markers_free(struct timeline *timeline);

/* The last point that anybody knows to have ended. */
static inline uint64_t timeline_known(const struct timeline *timeline)
{
    return max_u64(atomic_load(&timeline->finished), atomic_load(&timeline->retired));
}

/* Under the timeline's lock. If it returns true the doorbell has to be rung. */
static inline bool timeline_raise(struct timeline *timeline, uint64_t point)
{
    if (point <= atomic_load_explicit(&timeline->finished, memory_order_relaxed))
        return false;
    atomic_store(&timeline->finished, point);
    return true;
}

/* The same, and rings. */
static inline void timeline_publish(struct timeline *timeline, uint64_t point)
{
    if (timeline_raise(timeline, point))
        doorbell_ring(&timeline->engine->mailbox->bell);
}

#endif
