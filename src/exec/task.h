/* A step as its runner sees it. The runner is a stream's thread, a worker or the loop.
 *
 * Failure travels with the data: the runner checks the chain's status and the inputs' spoil marks,
 * and spoils the outputs of what it does not run. It also clears memory that still has another
 * buffer's bytes. Steps that conflict are already ordered, so the marks need no ordering of their
 * own. */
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
    MARK_SPOILED = 1 << 0,
    MARK_SECOND_HAND = 1 << 1, /* with MARK_SPOILED: through another wrap that overlaps it */
    MARK_STALE = 1 << 2        /* it must read as zero, but has not been cleared yet */
};

/* The MARK_* bits of a buffer's memory: one byte, or one for each part. Not to be confused with
 * markers, which are a driver's events. */
struct marks {
    atomic_uchar *of;
    struct be_arg memory; /* the loop sets it before any step on that memory starts */
    size_t part_size;
};

enum {
    ACCESS_READ = 1 << 0,
    ACCESS_WRITE = 1 << 1,    /* is ordered as a write */
    ACCESS_SPOILS = 1 << 2,   /* spoils the buffer unless it succeeds */
    ACCESS_MENDS = 1 << 3,    /* is declared to write all of it, so success removes a spoil mark */
    ACCESS_COVERS = 1 << 4,   /* is known to leave none of the old bytes, as a copy or a fill is */
    ACCESS_DISCARDS = 1 << 5, /* with ACCESS_STORES, the discard came first */
    ACCESS_STORES = 1 << 6,   /* a write whose step has work to do, or of all of an empty buffer */
    ACCESS_SCRATCH = 1 << 7,  /* is a graph's own use of its scratch */
    ACCESS_MUTABLE = 1 << 11, /* is passed as a pointer that is not const */
    ACCESS_IMPLIED = 1 << 12, /* is of a buffer that the caller named only through a group */
    /* For memory that reads as zero until it is written. See steps/clear.c. */
    ACCESS_STALES = 1 << 8, /* its discard leaves the memory stale */
    ACCESS_CLEARS = 1 << 9, /* its runner first clears the memory, if that is stale */
    ACCESS_TRUSTS = 1 << 10 /* relies on an earlier step's clearing; fails if it is stale */
};

struct access {
    const struct marks *marks;
    uint32_t index; /* in marks */
    uint32_t flags;
};

static inline unsigned mark_get(const struct marks *marks, size_t index)
{
    return atomic_load_explicit(&marks->of[index], memory_order_relaxed);
}

/* Only one thread at a time changes a mark. An unchanged mark is not stored, since other threads
 * read its cache line. */
static inline void mark_change(const struct marks *marks, size_t index, unsigned off, unsigned on)
{
    unsigned mark = mark_get(marks, index), changed = (mark & ~off) | on;

    if (changed != mark)
        atomic_store_explicit(&marks->of[index], (unsigned char)changed, memory_order_relaxed);
}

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
    bool awaited : 1; /* the loop must learn when exactly this point is reached */
    bool sampled : 1; /* the loop wants its start and end times */
    bool timed : 1;   /* by the device's clock. It and the task before it are awaited */
    bool clears : 1;  /* one of its accesses has ACCESS_CLEARS */
    bool gather : 1;  /* a staged upload: its runner first copies argument 2 to argument 1 */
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

/* Returns BE_OK if the task is to run, or else why it is skipped. For a spoiled input, code is that
 * access's index plus 1. */
static inline struct be_result task_admit(const struct task *task)
{
    int halt = atomic_load(&task->chain->halt);

    if (UNLIKELY(halt))
        return (struct be_result){halt, 0};
    for (uint32_t i = 0; i < task->access_count; i++) {
        const struct access *access = &task->accesses[i];
        unsigned refused = (access->flags & ACCESS_READ ? MARK_SPOILED : 0U) |
                           (access->flags & ACCESS_TRUSTS ? MARK_STALE : 0U);

        if (refused && UNLIKELY(mark_get(access->marks, access->index) & refused))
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
        unsigned off = access->flags & ACCESS_MENDS ? MARK_SPOILED | MARK_SECOND_HAND : 0U, on = 0;

        if (access->flags & ACCESS_STORES)
            off |= MARK_STALE;
        else if (access->flags & ACCESS_STALES)
            on = MARK_STALE;
        if (off | on)
            mark_change(access->marks, access->index, off, on);
    }
}

/* task_admit() for a function of the caller's. Whatever it says, evg_task_end_call() follows. */
struct be_result evg_task_begin_call(struct task *task);
/* Returns true if the chain is halted. Its done may then be waiting for this function to return, so
 * the runner must wake the loop. */
bool evg_task_end_call(struct task *task);

#endif
