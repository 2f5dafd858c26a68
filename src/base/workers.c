/* Worker threads and their queue. Any thread. */
#include "base/workers.h"

#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>

#define UNRANKED rank_of(0, 0)

static _Thread_local const struct workers *own_workers;

void evg_workers_init(struct workers *workers, const char *name, uint32_t limit)
{
    pthread_condattr_t monotonic;

    *workers = (struct workers){.name = name, .limit = limit, .wakes_at = NEVER};
    evg_affinity_get(&workers->affinity);
    line_init(&workers->due);
    pthread_mutex_init(&workers->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&workers->wake, &monotonic);
    pthread_cond_init(&workers->drained, NULL);
    pthread_condattr_destroy(&monotonic);
}

static bool unqueue(struct workers *workers, struct job *job)
{
    if (job->state == JOB_IDLE)
        return false;
    if (job->state == JOB_LATER) {
        evg_tree_remove(&workers->later, &job->ticket.node);
    } else {
        line_leave(&workers->due, &job->ticket);
        workers->due_count--;
    }
    job->state = JOB_IDLE;
    return true;
}

static void make_due(struct workers *workers, struct job *job, uint64_t rank)
{
    unqueue(workers, job);
    job->state = JOB_DUE;
    /* A line keeps equal ranks in order only at the default priority. */
    if (rank != UNRANKED && rank == rank_of(rank_priority(rank), 0))
        rank = rank_of(rank_priority(rank), ++workers->turns);
    job->ticket.rank = rank;
    line_join(&workers->due, &job->ticket);
    workers->due_count++;
}

static bool drained(const struct workers *workers)
{
    return !workers->busy && !workers->due_count && !workers->later.root;
}

/* Returns the first job that is due, or else NULL with *time set to when one will be. A delayed job
 * joins the end of the line when its time comes, so that jobs which poll cannot starve the
 * others. */
static struct job *next_job(struct workers *workers, uint64_t *time)
{
    struct tree_node *first = evg_tree_first(&workers->later);

    if (first && (workers->hurried || first->key <= clock_now()))
        make_due(workers, CONTAINER_OF(first, struct job, ticket.node), UNRANKED);
    while (workers->due_count) {
        struct job *job = CONTAINER_OF(line_first(&workers->due), struct job, ticket);

        if (!job->latest || job->ticket.rank & RANK_LATE || job->latest >= clock_now())
            return job;
        make_due(workers, job, rank_late(job->ticket.rank));
    }
    *time = first ? first->key : NEVER;
    return NULL;
}

static void sleep_until(struct workers *workers, uint64_t time)
{
    struct timespec until = clock_timespec(time);

    workers->wakes_at = time;
    if (time == NEVER)
        pthread_cond_wait(&workers->wake, &workers->lock);
    else
        pthread_cond_timedwait(&workers->wake, &workers->lock, &until);
}

static void *work(void *arg)
{
    struct workers *workers = arg;

    own_workers = workers;
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping) {
        uint64_t time = NEVER;
        struct job *job = next_job(workers, &time);

        if (!job) {
            if (workers->hurried)
                pthread_cond_broadcast(&workers->drained);
            sleep_until(workers, time);
            continue;
        }
        unqueue(workers, job);
        workers->busy++;
        pthread_mutex_unlock(&workers->lock);
        job->run(job);
        pthread_mutex_lock(&workers->lock);
        workers->busy--;
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static int add_thread(struct workers *workers)
{
    if (workers->count == workers->capacity) {
        pthread_t *threads = reallocarray(workers->threads, workers->limit, sizeof *threads);

        if (!threads)
            return ENOMEM;
        workers->threads = threads;
        workers->capacity = workers->limit;
    }

    int error = evg_thread_start(&workers->threads[workers->count], workers->name,
                                 &workers->affinity, work, workers);

    if (!error)
        workers->count++;
    return error;
}

int evg_workers_start(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    int error = workers->count ? 0 : add_thread(workers);
    pthread_mutex_unlock(&workers->lock);
    return error;
}

/* Returns whether a sleeping thread has to be told. */
static bool enqueue(struct workers *workers, struct job *job, uint64_t time, uint64_t rank)
{
    if (job->state == JOB_DUE || (job->state == JOB_LATER && job->ticket.node.key <= time))
        return false;
    if (!time) {
        make_due(workers, job, rank);
        return true;
    }
    unqueue(workers, job);
    job->state = JOB_LATER;
    evg_tree_add(&workers->later, &job->ticket.node, time);
    return time < workers->wakes_at;
}

static int post(struct workers *workers, struct job *job, uint64_t time, uint64_t rank)
{
    int error = 0;
    bool tell = false;

    pthread_mutex_lock(&workers->lock);

    /* A job that posts another is about to return, so its thread runs that one with no wake-up. */
    bool follows = own_workers == workers && !time && !workers->due_count;

    if (!follows && workers->count < workers->limit &&
        workers->busy + workers->due_count >= workers->count)
        error = add_thread(workers);
    if (workers->count) {
        error = 0;
        tell = enqueue(workers, job, time, rank) && !follows;
    }
    pthread_mutex_unlock(&workers->lock);
    if (tell)
        pthread_cond_signal(&workers->wake);
    return error;
}

int evg_workers_post(struct workers *workers, struct job *job, uint64_t time)
{
    return post(workers, job, time, UNRANKED);
}

int evg_workers_post_ranked(struct workers *workers, struct job *job, uint64_t rank)
{
    return post(workers, job, 0, rank);
}

void evg_workers_rerank(struct workers *workers, struct job *job, uint64_t rank, uint64_t latest)
{
    pthread_mutex_lock(&workers->lock);
    if (job->state == JOB_DUE) {
        job->latest = latest;
        if (rank != (job->ticket.rank & ~RANK_IN_TREE))
            make_due(workers, job, rank);
    }
    pthread_mutex_unlock(&workers->lock);
}

void evg_workers_widen(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->limit++;
    if (workers->busy + workers->due_count > workers->count)
        (void)add_thread(workers); /* else the next post tries again */
    pthread_mutex_unlock(&workers->lock);
}

bool evg_workers_cancel(struct workers *workers, struct job *job)
{
    pthread_mutex_lock(&workers->lock);
    bool was_queued = unqueue(workers, job);
    if (workers->hurried)
        pthread_cond_broadcast(&workers->drained);
    pthread_mutex_unlock(&workers->lock);
    return was_queued;
}

void evg_workers_flush(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->hurried++;
    while (!drained(workers)) {
        pthread_cond_broadcast(&workers->wake);
        pthread_cond_wait(&workers->drained, &workers->lock);
    }
    workers->hurried--;
    pthread_mutex_unlock(&workers->lock);
}

void evg_workers_stop(struct workers *workers)
{
    evg_workers_flush(workers);
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
    for (uint32_t i = 0; i < workers->count; i++)
        pthread_join(workers->threads[i], NULL);
    free(workers->threads);
    pthread_cond_destroy(&workers->drained);
    pthread_cond_destroy(&workers->wake);
    pthread_mutex_destroy(&workers->lock);
}
