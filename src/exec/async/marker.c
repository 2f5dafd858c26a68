/* Recycles a timeline's markers, and records them. Any of its threads. */
#include "exec/async/marker.h"

#include <stdlib.h>

static struct be_result take(struct timeline *timeline, enum be_marker_kind kind,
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

void evg_marker_drop(struct timeline *timeline, struct marker *marker)
{
    pthread_mutex_lock(&timeline->lock);
    evg_marker_unref(timeline, marker);
    pthread_mutex_unlock(&timeline->lock);
}

struct marker *evg_mark(struct timeline *timeline, enum be_marker_kind kind)
{
    struct engine *engine = timeline->engine;
    struct marker *marker;

    if (engine_dead(engine) || take(timeline, kind, &marker).status)
        return NULL;

    struct be_result result = engine->dev->backend->mark(timeline->stream, marker->handle);

    if (LIKELY(!engine_note(engine, result).status))
        return marker;
    evg_marker_drop(timeline, marker);
    return NULL;
}

uint64_t evg_marker_elapsed(struct engine *engine, const struct marker *marker, uint64_t estimate)
{
    uint64_t length = 0;
    struct be_result result =
        engine->dev->backend->elapsed(marker->start->handle, marker->handle, &length);

    return engine_note(engine, result).status ? estimate : length;
}

void evg_markers_free(struct timeline *timeline)
{
    for (uint64_t i = 0; i <= timeline->mask; i++)
        evg_marker_unref(timeline, timeline->points[i].marker);
    for (int kind = 0; kind < BE_MARKER_KINDS; kind++) {
        for (struct marker *marker = timeline->spare[kind], *next; marker; marker = next) {
            next = marker->next;
            if (marker->handle)
                timeline->engine->dev->backend->marker_free(marker->handle);
            free(marker);
        }
    }
}
