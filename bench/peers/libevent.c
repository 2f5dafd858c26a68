/* libevent alone as a peer: worker threads on a condition variable, and one event_active() for
 * each batch of ended jobs. A lone worker takes its whole queue at once. */
#include "peers/host_work.h"
#include "peers/inbox.h"

#include <event2/event.h>
#include <event2/thread.h>
#include <pthread.h>
#include <stdlib.h>

struct pool {
    struct host_work *host;
    struct event *ended;
    pthread_t *threads;
    unsigned thread_count;
    char gap[64];
    /* Under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t queued;
    struct job *first, **last;
    unsigned sleepers;
    bool closing;
    char second_gap[64];
    struct inbox inbox;
};

static struct job *take(struct pool *pool)
{
    struct job *job;

    pthread_mutex_lock(&pool->lock);
    while (!pool->first && !pool->closing) {
        pool->sleepers++;
        pthread_cond_wait(&pool->queued, &pool->lock);
    }
    job = pool->first;
    pool->first = NULL;
    if (job && pool->thread_count > 1) {
        pool->first = job->next;
        job->next = NULL;
    }
    if (!pool->first)
        pool->last = &pool->first;
    pthread_mutex_unlock(&pool->lock);
    return job;
}

static void *worker(void *arg)
{
    struct pool *pool = arg;
    struct job *next = take(pool);

    while (next) {
        struct job *job = next;

        next = job->next;
        host_work_run(pool->host, job);
        if (inbox_push(&pool->inbox, job))
            event_active(pool->ended, EV_READ, 0);
        if (!next)
            next = take(pool);
    }
    return NULL;
}

static void on_ended(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    inbox_deliver(arg);
}

/* An event that other threads keep activating would starve the timers, unless each pass over
 * the active ones is given an end. */
static void *loop_open(const struct trial *trial)
{
    static const struct timeval longest_pass = {0, 200};
    struct event_config *config;
    struct event_base *base;

    (void)trial;
    if (evthread_use_pthreads())
        trial_fail("libevent has no thread support");
    config = event_config_new();
    if (!config || event_config_set_max_dispatch_interval(config, &longest_pass, 16, 0))
        trial_fail("cannot configure an event base");
    base = event_base_new_with_config(config);
    event_config_free(config);
    if (!base)
        trial_fail("cannot make an event base");
    return base;
}

static const struct loop_ops threaded_loop = {
    loop_open, libevent_watch, libevent_unwatch, libevent_run, libevent_stop, libevent_close, NULL};

static void *peer_open(const struct bench *bench)
{
    struct pool *pool = must_calloc(1, sizeof *pool);

    pool->host = host_work_new(bench);
    pool->ended = event_new(bench->loop->native, -1, 0, on_ended, &pool->inbox);
    if (!pool->ended)
        trial_fail("cannot make an event");
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->queued, NULL);
    pool->last = &pool->first;
    pool->thread_count = host_work_threads(bench->trial);
    pool->threads = must_calloc(pool->thread_count, sizeof *pool->threads);
    for (unsigned i = 0; i < pool->thread_count; i++)
        if (pthread_create(&pool->threads[i], NULL, worker, pool))
            trial_fail("cannot start a thread");
    return pool;
}

static void peer_submit(void *self, struct job *job)
{
    struct pool *pool = self;
    bool wake;

    job->next = NULL;
    pthread_mutex_lock(&pool->lock);
    *pool->last = job;
    pool->last = &job->next;
    wake = pool->sleepers > 0;
    if (wake)
        pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
    if (wake)
        pthread_cond_signal(&pool->queued);
}

static void peer_fetch(void *self, struct job *job, void *into)
{
    host_work_fetch(((struct pool *)self)->host, job, into);
}

static void peer_close(void *self)
{
    struct pool *pool = self;

    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->queued);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    event_free(pool->ended);
    host_work_free(pool->host);
    free(pool->threads);
    free(pool);
}

const struct peer_ops libevent_peer = {&threaded_loop, peer_open, peer_submit, peer_fetch,
                                       peer_close};
