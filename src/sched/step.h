/* A step, its uses of buffers, and the type through which steps/ says what kind it is. */
#ifndef EVG_STEP_H
#define EVG_STEP_H

#include "object/buffer.h"
#include "object/stream.h"

#define NOT_PASSED UINT16_MAX

/* One step's claim on one buffer or part. Its flags are in task.accesses, at the same index. */
struct use {
    struct list link; /* in the history's uses */
    struct step *step;
    union {
        struct evgpu_buf *buf; /* until the chain is accepted */
        struct history *history;
    };
    struct step *writer; /* the step whose write that is; valid until write_has_ended() */
    union {
        uint32_t part;  /* until the chain is accepted */
        uint32_t write; /* the number of the write that it reads, or that it is */
    };
    uint16_t position; /* among the step's arguments, or NOT_PASSED */
    bool writes;
    bool held; /* a host write that done may read: later writes wait until done has run */
};

/* Where a step runs, which is all that the scheduler knows of it. */
enum step_place {
    ON_STREAM,
    ON_HOST,   /* its type starts it once its predecessors have ended */
    NOWHERE,   /* it does no work, but is ordered like any step */
    IN_PASSING /* a discard: the same, but it may go on its predecessor's stream */
};

/* Which streams it belongs on. */
enum step_role { ROLE_UPLOAD = UP, ROLE_DOWNLOAD = DOWN, ROLE_COMPUTE };

enum step_state {
    STEP_WAITING,
    STEP_HANDED,  /* to a stream: others can wait for it on the device */
    STEP_RUNNING, /* anywhere else */
    STEP_RETIRED
};

struct step {
    struct task task; /* its uses follow its accesses in memory */
    const struct step_type *type;
    struct step *next;
    struct evgpu_device *dev;
    /* The one that the caller chose; else the one whose line it waits in, or that it is on. */
    struct evgpu_stream *stream;
    struct list parked; /* the chains that wait for this step */
    uint32_t work; /* its key in the estimates. If 0, task.expected was set when it was added */
    uint16_t index;
    uint8_t place : 2, role : 2, state : 2;
    bool chosen : 1;     /* the caller chose its stream */
    bool small : 1;      /* a transfer that is not worth a stream of its own */
    bool needs_pins : 1; /* the driver touches its host buffers, so their slabs must be pinned */
    /* For a copy through staging slots. begins_on_host: the submitter copies its source in when it
     * issues the step, so its only unfinished predecessors may be uploads. ends_on_host: the loop
     * copies its bytes out when it retires the step, so no successor may be queued before then. */
    bool begins_on_host : 1, ends_on_host : 1;
    bool may_leave_stream : 1; /* its type may make a host step of it */
    bool after_uploads : 1; /* an upload that depends, even indirectly, only on uploads in flight */
};

/* How the scheduler calls into steps/. Each function is optional, and runs on the loop. */
struct step_type {
    const char *name;
    /* NULL, or a name for this one step, such as its kernel's. */
    const char *(*subject)(const struct step *step);
    bool waits_outside; /* for something that may never come */
    /* Its chain has been accepted, and its uses are about to be linked. */
    void (*accept)(struct step *step);
    /* The step's memory is ready. Returns NULL if the step can start, or else a list to park its
     * chain in. */
    struct list *(*prepare)(struct step *step);

    /* This stream has been chosen for the step. Returns false to make it a host step instead. */
    bool (*fits)(struct step *step, const struct evgpu_stream *stream);
    /* The step is about to be handed to the stream, and its arguments have addresses. Returns false
     * to make it a host step instead. */
    bool (*board)(struct step *step, struct evgpu_stream *stream);
    /* The step has left its stream: it has ended, or been taken back. Returns the units of work
     * that this call took. */
    int (*alight)(struct step *step);

    /* A host step's predecessors have ended, and its arguments have addresses. From here on the
     * type has to conclude its task and call evg_step_retire(), even if the chain is halted. */
    void (*start)(struct step *step);
    /* For a running host step. recall: its chain has been halted. promote: its chain has a new rank
     * or deadline. */
    void (*recall)(struct step *step);
    void (*promote)(struct step *step);
    /* Follows step_make_due(), and may run one callback. */
    void (*deliver)(struct step *step);

    /* The step has failed. Writes the error message, or returns false to leave that to the
     * scheduler. */
    bool (*explain)(const struct step *step, struct why *why);
    /* It has succeeded: add it to the statistics. */
    void (*count)(const struct step *step, struct evgpu_device_stats *stats);
    /* It is over, or its chain was never accepted: let go of what it holds. */
    void (*drop)(struct step *step);
};

static inline struct use *uses_of(const struct step *step)
{
    return (struct use *)(void *)(step->task.accesses + step->task.access_count);
}

/* Once the chain has been accepted. */
static inline struct version *version_of(const struct step *step, uint32_t use)
{
    return uses_of(step)[use].history->version;
}

/* The step with that point, which is in flight. */
static inline struct step *step_at(const struct evgpu_stream *stream, uint64_t point)
{
    return CONTAINER_OF(task_at(stream->timeline, point), struct step, task);
}

static inline bool step_is_newest(const struct step *step)
{
    return step->task.point == step->stream->handed;
}

static inline uint64_t step_estimate(const struct step *step)
{
    if (!step->work)
        return task_expected(&step->task);

    const struct estimate *known = estimate_find(step->dev->gpu->estimates, step->work);

    return known && known->time > 0 ? (uint64_t)(int64_t)known->time : UNKNOWN_TIME;
}

/* Whether the step calls functions on the library thread. */
static inline bool step_calls_in_turn(const struct step *step)
{
    return UNLIKELY(step->task.command.calls) && engine_calls_in_turn(&step->dev->engine);
}

/* For such a step: whether it may be slow. Any function may block, however quick it has been. A
 * graph that has been captured calls none. */
static inline bool step_calls_slowly(const struct step *step)
{
    return be_may_call(&step->task.command);
}

/* About how much of a turn it takes to start or retire the step. */
static inline int step_units(const struct step *step)
{
    return 1 + (int)(step->task.access_count / 16);
}

#endif
