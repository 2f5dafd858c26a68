/* A waiter's thread: it sleeps in the driver on its timeline's oldest awaited marker, and publishes
 * that point or loses the device. One for each timeline, so that a slow stream never delays the
 * completions of a fast one. */
#include "exec/async/waiter.h"

#include "base/clock.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

enum { AWAKE, ASLEEP, ABANDONED };

void evg_waiter_add(struct waiter *waiter, struct marker *marker)
{
    marker->refs++;
    atomic_fetch_add(&waiter->timeline->engine->sleeping_markers, 1);
    if (waiter->first) {
        waiter->last->next = marker;
    } else {
        waiter->first = marker;
        pthread_cond_signal(&waiter->wake);
    }
    waiter->last = marker;
}

static void remove_first(struct waiter *waiter)
{
    struct marker *marker = waiter->first;

    waiter->first = marker->next;
    atomic_fetch_sub(&waiter->timeline->engine->sleeping_markers, 1);
    evg_marker_unref(waiter->timeline, marker);
}

/* False if the waiter was abandoned meanwhile: then its timeline and its device are gone. */
static bool await(struct waiter *waiter, struct be_marker *marker, struct be_result *result)
{
    struct engine *engine = waiter->timeline->engine;
    const struct backend *backend = engine->dev->backend;

    if (engine->policy->mode == EVGPU_WAIT_SPIN) {
        while ((*result = backend->query(marker)).status == BE_PENDING && !engine_lost(engine))
            sched_yield();
        return true;
    }
    atomic_store(&waiter->state, ASLEEP);
    *result = backend->sync(marker);
    if (atomic_exchange(&waiter->state, AWAKE) != ABANDONED)
        return true;
    backend->marker_free(marker); /* it was left to this thread */
    return false;
}

/* The device says how long the task took; it is placed to end when that was seen. Until now the
 * interval has held the time at which the task was issued. */
static void measure(struct waiter *waiter, const struct marker *marker)
{
    struct interval *ran = &point_data(waiter->timeline, marker->point)->ran;
    uint64_t now = clock_now(), since = min_u64(max_u64(ran->start, waiter->last_end), now);
    uint64_t length = evg_marker_elapsed(waiter->timeline->engine, marker, now - since);

    ran->start = max_u64(now - min_u64(length, now), waiter->last_end);
    ran->end = waiter->last_end = ran->start + length;
}

/* Publishes and drops the first marker, if that has finished. Then waits for one; NULL to stop. */
static struct marker *advance(struct waiter *waiter, const struct marker *finished)
{
    struct timeline *timeline = waiter->timeline;

    pthread_mutex_lock(&timeline->lock);
    if (finished)
        timeline_publish(timeline, finished->point);
    while (waiter->first && waiter->first->point <= atomic_load(&timeline->finished))
        remove_first(waiter);
    while (!waiter->first && !waiter->stopping)
        pthread_cond_wait(&waiter->wake, &timeline->lock);
    struct marker *marker = waiter->stopping ? NULL : waiter->first;
    pthread_mutex_unlock(&timeline->lock);
    return marker;
}

static void *watch(void *arg)
{
    struct waiter *waiter = arg;
    struct engine *engine = waiter->timeline->engine;
    struct marker *marker = advance(waiter, NULL);
    struct be_visit visit;

    if (!marker)
        return NULL;

    struct be_result result = be_enter(engine->dev, &visit);

    while (marker && !result.status && !engine_lost(engine)) {
        if (!await(waiter, marker->handle, &result)) {
            free(waiter);
            return NULL;
        }
        if (!result.status && marker->start && !engine_lost(engine))
            measure(waiter, marker);
        if (!result.status)
            marker = advance(waiter, marker);
    }
    if (result.status)
        evg_engine_lose(engine, result);
    be_leave(engine->dev, &visit);
    return NULL;
}

int evg_waiter_start(struct timeline *timeline)
{
    struct waiter *waiter = malloc(sizeof *waiter);

    if (!waiter)
        return ENOMEM;
    *waiter = (struct waiter){.timeline = timeline, .wake = PTHREAD_COND_INITIALIZER};

    int error = evg_thread_start(&waiter->thread, "evgpu-waiter", &timeline->engine->affinity,
                                 watch, waiter);

    if (error)
        free(waiter);
    else
        timeline->waiter = waiter;
    return error;
}

/* False if the thread has been left to the driver, and now owns its struct. */
static bool end_thread(struct waiter *waiter, struct engine *engine)
{
    pthread_t thread = waiter->thread;
    uint64_t since = clock_now();

    while (pthread_tryjoin_np(thread, NULL) != 0) {
        uint64_t waited = clock_now() - since;
        int asleep = ASLEEP;

        if (engine_lost(engine) && (waited > WAITER_PATIENCE || atomic_load(&engine->abandoned)) &&
            atomic_compare_exchange_strong(&waiter->state, &asleep, ABANDONED)) {
            pthread_detach(thread);
            atomic_store(&engine->abandoned, true);
            return false;
        }
        clock_sleep(clock_backoff(waited));
    }
    return true;
}

void evg_waiter_stop(struct timeline *timeline)
{
    struct waiter *waiter = timeline->waiter;

    pthread_mutex_lock(&timeline->lock);
    waiter->stopping = true;
    pthread_cond_signal(&waiter->wake);
    /* From here the thread takes no other marker, so if it is left asleep it is on this one. */
    struct marker *left = waiter->first;
    pthread_mutex_unlock(&timeline->lock);

    if (end_thread(waiter, timeline->engine)) {
        left = waiter->first;
        pthread_cond_destroy(&waiter->wake);
        free(waiter);
    } else {
        left->handle = NULL; /* the sleeper is still in it, so it must not be destroyed */
    }
    for (struct marker *next; left; left = next) {
        next = left->next;
        atomic_fetch_sub(&timeline->engine->sleeping_markers, 1);
        evg_marker_unref(timeline, left);
    }
}
