/* A waiter's thread. Each stream has a waiter, so that a slow one never delays the
 * news of a fast one. The thread starts with the stream's first work. */
#include "exec/async/waiter.h"

#include <sched.h>
#include <stdlib.h>

enum { AWAKE, ASLEEP, ABANDONED };

/* ---- On the waiter's thread ---- */

static bool has_markers(void *waiter)
{
    return atomic_load(&((struct waiter *)waiter)->first);
}

/* NULL if the thread is to stop. */
static struct marker *await_oldest(struct waiter *waiter)
{
    if (!has_markers(waiter))
        evg_spin(&waiter->idling, has_markers, waiter);
    pthread_mutex_lock(&waiter->lock);
    while (!waiter->first && !waiter->stopping)
        pthread_cond_wait(&waiter->wake, &waiter->lock);
    struct marker *marker = waiter->stopping ? NULL : waiter->first;
    pthread_mutex_unlock(&waiter->lock);
    return marker;
}

struct question {
    struct waiter *waiter;
    const struct marker *marker;
    struct be_result answer;
    uint64_t asked_at;
};

static bool is_answered(void *arg)
{
    struct question *question = arg;

    question->answer = evg_marker_query(question->waiter, question->marker);
    return question->answer.status != BE_PENDING;
}

/* is_answered(), at most once in QUERY_GAP. Each query takes a lock in the driver that the
 * submitter needs too. */
static bool is_answered_in_time(void *arg)
{
    struct question *question = arg;
    uint64_t now = clock_now();

    if (now < question->asked_at + QUERY_GAP)
        return false;
    question->asked_at = now;
    return is_answered(question);
}

static bool gives_up(const struct waiter *waiter)
{
    return engine_dead(waiter->engine) || atomic_load(&waiter->stopping);
}

/* Leaves the answer pending only if the thread is to stop. Returns false if the waiter was
 * abandoned meanwhile: then its timeline and its engine are gone. */
static bool await_end(struct question *question)
{
    struct waiter *waiter = question->waiter;
    const struct marker *marker = question->marker;
    const struct backend *backend = waiter->engine->dev->backend;
    uint64_t began = max_u64(marker->queued_at, waiter->last_end);

    if (waiter->engine->policy->mode == EVGPU_WAIT_SPIN) {
        while (!is_answered(question) && !gives_up(waiter))
            sched_yield();
        return true;
    }
    if (began + marker->expected < clock_now() + NEAR_END &&
        (is_answered_in_time(question) || evg_spin(&waiter->asking, is_answered_in_time, question)))
        return true;
    atomic_store(&waiter->state, ASLEEP);
    question->answer = backend->sync(marker->handle);
    if (atomic_exchange(&waiter->state, AWAKE) == ABANDONED)
        return false;
    question->answer = evg_waiter_heed(waiter, question->answer);
    /* A wait that has failed does not show that the work has ended. */
    if (UNLIKELY(question->answer.status) && waiter->timeline)
        while (!gives_up(waiter) && !is_answered(question))
            clock_sleep(clock_backoff(clock_now() - began));
    return true;
}

/* Returns the newest marker that has completed. *expected gets the sum of the estimates up to
 * it. */
static struct marker *find_newest_ended(struct waiter *waiter, struct marker *ended,
                                        uint64_t *expected)
{
    pthread_mutex_lock(&waiter->lock);
    const struct marker *last = waiter->last;
    pthread_mutex_unlock(&waiter->lock);

    for (*expected = ended->expected;
         ended != last && evg_marker_query(waiter, ended->next).status == 0; ended = ended->next)
        *expected += ended->next->expected;
    return ended;
}

/* The device's clock gives only the length of timed work. The interval is placed so that it ends
 * when the waiter saw the completion. */
static struct interval measure(struct waiter *waiter, const struct marker *marker,
                               struct interval guess)
{
    struct engine *engine = waiter->engine;
    uint64_t length = 0;

    if (engine_lost(engine) ||
        engine_note(engine,
                    engine->dev->backend->elapsed(marker->start->handle, marker->handle, &length))
            .status)
        return guess;

    uint64_t start = max_u64(guess.end - min_u64(length, guess.end), waiter->last_end);

    return (struct interval){start, start + length};
}

/* How much of length to put down to a later marker. The waiter sees only how long all these markers
 * took together. It was asleep on the first, so the others completed while it was waking. Each gets
 * a part in proportion to its estimate, but no more than a wake-up takes. */
static uint64_t share_of(const struct marker *later, uint64_t length, uint64_t all_expected)
{
    return min_u64((uint64_t)((double)length * (double)later->expected / (double)all_expected),
                   QUICK_TIME / 2);
}

/* Works out when the markers from first to newest ran, and writes that down for their points. */
static void note_times(struct waiter *waiter, struct marker *first, const struct marker *newest,
                       uint64_t all_expected)
{
    uint64_t now = clock_now(), start = min_u64(max_u64(first->queued_at, waiter->last_end), now);

    /* If the stream was idle, the interval includes launch and wake-up latency. Take some of it
     * off. */
    if (start > waiter->last_end)
        start += min_u64(now - start, QUICK_TIME) / 2;

    uint64_t length = now - start, end = now;

    for (const struct marker *marker = first; marker != newest; marker = marker->next)
        end -= share_of(marker->next, length, all_expected);
    for (struct marker *marker = first;; marker = marker->next) {
        marker->ran = (struct interval){start, end};
        if (marker->start)
            marker->ran = measure(waiter, marker, marker->ran);
        waiter->last_end = marker->ran.end;
        if (marker->point)
            evg_note_ran(waiter->timeline, marker->first_point, marker->point, marker->ran,
                         marker->expected);
        if (marker == newest)
            return;
        start = end;
        end += share_of(marker->next, length, all_expected);
    }
}

/* Takes the markers up to newest off the queue, and tells the loop and their listeners. */
static void publish(struct waiter *waiter, const struct marker *newest, struct be_result result)
{
    struct listener *listeners = NULL, **end = &listeners;
    bool alone = waiter->first == newest;
    uint64_t point = 0;
    unsigned counted = 0;

    pthread_mutex_lock(&waiter->lock);

    bool was_full = waiter_is_full(waiter);

    for (struct marker *marker = NULL; marker != newest; evg_marker_unref(waiter, marker)) {
        marker = waiter->first;
        waiter->first = marker->next;
        point = max_u64(point, marker->point);
        counted += marker_counts(waiter, marker);
        if (!marker->listener)
            continue;
        *end = marker->listener;
        (*end)->heard = (struct heard){result, marker->ran, alone};
        (*end)->marker = NULL;
        end = &(*end)->next;
    }
    *end = NULL;
    atomic_fetch_sub(&waiter->length, counted);
    if (!waiter->first)
        atomic_fetch_sub(&waiter->engine->busy_waiters, 1);
    if (point)
        atomic_store(&waiter->timeline->finished, point);
    pthread_mutex_unlock(&waiter->lock);

    if (point)
        doorbell_ring(&waiter->engine->mailbox->bell);
    if (point && was_full)
        eventcount_wake(&waiter->timeline->submitter->wake);
    for (struct listener *listener; (listener = listeners); listener->ended(listener))
        listeners = listener->next;
}

static void destroy(struct waiter *waiter, const struct backend *backend)
{
    for (struct marker *marker; (marker = waiter->first); evg_marker_unref(waiter, marker))
        waiter->first = marker->next;
    for (int kind = 0; kind < BE_MARKER_KINDS; kind++) {
        for (struct marker *marker; (marker = waiter->spare[kind]); free(marker)) {
            waiter->spare[kind] = marker->next;
            backend->marker_free(marker->handle);
        }
    }
    pthread_cond_destroy(&waiter->wake);
    pthread_mutex_destroy(&waiter->lock);
    free(waiter);
}

/* The thread keeps going on a device that is lost but not dead, since that work still has to
 * end. */
static void *serve(void *arg)
{
    struct waiter *waiter = arg;
    struct be_device *dev = waiter->engine->dev;
    struct be_visit visit;
    struct be_result entered = be_enter(dev, &visit);

    if (entered.status) {
        evg_engine_lose(waiter->engine, entered);
        for (uint32_t failures = 0;
             be_leave(dev, &visit), !evg_enter_to_query(waiter->engine, &visit, &failures);)
            clock_sleep(MILLISECOND);
    }
    for (struct marker *oldest; (oldest = await_oldest(waiter));) {
        struct question question = {waiter, oldest, BE_OK, 0};

        if (!await_end(&question)) {
            destroy(waiter, dev->backend);
            be_leave(dev, &visit);
            be_close(dev);
            return NULL;
        }
        if (gives_up(waiter))
            break;

        uint64_t expected = oldest->expected;
        struct marker *newest =
            question.answer.status ? oldest : find_newest_ended(waiter, oldest, &expected);

        note_times(waiter, oldest, newest, expected);
        publish(waiter, newest, question.answer);
    }
    be_leave(dev, &visit);
    return NULL;
}

/* ---- Starting and stopping ---- */

struct waiter *evg_waiter_new(struct engine *engine, struct timeline *timeline)
{
    struct waiter *waiter = malloc(sizeof *waiter);

    if (waiter)
        *waiter = (struct waiter){.engine = engine,
                                  .timeline = timeline,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .wake = PTHREAD_COND_INITIALIZER,
                                  .idling.policy = engine->policy,
                                  .asking.policy = engine->policy};
    return waiter;
}

static bool start(struct waiter *waiter)
{
    struct engine *engine = waiter->engine;

    if (evg_thread_start(&waiter->thread, "evgpu-waiter", &engine->affinity, serve, waiter))
        return false;
    pthread_mutex_lock(&engine->watchdog.lock);
    list_append(&engine->watchdog.waiters, &waiter->link);
    pthread_mutex_unlock(&engine->watchdog.lock);
    return waiter->started = true;
}

struct be_result evg_mark(struct waiter *waiter, struct be_stream *stream, enum be_marker_kind kind,
                          struct marker **out)
{
    struct engine *engine = waiter->engine;

    *out = NULL;
    if (engine_dead(engine))
        return be_status(EVGPU_ELOST);
    if (UNLIKELY(!waiter->started) && !start(waiter))
        return be_status(EVGPU_ENOMEM);

    struct be_result result = evg_marker_take(waiter, kind, out);

    if (!result.status)
        result = engine->dev->backend->mark(stream, (*out)->handle);
    if (LIKELY(!result.status))
        return result;
    evg_marker_drop(waiter, *out);
    *out = NULL;
    return waiter->timeline ? engine_note(engine, result) : evg_waiter_heed(waiter, result);
}

/* Returns false if the thread is stuck in the driver and has been abandoned. It then owns its
 * struct, and a reference to the device. Only a lost device's work, or the caller's own, can keep
 * it there. */
static bool end_thread(struct waiter *waiter)
{
    struct engine *engine = waiter->engine;
    pthread_t thread = waiter->thread;
    uint64_t since = clock_now();

    pthread_mutex_lock(&waiter->lock);
    waiter->stopping = true;
    pthread_cond_signal(&waiter->wake);
    pthread_mutex_unlock(&waiter->lock);
    be_hold(engine->dev);
    while (pthread_tryjoin_np(thread, NULL) != 0) {
        uint64_t waited = clock_now() - since;
        int asleep = ASLEEP;

        if ((waited > WAITER_PATIENCE || atomic_load(&engine->abandoned)) &&
            atomic_compare_exchange_strong(&waiter->state, &asleep, ABANDONED)) {
            pthread_detach(thread);
            atomic_store(&engine->abandoned, true);
            return false;
        }
        clock_sleep(clock_backoff(waited));
    }
    be_close(engine->dev);
    return true;
}

void evg_waiter_free(struct waiter *waiter)
{
    if (!waiter)
        return;

    struct engine *engine = waiter->engine;

    if (waiter->started) {
        pthread_mutex_lock(&engine->watchdog.lock);
        list_remove(&waiter->link);
        pthread_mutex_unlock(&engine->watchdog.lock);
    }
    if (!waiter->started || end_thread(waiter))
        destroy(waiter, engine->dev->backend);
}
