/* A stream as the scheduler sees it: a timeline, and the steps in flight on it. */
#ifndef EVG_STREAM_H
#define EVG_STREAM_H

#include "object/device.h"

#define MAX_CALLERS_STREAMS 64

/* A compute stream is the head of a family, whose other member is its companion. The companion
 * takes the big copies that have to wait for the head's kernels, so that the device's transfer
 * streams never wait for a kernel. */
struct evgpu_stream {
    struct evgpu_device *dev;
    struct timeline *timeline;
    uint64_t handed, flushed, retired;
    uint64_t backlog;      /* how long the steps in flight should take */
    uint64_t entries;      /* how many they take in the driver's queue */
    uint64_t moved_at;     /* when it last started from empty, or retired a step */
    uint64_t unblocked_at; /* when a sampled step's wait for another stream last ended */
    /* The steps since its last awaited one, and how long they should take. */
    uint64_t unawaited, unawaited_time;
    uint64_t slow;        /* the last point that waits for another stream, or is not quick */
    uint64_t last_call;   /* its last point that needs the library thread */
    uint64_t independent; /* the last point that does not depend on the one before it */
    uint32_t flows;       /* how many are using its channel */
    bool general;         /* see struct device_streams */
    bool blocked;  /* its oldest step has ended, but cannot be retired before another stream's */
    bool draining; /* it takes no step until it is empty, to free the copy engine */
    uint16_t index;
    uint32_t track;
    struct list busy_link;
    struct evgpu_stream *next_unflushed;
    struct line line; /* chains that wait for room on it; empty if it is general */
    /* reached is the timeline's finished point, as read at time reached_at; the loop is retiring up
     * to it. Every step that had finished by time heard_until has been retired. */
    uint64_t reached, reached_at, heard_until;

    struct evgpu_stream *head;      /* of its family; NULL for a transfer stream */
    struct evgpu_stream *companion; /* of a head, unless that is borrowed or urgent */
    uint64_t tied_until;            /* its last point that waits for another family */
    uint64_t bytes;                 /* of the copies in flight */
    uint64_t burst;                 /* bytes handed to it since it last had none in flight */

    struct evgpu_stream *owner; /* the head of a family that the caller made; else NULL */
    /* Used only in an owner, for its whole family. The caller, chains, steps and waits hold
     * references. */
    size_t refs;
    struct job close;
    struct mail closed;
    struct channel channel;
    uint64_t waited[MAX_TIMELINES]; /* by stream index: the latest point that it waits for there */
};

/* The first two block. Each int is a status, with an error message. */
int evg_streams_open(struct evgpu_device *dev, uint32_t compute_streams);
int evg_stream_new(struct evgpu_device *dev, int priority, struct evgpu_stream **out);
int evg_stream_borrow(struct evgpu_device *dev, struct be_stream *borrowed,
                      struct evgpu_stream **out);
void evg_stream_dismiss(struct evgpu_stream *owner);
/* For closing a device. It blocks, and accepts NULL. */
void evg_stream_close(struct evgpu_stream *stream);

static inline void stream_ref(struct evgpu_stream *stream)
{
    if (stream && stream->owner)
        stream->owner->refs++;
}

static inline void stream_unref(struct evgpu_stream *stream)
{
    if (stream && stream->owner && UNLIKELY(--stream->owner->refs == 0))
        evg_stream_dismiss(stream->owner);
}

static inline uint64_t stream_load(const struct evgpu_stream *stream)
{
    return stream->handed - stream->retired;
}

/* Whether the library thread has yet to return from one of its functions. A new step could not be
 * issued until then. */
static inline bool stream_awaits_call(const struct evgpu_stream *stream)
{
    return UNLIKELY(stream->last_call > stream->retired) &&
           stream->last_call > atomic_load(&stream->timeline->issued);
}

/* Whether its steps and queue entries are both below their limits >> shift. */
static inline bool stream_can_hold(const struct evgpu_stream *stream, unsigned shift)
{
    return stream_load(stream) << shift < stream->dev->streams.max_depth &&
           stream->entries << shift < stream->dev->be->max_entries && LIKELY(!stream->draining);
}

/* Work below the default priority fills at most a quarter of a stream, so that little of it is
 * ahead of whatever comes next. */
static inline bool stream_has_room(const struct evgpu_stream *stream, int priority)
{
    unsigned shift = UNLIKELY(priority < 0) ? 2 : 0;

    return stream_can_hold(stream, shift) &&
           (stream_load(stream) << shift < stream->dev->streams.min_depth ||
            stream->backlog << shift < STREAM_TIME);
}

/* Where chains wait for room on it. */
static inline struct line *stream_line(struct evgpu_stream *stream)
{
    return stream->general ? &stream->dev->streams.line : &stream->line;
}

#endif
