/* The handle and its devices, as the scheduler sees them. Everything in this folder runs on the
 * loop and takes no lock, unless it says otherwise. The caller's code is run from one place only:
 * the deliver function of an op. */
#ifndef EVG_HANDLE_H
#define EVG_HANDLE_H

#include "base/cells.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/ids.h"
#include "base/trace.h"
#include "memory/pool.h"
#include "memory/staging.h"

#define MAX_COMPUTE_STREAMS 16
#define MAX_PEERS 64 /* devices opened after so many reach the others through the host */

/* Something that owes a callback. */
struct op {
    const struct op_type *type;
    struct op *next_due; /* NULL unless it is due */
    evgpu_cb done;
    void *arg;
    struct tree_node timeout;
    uint32_t id_index;
    int verdict; /* what done will get in any case: a cancel, a timeout or a loss */
};

struct op_type {
    /* Runs at most one callback. It may find that none is due after all. */
    void (*deliver)(struct evgpu *gpu, struct op *op);
    /* The verdict has been set. Sees to it that the op is delivered. */
    void (*cancel)(struct evgpu *gpu, struct op *op);
    /* Optional. True if only the callback is left, so that a timeout comes too late. */
    bool (*has_ended)(const struct op *op);
};

struct evgpu {
    size_t pending;
    struct op *first_due, *last_due;
    struct list woken;              /* chains that may be able to move */
    struct list busy_streams;       /* those with steps in flight */
    struct evgpu_stream *unflushed; /* those with steps that their submitter cannot see yet */
    size_t host_steps;              /* steps that workers have */
    struct cells cells;
    struct ids ids;
    struct fork_guard fork;
    struct trace *trace;
    uint32_t loop_track;
    int callbacks; /* run by this dispatch */
    uint64_t now;  /* inside a dispatch: a recent reading of the clock */
    uint64_t dispatch_time;
    bool dispatching;
    bool submitted;  /* since the last dispatch */
    bool in_bursts;  /* the last chain from outside a dispatch was not the first since one */
    bool owes_wakes; /* see evg_flush() */
    bool closing;    /* evgpu_free() has been called */
    bool closed;     /* and has returned */
    size_t refs;     /* the caller's, and one for each buffer and chain */

    evgpu_state_fn on_state;
    void *state_arg;
    int state; /* the last that on_state was told */

    struct list devices;
    uint32_t device_count;
    struct list idlers; /* evgpu_when_idle() calls */
    size_t idler_count;
    struct list lingering; /* cancelled chains whose done waits for a running function */
    struct workers offloads;

    struct tree timeouts;
    uint64_t alarm_at;
    struct workers alarm_clock;
    struct job alarm;

    struct spinner spinner;
    struct spin_policy policy;
    struct mailbox mailbox;
    atomic_bool alarm_rang; /* set before the doorbell is rung */
    CACHE_GAP(gap);
    struct why why;
};

enum direction { UP, DOWN };

struct evgpu_device {
    struct evgpu *gpu;
    struct be_device *be;
    bool synchronous;
    bool lost; /* the loop has acted on the engine's word */
    uint32_t depth, max_chains;
    uint32_t lent_count;
    struct evgpu_stream *lent[MAX_COMPUTE_STREAMS], *transfer[2];
    struct list unplaced; /* chains that wait for any lent stream */
    struct list running;  /* chains whose steps have not all ended, oldest first */
    struct list barred;   /* those behind a chain with EVGPU_CHAIN_BEFORE_ALL */
    size_t barriers;
    struct list room_waiters;
    struct evgpu_device_stats stats;

    struct list link;
    uint32_t ordinal;
    uint64_t peers; /* a bit for the ordinal of each device whose memory its streams can copy */
    struct evgpu_stream *streams[MAX_TIMELINES]; /* by index */
    uint32_t callers_streams;
    struct list modules;
    struct op loss_notice;
    char description[400];

    /* Apart, so that none can hold up another. */
    struct workers grower, reaper, loader, host_copier, poller;
    struct stager stagers[2];
    CACHE_GAP(gap);
    struct engine engine;
    struct pool device_pool, host_pool;
};

/* ---- op.c ---- */

/* Gives op an id and counts it as pending. Below 0, with a sentence: no memory. */
evgpu_id evg_op_begin(struct evgpu *gpu, struct op *op);
/* The op can be cancelled no longer. */
void evg_op_end_id(struct evgpu *gpu, struct op *op);
/* For an op with one callback: ends it and calls done. The caller frees it afterwards. */
void evg_op_finish(struct evgpu *gpu, struct op *op, int status);
void evg_op_cancel(struct evgpu *gpu, struct op *op, int verdict);
void evg_cancel_all(struct evgpu *gpu);
void evg_tell_state(struct evgpu *gpu);
/* Runs a callback. name and label are for the trace. */
void evg_call_traced(struct evgpu *gpu, evgpu_cb cb, int status, void *arg, const char *name,
                     const char *label);

/* ---- timeout.c ---- */

int evg_timeouts_start(struct evgpu *gpu); /* 0 or an errno value */
void evg_timeout_set(struct evgpu *gpu, struct op *op, uint64_t microseconds);
void evg_timeouts_expire(struct evgpu *gpu);
/* Before the loop sleeps: drops an alarm that nothing needs any more. */
void evg_timeouts_rest(struct evgpu *gpu);

/* ---- waiters.c ---- */

evgpu_id evg_wait_idle(struct evgpu *gpu, evgpu_cb done, void *arg);
evgpu_id evg_wait_room(struct evgpu_device *dev, uint64_t device_bytes, uint64_t host_bytes,
                       evgpu_cb done, void *arg);
void evg_offer_idle(struct evgpu *gpu);
void evg_offer_room(struct evgpu_device *dev);
void evg_fail_room_waiters(struct evgpu_device *dev);

/* ---- loss.c ---- */

void evg_loss_init(struct evgpu_device *dev);
void evg_on_lost(struct evgpu_device *dev, evgpu_cb cb, void *arg);
void evg_act_on_loss(struct evgpu_device *dev);
/* Writes the sentence, and returns EVGPU_ELOST. */
int evg_explain_loss(const struct evgpu_device *dev, struct why *why);

/* ---- handle.c ---- */

/* 0 if the handle takes new work; else EVGPU_ECLOSED, with a sentence. */
int evg_refuse_closed(struct evgpu *gpu);
/* Each frees the structs of something that has been closed. */
void evg_device_destroy(struct evgpu_device *dev);
void evg_handle_destroy(struct evgpu *gpu);

static inline void handle_unref(struct evgpu *gpu)
{
    if (UNLIKELY(--gpu->refs == 0))
        evg_handle_destroy(gpu);
}

static inline uint64_t handle_now(const struct evgpu *gpu)
{
    return gpu->dispatching ? gpu->now : clock_now();
}

static inline int handle_check(struct evgpu *gpu)
{
    return UNLIKELY(gpu->closing || forked(&gpu->fork)) ? evg_refuse_closed(gpu) : 0;
}

/* Acts on a new loss first, which wakes chains: so not for use while one is being advanced. */
static inline bool device_is_lost(struct evgpu_device *dev)
{
    if (engine_lost(&dev->engine) && !dev->lost)
        evg_act_on_loss(dev);
    return dev->lost;
}

/* 0 if the device takes new work; else a status, with a sentence. */
static inline int device_check(struct evgpu_device *dev)
{
    int status = handle_check(dev->gpu);

    if (!status && device_is_lost(dev))
        return evg_explain_loss(dev, &dev->gpu->why);
    return status;
}

static inline void device_freed_room(struct evgpu_device *dev)
{
    if (UNLIKELY(!list_empty(&dev->room_waiters)))
        evg_offer_room(dev);
}

static inline void pending_add(struct evgpu *gpu)
{
    if (gpu->pending++ == 0 && !gpu->dispatching)
        evg_tell_state(gpu);
}

/* Only inside a dispatch, which tells the state when it ends. */
static inline void pending_remove(struct evgpu *gpu)
{
    if (UNLIKELY(--gpu->pending == gpu->idler_count))
        evg_offer_idle(gpu);
}

/* There is work for a dispatch. */
static inline void handle_wake(struct evgpu *gpu)
{
    if (!gpu->dispatching)
        doorbell_ring(&gpu->mailbox.bell);
}

/* The last op in the queue points to itself. */
static inline void op_make_due(struct evgpu *gpu, struct op *op)
{
    if (op->next_due)
        return;
    op->next_due = op;
    if (gpu->first_due)
        gpu->last_due->next_due = op;
    else
        gpu->first_due = op;
    gpu->last_due = op;
    handle_wake(gpu);
}

static inline struct op *op_take_due(struct evgpu *gpu)
{
    struct op *op = gpu->first_due;

    gpu->first_due = op->next_due == op ? NULL : op->next_due;
    op->next_due = NULL;
    return op;
}

static inline void run_callback(struct evgpu *gpu, evgpu_cb cb, int status, void *arg,
                                const char *name, const char *label)
{
    if (!cb)
        return;
    gpu->callbacks++;
    if (UNLIKELY(gpu->trace))
        evg_call_traced(gpu, cb, status, arg, name, label);
    else
        cb(status, arg);
}

#endif
