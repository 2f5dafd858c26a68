/* A step, its uses of buffers, and the type through which steps/ adds kinds of its own. */
#ifndef EVG_STEP_H
#define EVG_STEP_H

#include "object/buffer.h"
#include "object/stream.h"

#define NOT_PASSED UINT16_MAX

/* One step's claim on one buffer or part. Its flags are in the task's access of the same number. */
struct use {
    struct list link; /* in the history's uses */
    struct step *step;
    union {
        struct evgpu_buf *buf; /* until the chain is accepted */
        struct history *history;
    };
    struct step *writer; /* the step that made write; see write_has_ended() */
    union {
        uint32_t part;  /* until the chain is accepted */
        uint32_t write; /* the number of the write that it reads, or that it is */
    };
    uint16_t position; /* among the step's arguments, or NOT_PASSED */
    bool writes;
    bool held; /* done may read what it wrote, so it stays in the way of later writes until then */
};

enum step_kind {
    STEP_STREAM,  /* runs on a stream */
    STEP_HOST,    /* its type starts it once its predecessors have ended */
    STEP_EMPTY,   /* has only a place in the order */
    STEP_DISCARD, /* the same, but may follow its chain along a stream */
};

enum step_role { ROLE_UPLOAD = UP, ROLE_DOWNLOAD = DOWN, ROLE_COMPUTE };

enum step_state {
    STEP_WAITING,
    STEP_HANDED,  /* to a stream: others can wait for it on the device */
    STEP_RUNNING, /* anywhere else */
    STEP_RETIRED
};

struct step {
    struct task task; /* its uses follow its accesses in memory */
    struct step *next;
    struct evgpu_device *dev;
    /* The one that the caller chose; else the one whose line it waits in, or that it is on. */
    struct evgpu_stream *stream;
    struct list parked; /* chains */
    uint32_t index;
    uint8_t kind, role, state;
    bool chosen : 1;     /* the caller chose its stream */
    bool typed : 1;      /* it is the start of a struct typed_step */
    bool may_flow : 1;   /* a stream step that becomes a host step if it is too big for that */
    bool needs_pins : 1; /* a driver touches its host buffers */
    /* A copy through staging memory. As a stream step it has slots there, and a third argument for
     * the pageable side. */
    bool staged : 1;
};

/* The only way up from this folder. Each function is optional, and runs on the loop. */
struct step_type {
    const char *name; /* NULL: it is named for its command */
    /* A host step's predecessors have ended, and its arguments have addresses. From here on the
     * type has to conclude its task and call evg_step_retire(), even if the chain is halted. */
    void (*start)(struct step *step);
    /* While it runs: its chain has been halted, or has been given a higher priority. */
    void (*recall)(struct step *step);
    void (*promote)(struct step *step);
    /* Follows step_make_due(), and may run one callback. */
    void (*deliver)(struct step *step);
    /* It has failed. False to leave the sentence to the scheduler. */
    bool (*explain)(const struct step *step, struct why *why);
    /* It has succeeded: add it to the statistics. */
    void (*count)(const struct step *step, struct evgpu_device_stats *stats);
    /* It is over, or its chain was never accepted: let go of what it holds. */
    void (*drop)(struct step *step);
};

struct typed_step {
    struct step step;
    const struct step_type *type;
};

static inline const struct step_type *type_of(const struct step *step)
{
    static const struct step_type none;

    return step->typed ? CONTAINER_OF(step, struct typed_step, step)->type : &none;
}

static inline struct use *uses_of(const struct step *step)
{
    return (struct use *)(void *)(step->task.accesses + step->task.access_count);
}

/* Once the chain has been accepted. */
static inline struct version *version_of(const struct step *step, uint32_t use)
{
    return uses_of(step)[use].history->version;
}

static inline bool step_is_copy(const struct step *step)
{
    return step->task.command.kind == BE_COPY || step->task.command.kind == BE_SPANS;
}

/* The loop copies its bytes out of their slots, so nothing can follow it on the device. */
static inline bool step_ends_on_loop(const struct step *step)
{
    return UNLIKELY(step->staged) && step->role == ROLE_DOWNLOAD;
}

/* About how much of a turn it takes to start or retire the step. */
static inline int step_units(const struct step *step)
{
    return 1 + (int)(step->task.access_count / 16);
}

#endif
