/* How tasks get from the loop to a submitter: the thread that gives them to the back end. A
 * synchronous device has one for each timeline; any other has one for all. */
#ifndef EVG_RING_H
#define EVG_RING_H

#include "exec/timeline.h"

/* One producer, the loop, and one consumer. It never fills: a timeline holds at most the engine's
 * depth in tasks. */
struct ring {
    struct task **tasks;
    uint64_t mask;
    CACHE_GAP(gap1);
    uint64_t staged, flushed; /* loop */
    CACHE_GAP(gap2);
    _Atomic uint64_t tail; /* the loop stores flushed here, and then wakes the submitter */
    CACHE_GAP(gap3);
    uint64_t head, prefetched; /* submitter */
    CACHE_GAP(gap4);
};

struct submitter {
    struct engine *engine;
    pthread_t thread;
    /* The urgent ring is served first. Its tasks wait for none of the other's, and it is flushed
     * first, so whatever a task waits for has been issued before it. */
    struct ring ordinary, urgent;
    atomic_bool stopping;
    struct eventcount wake;
    /* The submitter clears this and then loads tail; the loop stores tail and then loads this. */
    atomic_bool dozing;
    CACHE_GAP(gap1);
    struct spinner idling, waiting; /* the submitter's own */
    CACHE_GAP(gap2);
};

/* Starts a thread that runs serve on the new submitter. 0 or an errno value. */
int evg_submitter_new(struct engine *engine, uint64_t ordinary, uint64_t urgent,
                      void *(*serve)(void *submitter), struct submitter **out);
void evg_submitter_free(struct submitter *submitter);
/* On the submitter. Each waits for news: the first only while that pays, and says if it came; the
 * second for no longer than limit, unless that is 0. */
bool evg_submitter_spin(struct submitter *submitter);
void evg_submitter_sleep(struct submitter *submitter, uint64_t limit);

/* ---- On the loop ---- */

/* The submitter sees the task after submitter_flush(). */
static inline void ring_stage(struct ring *ring, struct task *task)
{
    ring->tasks[ring->staged++ & ring->mask] = task;
}

static inline void ring_flush(struct ring *ring)
{
    if (ring->flushed == ring->staged)
        return;
    ring->flushed = ring->staged;
    atomic_store(&ring->tail, ring->staged);
}

/* Unless it must wake, a dozing submitter is left to doze, and the result is false. */
static inline bool submitter_flush(struct submitter *submitter, bool must_wake)
{
    ring_flush(&submitter->urgent);
    ring_flush(&submitter->ordinary);
    if (!must_wake && atomic_load(&submitter->dozing))
        return false;
    eventcount_wake(&submitter->wake);
    return true;
}

/* ---- On the submitter ---- */

static inline bool ring_has_tasks(const struct ring *ring)
{
    return atomic_load(&ring->tail) != ring->head;
}

static inline bool submitter_has_news(const struct submitter *submitter)
{
    return ring_has_tasks(&submitter->ordinary) || ring_has_tasks(&submitter->urgent) ||
           atomic_load(&submitter->stopping);
}

static inline struct task *ring_at(const struct ring *ring, uint64_t index)
{
    return ring->tasks[index & ring->mask];
}

/* Takes the first task; tail is a value of the ring's that is past it. Tasks come from the loop's
 * cache, and a miss costs more than several quick ones do, so the next few are prefetched. */
static inline struct task *ring_take(struct ring *ring, uint64_t tail)
{
    enum { LOOK_AHEAD = 12 };
    uint64_t next = max_u64(ring->prefetched, ring->head);

    for (; next < min_u64(tail, ring->head + LOOK_AHEAD); next++) {
        const char *task = (const char *)ring_at(ring, next);

        __builtin_prefetch(task);
        __builtin_prefetch(task + 64);
        __builtin_prefetch(task + 128); /* what its command points to */
    }
    ring->prefetched = next;
    return ring_at(ring, ring->head++);
}

#endif
