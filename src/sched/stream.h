/* A stream as the scheduler sees it: a timeline, and the steps in flight on it. */
#ifndef EVG_STREAM_H
#define EVG_STREAM_H

#include "sched/handle.h"

#define MAX_CALLERS_STREAMS 64

/* A compute stream heads a family. Its two companions take the copies that have to wait for its
 * kernels, so that the device's shared transfer streams never do. */
struct evgpu_stream {
    struct evgpu_device *dev;
    struct timeline *timeline;
    struct evgpu_stream *head;          /* of its family; NULL for a shared transfer stream */
    struct evgpu_stream *companions[2]; /* by direction; a borrowed stream has none */
    struct step **steps;                /* in flight, by point */
    uint64_t mask;
    uint64_t handed, flushed, retired;
    uint32_t heavy;    /* steps in flight that are not known to be quick */
    uint32_t timed;    /* steps in flight whose span only its waiter can tell */
    uint64_t moved_at; /* when it last started from empty, or retired a step */
    bool lent;         /* one of the device's own compute streams */
    bool blocked;     /* its oldest step has ended, but cannot be retired before another stream's */
    bool turn_of_any; /* it was last refilled from the device's unplaced */
    uint64_t tied_until; /* its last point that waits for another family */
    uint16_t index;
    uint32_t track;
    struct list waiting; /* chains whose next step it has no room for */
    struct list busy_link;
    struct evgpu_stream *next_unflushed;

    size_t refs; /* of a head, for its family: the owner's, and those of chains, steps and waits */
    struct job close;
    struct mail closed;
    uint64_t waited[MAX_TIMELINES]; /* by index: the latest point there that it has waited for */
};

/* Both block, and give a status with a sentence. */
int evg_streams_open(struct evgpu_device *dev, uint32_t compute_streams);
int evg_stream_new(struct evgpu_device *dev, int priority, struct evgpu_stream **out);
int evg_stream_borrow(struct evgpu_device *dev, struct be_stream *borrowed,
                      struct evgpu_stream **out);
void evg_stream_dismiss(struct evgpu_stream *head);
/* For closing a device; both accept NULL. The first blocks. */
void evg_stream_close(struct evgpu_stream *stream);
void evg_stream_destroy(struct evgpu_stream *stream);

static inline void stream_ref(struct evgpu_stream *stream)
{
    if (stream && stream->head)
        stream->head->refs++;
}

static inline void stream_unref(struct evgpu_stream *stream)
{
    if (stream && stream->head && UNLIKELY(--stream->head->refs == 0))
        evg_stream_dismiss(stream->head);
}

static inline uint64_t stream_load(const struct evgpu_stream *stream)
{
    return stream->handed - stream->retired;
}

static inline bool stream_full(const struct evgpu_stream *stream)
{
    return stream_load(stream) >= stream->dev->depth;
}

#endif
