/* A step as its runner sees it. The runner is a stream's thread, a worker or the loop.
 *
 * Failure travels with the data: the runner checks the chain's status and the inputs' spoil marks,
 * and spoils the outputs of what it does not run. Steps that conflict are already ordered, so the
 * marks need no ordering of their own. */
#ifndef EVG_TASK_H
#define EVG_TASK_H

#include "backend/backend.h"

/* Shared by the steps of one chain. */
struct chain_status {
    /* 0, or why steps are skipped from now on. Set once, by a runner or by the loop. */
    atomic_int halt;
    /* A function of the caller's is running, or about to, off the loop. The runner sets this and
     * then loads halt; a cancel sets halt and then loads this. So either the function is skipped,
     * or the loop knows to wait for it. */
    atomic_bool calling;
};

enum {
    ACCESS_READ = 1 << 0,
    ACCESS_WRITE = 1 << 1,  /* is ordered as a write */
    ACCESS_SPOILS = 1 << 2, /* spoils the buffer unless it succeeds */
    ACCESS_MENDS = 1 << 3,  /* writes all of it */
    /* Only for the loop, which keeps BUF_UNWRITTEN by them. With both, the discard came first. */
    ACCESS_DISCARDS = 1 << 4,
    ACCESS_STORES = 1 << 5, /* writes at least a byte, or all of an empty buffer */
    ACCESS_SCRATCH = 1 << 6 /* is a graph's own use of its scratch */
};

struct access {
    atomic_bool *spoiled;
    uint32_t flags;
};

#define MAX_ACCESSES ((1U << 24) - 1)

/* The loop fills it in; the runner writes only result and code, and those only on failure. */
struct task {
    struct be_command command;
    struct chain_status *chain;
    struct access *accesses;
    union {
        uint64_t first_use; /* until it is handed over: see evg_find_blocker() */
        uint64_t point;
    };
    int result, code;
    float expected; /* nanoseconds that it should take; at least 1 */
    uint32_t access_count : 24;
    uint32_t wait_count : 3;
    bool awaited : 1; /* the loop must hear when exactly this point is reached */
    bool sampled : 1; /* the loop wants to know when it ran */
    bool timed : 1;   /* ... by the device's own clock. It is awaited, as is the task before it */
    bool gather : 1;  /* an upload whose runner first copies a third argument into the second */
};

static inline uint64_t task_expected(const struct task *task)
{
    return (uint64_t)(int64_t)task->expected;
}

static inline void chain_halt(struct chain_status *chain, int status)
{
    int none = 0;

    atomic_compare_exchange_strong(&chain->halt, &none, status);
}

/* BE_OK if the task is to run. For a spoiled input, code is its place among the accesses plus 1. */
static inline struct be_result task_admit(const struct task *task)
{
    int halt = atomic_load(&task->chain->halt);

    if (UNLIKELY(halt))
        return (struct be_result){halt, 0};
    for (uint32_t i = 0; i < task->access_count; i++) {
        const struct access *access = &task->accesses[i];

        if (access->flags & ACCESS_READ &&
            UNLIKELY(atomic_load_explicit(access->spoiled, memory_order_relaxed)))
            return (struct be_result){EVGPU_EDEPEND, (int)i + 1};
    }
    return BE_OK;
}

void evg_task_fail(struct task *task, struct be_result result);

/* Records how the task went, whether it ran or not. */
static inline void task_conclude(struct task *task, struct be_result result)
{
    if (UNLIKELY(result.status)) {
        evg_task_fail(task, result);
        return;
    }
    for (uint32_t i = 0; i < task->access_count; i++) {
        const struct access *access = &task->accesses[i];

        if (access->flags & ACCESS_MENDS &&
            UNLIKELY(atomic_load_explicit(access->spoiled, memory_order_relaxed)))
            atomic_store_explicit(access->spoiled, false, memory_order_relaxed);
    }
}

/* task_admit() for a function of the caller's. Whatever it says, evg_task_end_call() follows. */
struct be_result evg_task_begin_call(struct task *task);
/* True if the chain is halted, so that its done may be waiting for this: tell the loop. */
bool evg_task_end_call(struct task *task);

#endif
