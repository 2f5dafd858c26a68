/* A chain: its memory, and its sentences on what went wrong.
 *
 * A chain starts its steps one by one. A step that cannot start parks the chain on one thing that
 * it is waiting for: a step, a slab, a graph or a line. When that changes, the chain is woken and
 * the step looks at all its predecessors again. So waiting needs no memory, and cannot fail. */
#ifndef EVG_CHAIN_H
#define EVG_CHAIN_H

#include "sched/step.h"

/* An evgpu_notify() or an evgpu_on_release(). */
struct report {
    struct report *next;
    evgpu_cb cb;
    void *arg;
    uint32_t steps;  /* before it */
    uint32_t number; /* among the chain's reports */
};

struct reports {
    struct report *first, *last;
};

struct scratch {
    struct scratch *next;
    struct evgpu_buf *buf;
};

/* What most chains do without. */
struct extras {
    struct evgpu_chain *chain;
    struct evgpu_stream *streams[3]; /* by role, while it is being built */
    struct reports notices, releases;
    uint32_t report_count;
    uint32_t sound_steps; /* those before the first that did not succeed */
    struct scratch *scratch;
    struct step *holding; /* the first step that may have a held use */
    struct step *due;     /* the step whose type is to deliver */
    struct list lingering;
    const char *label;
    uint64_t range; /* with a label and a profiler: its NVTX range, from its submit to its done */
    uint64_t *measure, measured;
    bool stays_open; /* its done counts as running until evg_chain_close() */
};

/* Memory for the steps that do not fit in the chain's cell. */
struct overflow_block {
    struct overflow_block *next;
    size_t size;
};

/* Its steps follow it in its cell, and then in overflow blocks. */
struct evgpu_chain {
    struct op op;
    struct evgpu_device *dev;
    union {
        struct { /* while it is being built */
            char *room;
            size_t room_left;
            int mistake; /* the first */
            int priority;
            bool has_settings; /* other than a label */
        };
        struct {                 /* once it is accepted */
            union ticket ticket; /* its rank, and where it is parked, barred or woken */
            struct list order;   /* in the device's running */
        };
    };
    struct step *oldest; /* the first that is not retired */
    struct step *cursor; /* the first that is not started */
    struct step *last;   /* the last added; once accepted, the last started */
    struct overflow_block *overflow;
    struct extras *extras;
    uint32_t step_count;
    bool after_all : 1, before_all : 1, more : 1;
    bool has_uses : 1;
    bool explained : 1;  /* the newest overflow block holds a sentence on its mistake or failure */
    bool wants_room : 1; /* it last parked on a predecessor only because that stream was full */
    bool own : 1;        /* the library made it: it has no id, and counts in no statistic */
    bool arriving : 1;   /* inside evgpu_submit(), so its timeout is yet to be set */
    bool ready : 1;      /* it is in the handle's line of those */
    bool in_line : 1;    /* it is in a stream's, or the general streams' */
    bool needed : 1;     /* another has had to wait for it, so it is not passed over */
    bool deserted : 1;   /* nobody is waiting for its result */
    /* Its progress, in this order. It is pending until its last callback begins. */
    bool barred : 1, started : 1, ended : 1, done_called : 1, pending : 1;
    struct chain_status status;
};

/* Each of these records the mistake when it returns NULL. */
void *evg_chain_overflow(struct evgpu_chain *chain, size_t size);
struct extras *evg_chain_extras(struct evgpu_chain *chain);
/* Keeps a sentence for the chain's caller, if there is memory for it. */
void evg_chain_explain(struct evgpu_chain *chain, const char *sentence);
/* Makes that, or the status in words, the handle's last error. */
void evg_chain_tell(const struct evgpu_chain *chain, int status);
/* Lets go of the streams that its building chose. */
void evg_chain_drop_streams(struct evgpu_chain *chain);
/* Each does up to limit of its work, and returns whether that was all. */
bool evg_chain_drop_scratch(struct evgpu_chain *chain, size_t limit);
bool evg_chain_free_overflow(struct evgpu_chain *chain, size_t limit);
/* Frees one that was never accepted. */
void evg_chain_abandon(struct evgpu_chain *chain);
/* For a trace: its subject, or else its type's name. */
const char *evg_step_name(const struct step *step);
/* "step 2 (launch "scale"): " and the rest. subject may be NULL. */
void evg_step_sentence(uint32_t index, const char *what, const char *subject, const char *rest,
                       struct why *why);
/* Keeps such a sentence for the step's chain. */
void evg_step_explain(const struct step *step, const char *rest);

/* size is a multiple of 8. NULL if there is no memory. */
static inline void *chain_alloc(struct evgpu_chain *chain, size_t size)
{
    char *memory = chain->room;

    if (UNLIKELY(size > chain->room_left))
        return evg_chain_overflow(chain, size);
    chain->room += size;
    chain->room_left -= size;
    return memory;
}

/* Its overflow blocks have been freed. */
static inline void chain_destroy(struct evgpu_chain *chain)
{
    struct evgpu *gpu = chain->dev->gpu;

    cell_free(&gpu->loop.cells, chain);
    handle_unref(gpu);
}

static inline struct evgpu_chain *chain_of(const struct step *step)
{
    return CONTAINER_OF(step->task.chain, struct evgpu_chain, status);
}

static inline const char *chain_label(const struct evgpu_chain *chain)
{
    return chain->extras ? chain->extras->label : NULL;
}

/* Once it has been accepted, as the next two. */
static inline int chain_priority(const struct evgpu_chain *chain)
{
    return rank_priority(chain->ticket.rank);
}

/* For a line other than the scheduler's. */
static inline uint64_t chain_rank(const struct evgpu_chain *chain)
{
    return rank_on_time(chain->ticket.rank);
}

static inline void chain_make_due(struct evgpu_chain *chain)
{
    struct loop *loop = device_loop(chain->dev);

    op_enqueue(loop, UNLIKELY(chain_priority(chain) > 0) ? &loop->urgent : &loop->due, &chain->op);
}

/* Has the step's type deliver, in its chain's order of callbacks. The chain has extras. */
static inline void step_make_due(struct step *step)
{
    chain_of(step)->extras->due = step;
    chain_make_due(chain_of(step));
}

/* Lets go of all that the step holds but its buffers. */
static inline void step_drop(struct step *step)
{
    if (UNLIKELY(step->chosen))
        stream_unref(step->stream);
    if (step->type->drop)
        step->type->drop(step);
}

#endif
