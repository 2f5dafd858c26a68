/* The loop's side of a handle: what is pending, and the queue of callbacks that are due.
 *
 * Everything from this folder up runs on the loop and takes no lock, unless it says otherwise. The
 * caller's code is run from one place only: the deliver function of an op. */
#ifndef EVG_LOOP_H
#define EVG_LOOP_H

#include "base/cells.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/ids.h"
#include "base/mailbox.h"
#include "base/nvtx.h"
#include "base/trace.h"

/* Work that a dispatch does in one go, before it lets other work have a turn and reads the clock.
 * A unit is about a step, a message or a callback. */
#define TURN_UNITS 64

struct loop;

/* Something that a dispatch is to call: nearly always, something that owes a callback. */
struct op {
    const struct op_type *type;
    struct op *next_due; /* NULL unless it is due. The last in a queue points to itself */
    evgpu_cb done;
    void *arg;
    struct tree_node timeout; /* its key is the deadline, or 0 */
    uint32_t id_index;
    int verdict; /* 0, or the status that a cancel, a timeout or a loss has fixed for done */
};

struct op_type {
    /* Runs at most one callback, or one turn of other work. It may find that none is due. */
    void (*deliver)(struct loop *loop, struct op *op);
    /* Called once verdict has been set. It must see to it that the op is delivered. */
    void (*cancel)(struct loop *loop, struct op *op);
    /* Optional. True if only the callback is left, so that a timeout comes too late. */
    bool (*has_ended)(const struct op *op);
    /* Optional. The op has a new deadline. */
    void (*deadline_moved)(struct op *op);
};

struct op_queue {
    struct op *first, *last;
};

/* An evgpu_when_idle() call. */
struct idle_wait {
    struct op op;
    struct list link;
};

/* Owned by when_idle.c. */
struct idle_waits {
    struct list list;
    size_t count;
};

/* Owned by timeout.c. */
struct timeouts {
    struct tree ops;
    uint64_t alarm_at;
    struct workers clock; /* one thread, which is never given a long job */
    struct job alarm;
    atomic_bool rang; /* the clock's thread stores this, and then rings the doorbell */
};

/* Owned by loop.c. See evgpu_on_state(). */
struct state_hook {
    evgpu_state_fn fn;
    void *arg;
    int told; /* the state that fn was last given */
    /* evgpu_event_attach() set this hook, so it also gets EVGPU_STATE_CLOSED when it is removed. */
    bool attached;
};

struct loop {
    size_t pending;
    struct op_queue urgent, due; /* urgent goes first, but due gets one op in each turn */
    uint32_t urgent_streak;
    struct cells cells;
    struct ids ids;
    struct fork_guard fork;
    struct trace *trace;
    uint32_t track; /* the trace's track for callbacks */
    int callbacks;  /* how many this dispatch has run */
    uint64_t now;   /* inside a dispatch: a recent reading of the clock */
    bool profiled;  /* chains that have labels are NVTX ranges */
    bool dispatching;
    bool closing; /* evgpu_free() has been called */
    bool closed;  /* and has returned */
    struct state_hook hook;
    struct idle_waits idle;
    struct timeouts timeouts;
    struct mailbox mailbox;
    CACHE_GAP(gap);
    struct why why;
};

/* 0 if the loop may be given a state hook; else a status, with an error message. */
int evg_check_hook_free(struct loop *loop);
/* Replaces the state hook, and tells it the state. Its fn may be NULL. */
void evg_set_hook(struct loop *loop, struct state_hook hook);
/* Calls the state hook, if the state has changed. */
void evg_tell_state(struct loop *loop);
/* Writes why the loop takes no work, and returns EVGPU_ECLOSED. */
int evg_refuse_closed(struct loop *loop);
void evg_call_traced(struct loop *loop, evgpu_cb cb, int status, void *arg, const char *name,
                     const char *label);

/* 0 if the loop takes new work; else a status, with an error message. */
static inline int loop_check(struct loop *loop)
{
    return UNLIKELY(loop->closing || forked(&loop->fork)) ? evg_refuse_closed(loop) : 0;
}

static inline uint64_t loop_now(const struct loop *loop)
{
    return loop->dispatching ? loop->now : clock_now();
}

/* Makes sure that a dispatch follows, since there is now work for one. */
static inline void loop_wake(struct loop *loop)
{
    if (!loop->dispatching)
        doorbell_ring(&loop->mailbox.bell);
}

static inline bool loop_has_due(const struct loop *loop)
{
    return loop->due.first || loop->urgent.first;
}

/* An op that is due already stays where it is. */
static inline void op_enqueue(struct loop *loop, struct op_queue *queue, struct op *op)
{
    if (op->next_due)
        return;
    op->next_due = op;
    if (queue->first)
        queue->last->next_due = op;
    else
        queue->first = op;
    queue->last = op;
    loop_wake(loop);
}

static inline void op_make_due(struct loop *loop, struct op *op)
{
    op_enqueue(loop, &loop->due, op);
}

/* op_make_due() for an op that gives memory back. It joins the urgent queue if that is in use, so
 * that urgent ops cannot starve it. */
static inline void op_keep_pace(struct loop *loop, struct op *op)
{
    op_enqueue(loop, UNLIKELY(loop->urgent.first) ? &loop->urgent : &loop->due, op);
}

static inline struct op *op_take_due(struct loop *loop)
{
    bool urgent =
        UNLIKELY(loop->urgent.first) && (!loop->due.first || loop->urgent_streak < TURN_UNITS);
    struct op_queue *queue = urgent ? &loop->urgent : &loop->due;
    struct op *op = queue->first;

    queue->first = op->next_due == op ? NULL : op->next_due;
    op->next_due = NULL;
    loop->urgent_streak = urgent && loop->due.first ? loop->urgent_streak + 1 : 0;
    return op;
}

/* Makes the first evgpu_when_idle() op due if nothing else is pending. The op checks that again
 * when it is delivered. */
static inline void offer_idle(struct loop *loop)
{
    if (UNLIKELY(loop->pending == loop->idle.count) && loop->pending)
        op_make_due(loop, &CONTAINER_OF(loop->idle.list.next, struct idle_wait, link)->op);
}

static inline void pending_add(struct loop *loop)
{
    if (loop->pending++ == 0 && !loop->dispatching)
        evg_tell_state(loop);
}

/* Only inside a dispatch, which calls the state hook when it ends. */
static inline void pending_remove(struct loop *loop)
{
    loop->pending--;
    offer_idle(loop);
}

/* name and label are for the trace. */
static inline void run_callback(struct loop *loop, evgpu_cb cb, int status, void *arg,
                                const char *name, const char *label)
{
    if (!cb)
        return;
    loop->callbacks++;
    if (UNLIKELY(loop->trace))
        evg_call_traced(loop, cb, status, arg, name, label);
    else
        cb(status, arg);
}

#endif
