/* A chain: its memory, and its error messages.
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
    uint32_t steps;  /* how many steps come before it */
    uint32_t number; /* among the chain's reports */
};

struct reports {
    struct report *first, *last;
};

struct scratch {
    struct scratch *next;
    struct evgpu_buf *buf;
};

/* The fields that most chains do not need, allocated on first use. */
struct extras {
    struct evgpu_chain *chain;
    struct evgpu_stream *streams[3]; /* by role, while the chain is being built */
    struct reports notices, releases;
    uint32_t report_count;
    uint32_t sound_steps; /* how many steps came before the first failure */
    struct scratch *scratch;
    struct step *holding; /* the first step that may have a held use */
    struct step *due;     /* the step whose type's deliver is to be called */
    struct list lingering;
    const char *label;
    uint64_t range; /* with a label and a profiler: its NVTX range, from its submit to its done */
    uint64_t *measure, measured;
    bool stays_open; /* held uses and scratch are kept until evg_chain_close() */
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
            int mistake; /* the status of the first error in building it */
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
    bool explained : 1;  /* the newest overflow block holds its error message */
    bool wants_room : 1; /* it last parked on a predecessor only because that stream was full */
    bool own : 1;        /* the library made it: it has no id, and counts in no statistic */
    bool arriving : 1;   /* inside evgpu_submit(), so its timeout is yet to be set */
    bool ready : 1;      /* it is in schedule.ready */
    bool in_line : 1;    /* it is in a stream's line, or in the general streams' */
    bool needed : 1;     /* another chain has waited for it, so it is never passed over */
    bool deserted : 1;   /* nobody is waiting for its result */
    /* Its progress, in this order. It is pending until its last callback begins. */
    bool barred : 1, started : 1, ended : 1, done_called : 1, pending : 1;
    struct chain_status status;
};

/* On failure each of these returns NULL, and sets the chain's mistake. */
void *evg_chain_overflow(struct evgpu_chain *chain, size_t size);
struct extras *evg_chain_extras(struct evgpu_chain *chain);
/* Keeps an error message for the chain's caller, if there is memory for it. */
void evg_chain_explain(struct evgpu_chain *chain, const char *sentence);
/* Makes that message, or else the status's text, the handle's last error. */
void evg_chain_tell(const struct evgpu_chain *chain, int status);
/* Drops the references that evgpu_chain_set_stream() took. */
void evg_chain_drop_streams(struct evgpu_chain *chain);
/* Each frees up to limit items, and returns whether none is left. */
bool evg_chain_drop_scratch(struct evgpu_chain *chain, size_t limit);
bool evg_chain_free_overflow(struct evgpu_chain *chain, size_t limit);
/* Frees one that was never accepted. */
void evg_chain_abandon(struct evgpu_chain *chain);
/* For a trace: its subject, or else its type's name. */
const char *evg_step_name(const struct step *step);
/* Writes 'step 2 (launch "scale"): ' and then rest. subject may be NULL. */
void evg_step_sentence(uint32_t index, const char *what, const char *subject, const char *rest,
                       struct why *why);
/* Keeps such a message for the step's chain. */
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

/* This and the next two are only for a chain that has been accepted. */
static inline int chain_priority(const struct evgpu_chain *chain)
{
    return rank_priority(chain->ticket.rank);
}

/* The chain's rank without RANK_LATE, for the lines of workers and flows. */
static inline uint64_t chain_rank(const struct evgpu_chain *chain)
{
    return rank_on_time(chain->ticket.rank);
}

static inline void chain_make_due(struct evgpu_chain *chain)
{
    struct loop *loop = device_loop(chain->dev);

    op_enqueue(loop, UNLIKELY(chain_priority(chain) > 0) ? &loop->urgent : &loop->due, &chain->op);
}

/* Has a dispatch call the step type's deliver, in order with the chain's other callbacks. The chain
 * must have extras. */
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
