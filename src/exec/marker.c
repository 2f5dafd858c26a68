/* A timeline's markers, and publishing its progress. Shared by the submitter, the waiter and the
 * watchdog.
 */
#include "exec/exec.h"

#include <stdlib.h>

struct be_result evg_marker_take(struct timeline *timeline, enum be_marker_kind kind,
                                 struct marker **out)
{
    struct be_device *dev = timeline->engine->dev;

    pthread_mutex_lock(&timeline->lock);
    struct marker *marker = timeline->spare[kind];
    if (marker)
        timeline->spare[kind] = marker->next;
    pthread_mutex_unlock(&timeline->lock);

    if (!marker) {
        marker = malloc(sizeof *marker);
        if (!marker)
            return (struct be_result){EVGPU_ENOMEM, 0};

        struct be_result result = dev->backend->marker_new(dev, kind, &marker->handle);

        if (result.status) {
            free(marker);
            return result;
        }
    }
    *marker = (struct marker){.handle = marker->handle, .refs = 1, .kind = kind};
    *out = marker;
    return BE_OK;
}

void evg_marker_unref(struct timeline *timeline, struct marker *marker)
{
    for (; marker && --marker->refs == 0; marker = marker->start) {
        marker->next = timeline->spare[marker->kind];
        timeline->spare[marker->kind] = marker;
    }
}

void evg_timeline_publish(struct timeline *timeline, uint64_t point)
{
    if (timeline_raise(timeline, point))
        doorbell_ring(&timeline->engine->mailbox->bell);
}

/* No other thread is left on the timeline. */
void evg_markers_free(struct timeline *timeline)
{
    for (uint64_t i = 0; i <= timeline->mask; i++)
        evg_marker_unref(timeline, timeline->slots[i].marker);
    for (int kind = 0; kind < BE_MARKER_KINDS; kind++) {
        for (struct marker *marker = timeline->spare[kind], *next; marker; marker = next) {
            next = marker->next;
            if (marker->handle)
                timeline->engine->dev->backend->marker_free(marker->handle);
            free(marker);
        }
    }
}
