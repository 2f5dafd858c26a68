/* Chains and their steps.
 *
 * A chain starts its steps one by one. A step that cannot start parks the chain on one thing that
 * it is waiting for: a step, a slab or a full stream. When that changes, the chain is woken and the
 * step looks at all its predecessors again. So waiting needs no memory, and cannot fail. */
#ifndef EVG_CHAIN_H
#define EVG_CHAIN_H

#include "sched/buffer.h"
#include "sched/stream.h"

#define NO_SLOT UINT16_MAX

/* One step's claim on one buffer. Its flags are in the task's access of the same number. */
struct use {
    struct list link; /* in the version's uses */
    struct step *step;
    union {
        struct evgpu_buf *buf; /* until the chain is accepted */
        struct version *version;
    };
    struct step *writer; /* the step that made write; see write_has_ended() */
    uint32_t write;      /* the number of the write that it reads, or that it is */
    uint16_t slot;       /* among the step's arguments */
    bool writes;
    bool held; /* done may read what it wrote, so it stays in the way of later writes until then */
};

enum step_kind {
    STEP_STREAM,  /* runs on a stream */
    STEP_HOST,    /* runs on a worker */
    STEP_CALL,    /* runs on the loop */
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
    struct evgpu_stream *stream; /* the one asked for; once handed, the one that it is on */
    struct list parked;          /* chains */
    uint32_t index;
    uint8_t kind, role, state;
    bool asked : 1, heavy : 1;
};

/* A step that runs the caller's function, or that a worker does. */
struct host_step {
    struct step step;
    const char *name;
    evgpu_host_fn fn;
    void *arg;
    struct workers *workers;
    struct be_result (*perform)(struct host_step *host_step); /* on the worker */
    /* If not NULL, perform is repeated while it gives BE_PENDING; this is called at the end. */
    void (*end_polling)(struct host_step *host_step);
    struct interval span; /* on the worker */
    struct stager *stagers[2];
    void *foreign;
    struct be_marker *marker;
    struct job job;
    struct mail ended;
};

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
    struct step *first;     /* if any use is held */
    struct host_step *call; /* the STEP_CALL that is due */
    struct list lingering;
    const char *label;
    uint64_t *measure, measured;
};

struct annex {
    struct annex *next;
    size_t size;
};

/* Its steps follow it in its cell, and then in annexes. */
struct evgpu_chain {
    struct op op;
    struct evgpu_device *dev;
    union {
        struct { /* while it is being built */
            char *room;
            size_t room_left;
            int mistake; /* the first */
        };
        struct {               /* once it is accepted */
            struct list link;  /* where it is parked, barred or woken */
            struct list order; /* in the device's running */
        };
    };
    struct step *oldest; /* the first that is not retired */
    struct step *cursor; /* the first that is not started */
    struct step *last;   /* the last added; once accepted, the last started */
    struct annex *annexes;
    struct extras *extras;
    uint32_t step_count;
    bool after_all : 1, before_all : 1;
    bool has_uses : 1;
    bool explained : 1; /* the newest annex holds a sentence on its mistake or its failure */
    bool barred : 1, started : 1, ended : 1, done_called : 1, counted : 1;
    struct fate fate;
};

/* The steps that one step has to wait for on the device: the latest on each stream. */
struct predecessors {
    uint32_t count;
    struct step *steps[MAX_WAITS];
};

/* ---- chain.c ---- */

struct evgpu_chain *evg_chain_new(struct evgpu_device *dev);
/* Each of these records the mistake when it returns NULL. */
void *evg_chain_annex(struct evgpu_chain *chain, size_t size);
struct extras *evg_chain_extras(struct evgpu_chain *chain);
/* Keeps a sentence for the chain's caller, if there is memory for it. */
void evg_chain_explain(struct evgpu_chain *chain, const char *sentence);
/* Makes that, or the status in words, the handle's last error. */
void evg_chain_tell(const struct evgpu_chain *chain, int status);
/* Lets go of the streams that its building chose, and of its scratch buffers. */
void evg_chain_drop_streams(struct evgpu_chain *chain);
void evg_chain_drop_scratch(struct evgpu_chain *chain);
/* Frees one that was never accepted, and one that has ended. */
void evg_chain_abandon(struct evgpu_chain *chain);
void evg_chain_destroy(struct evgpu_chain *chain);
const char *evg_step_name(const struct step *step);
/* "step 2 (launch "scale"): " and the rest. kernel may be NULL. */
void evg_step_sentence(uint32_t index, const char *what, const char *kernel, const char *rest,
                       struct why *why);
/* Keeps such a sentence for the step's chain. */
void evg_step_explain(const struct step *step, const char *rest);

/* ---- accept.c ---- */

evgpu_id evg_chain_accept(struct evgpu_chain *chain, evgpu_cb done, void *arg);

/* ---- order.c ---- */

void evg_uses_link(struct step *step);
void evg_uses_unlink(struct step *step);
void evg_uses_release_held(struct evgpu_chain *chain);
/* NULL if step can start, with the steps that it must wait for on the device. Else one that it
 * has to wait for here. With no predecessors, it may not wait on the device at all. */
struct step *evg_find_blocker(struct step *step, struct predecessors *predecessors);

/* ---- place.c ---- */

/* The stream for step, which may be full. If NULL: *blocker has to end first, or if that is NULL
 * too, every lent stream is full. */
struct evgpu_stream *evg_place(const struct step *step, const struct predecessors *predecessors,
                               struct step **blocker);

/* ---- advance.c ---- */

/* Starts as many of the chain's steps as can start. */
void evg_chain_advance(struct evgpu_chain *chain);
/* Shows the submitters what has been handed over. With more to come, a dozing submitter that has
 * only quick steps is not woken yet: a later flush does that, or else its own clock. */
void evg_flush(struct evgpu *gpu, bool more_to_come);

/* ---- host_step.c ---- */

void evg_host_step_start(struct host_step *host_step);
/* Skips the host_step, if no worker has got to it yet. */
void evg_host_step_recall(struct host_step *host_step);
struct be_result evg_perform_offload(struct host_step *host_step);
struct be_result evg_perform_copy(struct host_step *host_step);
struct be_result evg_perform_fill(struct host_step *host_step);

/* ---- retire.c ---- */

/* The chain's oldest step has ended, or was skipped. */
void evg_step_retire(struct step *step);
/* A device faulted while it had the step, and may yet touch its memory. */
void evg_step_taint(struct step *step);
void evg_chain_end(struct evgpu_chain *chain);
/* Retires what the streams have finished, and fills them up again. */
void evg_collect(struct evgpu *gpu);
bool evg_streams_have_news(const struct evgpu *gpu);

/* ---- deliver.c ---- */

extern const struct op_type evg_chain_type;
void evg_chain_lose(struct evgpu_chain *chain);
void evg_recall_lingering(struct evgpu *gpu);

/* size is a multiple of 8. NULL if there is no memory. */
static inline void *chain_alloc(struct evgpu_chain *chain, size_t size)
{
    char *memory = chain->room;

    if (UNLIKELY(size > chain->room_left))
        return evg_chain_annex(chain, size);
    chain->room += size;
    chain->room_left -= size;
    return memory;
}

static inline struct evgpu_chain *chain_of(const struct step *step)
{
    return CONTAINER_OF(step->task.fate, struct evgpu_chain, fate);
}

static inline const char *chain_label(const struct evgpu_chain *chain)
{
    return chain->extras ? chain->extras->label : NULL;
}

static inline struct use *uses_of(const struct step *step)
{
    return (struct use *)(void *)(step->task.accesses + step->task.access_count);
}

static inline struct host_step *host_step_of(const struct step *step)
{
    return CONTAINER_OF(step, struct host_step, step);
}

static inline void chain_wake(struct evgpu_chain *chain)
{
    list_remove(&chain->link);
    list_append(&chain->dev->gpu->woken, &chain->link);
    handle_wake(chain->dev->gpu);
}

/* The list is not empty. In a long one the next chain has left the cache. */
static inline void advance_first(struct list *chains)
{
    struct list *first = list_shift(chains);

    if (!list_empty(chains)) {
        cell_prefetch(CONTAINER_OF(chains->next, struct evgpu_chain, link));
        prefetch_to_write(chains->next->next);
    }
    evg_chain_advance(CONTAINER_OF(first, struct evgpu_chain, link));
}

static inline void step_wake_parked(struct step *step)
{
    if (list_empty(&step->parked))
        return;
    list_splice(&step->dev->gpu->woken, &step->parked);
    handle_wake(step->dev->gpu);
}

/* Whether the step is known to cost less than waking a thread for it would. */
static inline bool step_is_quick(const struct step *step)
{
    const struct be_command *op = &step->task.command;

    if (!step->dev->synchronous)
        return false;
    if (op->kind == BE_LAUNCH)
        return be_is_quick(op->launch);
    return op->kind == BE_NOTHING || op->where[0].size <= 16 * KIB;
}

#endif
