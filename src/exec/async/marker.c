/* A waiter's queue of markers, their listeners, and the spares. Any thread. */
#include "exec/async/marker.h"

#include <stdlib.h>

void evg_marker_unref(struct waiter *waiter, struct marker *marker)
{
    for (; marker && --marker->refs == 0; marker = marker->start) {
        marker->next = waiter->spare[marker->kind];
        waiter->spare[marker->kind] = marker;
    }
}

void evg_marker_drop(struct waiter *waiter, struct marker *marker)
{
    pthread_mutex_lock(&waiter->lock);
    evg_marker_unref(waiter, marker);
    pthread_mutex_unlock(&waiter->lock);
}

struct marker *evg_marker_hold(struct waiter *waiter, uint64_t point)
{
    pthread_mutex_lock(&waiter->lock);

    struct marker *marker = waiter->first;

    if (point)
        marker = point > atomic_load(&waiter->timeline->finished)
                     ? point_data(waiter->timeline, point)->marker
                     : NULL;
    if (marker)
        marker->refs++;
    pthread_mutex_unlock(&waiter->lock);
    return marker;
}

/* A lookout's waiter has no timeline. What it waits for may be another GPU's work, which can fail
 * while this device is sound. */
struct be_result evg_waiter_heed(struct waiter *waiter, struct be_result result)
{
    if (LIKELY(result.status >= 0))
        return result;
    if (!waiter->timeline)
        return evg_engine_note_shared(waiter->engine, result);
    evg_engine_lose(waiter->engine, result);
    return result;
}

struct be_result evg_marker_query(struct waiter *waiter, const struct marker *marker)
{
    return evg_waiter_heed(waiter, waiter->engine->dev->backend->query(marker->handle));
}

struct be_result evg_marker_take(struct waiter *waiter, enum be_marker_kind kind,
                                 struct marker **out)
{
    struct be_device *dev = waiter->engine->dev;

    pthread_mutex_lock(&waiter->lock);
    struct marker *marker = waiter->spare[kind];
    if (marker)
        waiter->spare[kind] = marker->next;
    pthread_mutex_unlock(&waiter->lock);

    if (!marker) {
        marker = malloc(sizeof *marker);
        if (!marker)
            return be_status(EVGPU_ENOMEM);

        struct be_result result = dev->backend->marker_new(dev, kind, &marker->handle);

        if (result.status) {
            free(marker);
            return result;
        }
    }
    *marker = (struct marker){.handle = marker->handle, .kind = kind, .refs = 1, .expected = 1};
    *out = marker;
    return BE_OK;
}

bool evg_waiter_add(struct waiter *waiter, struct marker *marker, struct listener *listener)
{
    if (listener)
        atomic_store(&listener->waiter, waiter);
    pthread_mutex_lock(&waiter->lock);

    bool was_idle = !waiter->first;
    bool listens = listener && !(listener->halt && atomic_load(listener->halt));

    if (listens) {
        marker->listener = listener;
        listener->marker = marker;
    }
    for (uint64_t point = marker->first_point; point && point <= marker->point; point++)
        point_data(waiter->timeline, point)->marker = marker;
    if (was_idle) {
        atomic_fetch_add(&waiter->engine->busy_waiters, 1);
        waiter->first = marker;
    } else {
        waiter->last->next = marker;
    }
    waiter->last = marker;
    atomic_fetch_add(&waiter->length, marker_counts(waiter, marker));
    pthread_mutex_unlock(&waiter->lock);
    if (was_idle) {
        pthread_cond_signal(&waiter->wake);
        engine_arm_watchdog(waiter->engine);
    }
    return listens;
}

bool evg_listener_leave(struct listener *listener)
{
    struct waiter *waiter = atomic_load(&listener->waiter);

    if (!waiter)
        return false;
    pthread_mutex_lock(&waiter->lock);
    struct marker *marker = listener->marker;
    if (marker)
        marker->listener = NULL;
    listener->marker = NULL;
    pthread_mutex_unlock(&waiter->lock);
    return marker;
}

/* Takes the lock, so that an empty queue also means that the last point has been published. */
bool evg_waiter_is_idle(struct waiter *waiter)
{
    pthread_mutex_lock(&waiter->lock);
    bool idle = !waiter->first;
    pthread_mutex_unlock(&waiter->lock);
    return idle;
}

bool evg_waiter_is_listened_to(struct waiter *waiter)
{
    pthread_mutex_lock(&waiter->lock);
    bool listened = waiter->first && waiter->last->listener;
    pthread_mutex_unlock(&waiter->lock);
    return listened;
}

void evg_note_ran(struct timeline *timeline, uint64_t first, uint64_t last, struct interval ran,
                  uint64_t all_expected)
{
    for (uint64_t point = first; point <= last; point++) {
        point_data(timeline, point)->ran = ran;
        point_data(timeline, point)->all_expected = all_expected;
    }
}
