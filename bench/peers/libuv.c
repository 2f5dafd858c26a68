/* libuv as a peer: uv_queue_work() in libuv's own loop, with requests allocated once and the
 * thread pool sized for the work. */
#include "measure/meter.h"
#include "peers/host_work.h"

#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

struct request {
    _Alignas(64) uv_work_t work;
    struct host_work *host;
    struct job *job;
};

struct pool {
    uv_loop_t *loop;
    struct host_work *host;
    struct request *requests;
};

static void check(int status)
{
    if (status < 0)
        trial_fail("libuv: %s", uv_strerror(status));
}

static void *loop_open(const struct trial *trial)
{
    uv_loop_t *loop = must_calloc(1, sizeof *loop);

    (void)trial;
    check(uv_loop_init(loop));
    return loop;
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = poll->data;

    (void)events;
    check(status);
    watch->fn(watch->arg);
}

static void *loop_poll(void *native, struct watch *watch)
{
    uv_poll_t *poll = must_calloc(1, sizeof *poll);

    check(uv_poll_init(native, poll, watch->fd));
    poll->data = watch;
    check(uv_poll_start(poll, UV_READABLE, on_readable));
    return poll;
}

static void on_closed(uv_handle_t *handle)
{
    free(handle);
}

static void loop_unpoll(void *handle)
{
    uv_close(handle, on_closed);
}

static void loop_turn(void *native)
{
    uv_run(native, UV_RUN_DEFAULT);
}

static void loop_break(void *native)
{
    uv_stop(native);
}

static void loop_close(void *native)
{
    uv_run(native, UV_RUN_DEFAULT);
    check(uv_loop_close(native));
    free(native);
}

static const struct loop_ops libuv_loop = {loop_open,  loop_poll,  loop_unpoll, loop_turn,
                                           loop_break, loop_close, NULL};

/* The user's own setting stands, unless the trial has one or jobs would race for the counter. */
static void size_pool(const struct trial *trial)
{
    char threads[16];

    snprintf(threads, sizeof threads, "%u", host_work_threads(trial));
    setenv("UV_THREADPOOL_SIZE", threads, trial->threads || trial->workload == TRACKED);
}

static void *peer_open(const struct bench *bench)
{
    const struct trial *trial = bench->trial;
    struct pool *pool = must_calloc(1, sizeof *pool);

    size_pool(trial);
    pool->loop = bench->loop->native;
    pool->host = host_work_new(bench);
    pool->requests = aligned_alloc(_Alignof(struct request), trial->depth * sizeof *pool->requests);
    if (!pool->requests)
        trial_fail("out of memory");
    for (unsigned i = 0; i < trial->depth; i++) {
        pool->requests[i] = (struct request){.host = pool->host, .job = &bench->jobs[i]};
        bench->jobs[i].own = &pool->requests[i];
    }
    return pool;
}

static void on_work(uv_work_t *work)
{
    struct request *request = (struct request *)work;

    host_work_run(request->host, request->job);
}

static void after_work(uv_work_t *work, int status)
{
    check(status);
    job_done(((struct request *)work)->job);
}

static void peer_submit(void *self, struct job *job)
{
    check(uv_queue_work(((struct pool *)self)->loop, job->own, on_work, after_work));
}

static void peer_fetch(void *self, struct job *job, void *into)
{
    host_work_fetch(((struct pool *)self)->host, job, into);
}

static void peer_close(void *self)
{
    struct pool *pool = self;

    host_work_free(pool->host);
    free(pool->requests);
    free(pool);
}

const struct peer_ops libuv_peer = {&libuv_loop, peer_open, peer_submit, peer_fetch, peer_close};

/* ---- With no harness ---- */

static struct {
    uint64_t ended;
    bool stopping;
} bare;

static void do_nothing(uv_work_t *work)
{
    (void)work;
}

static void resubmit(uv_work_t *work, int status)
{
    check(status);
    bare.ended++;
    if (!bare.stopping)
        check(uv_queue_work(work->loop, work, do_nothing, resubmit));
}

static void on_time_up(uv_timer_t *timer)
{
    (void)timer;
    bare.stopping = true;
}

static void resubmit_for(uv_timer_t *timer, uv_work_t *works, unsigned depth, double seconds)
{
    bare.ended = 0;
    bare.stopping = false;
    uv_update_time(timer->loop);
    check(uv_timer_start(timer, on_time_up, (uint64_t)(seconds * 1000), 0));
    for (unsigned i = 0; i < depth; i++)
        check(uv_queue_work(timer->loop, &works[i], do_nothing, resubmit));
    uv_run(timer->loop, UV_RUN_DEFAULT);
}

void libuv_bare_run(const struct trial *trial, double *figures)
{
    uv_work_t *works = aligned_alloc(64, trial->depth * sizeof(struct request));
    uv_loop_t *loop = loop_open(trial);
    struct reading start;
    uv_timer_t timer;

    if (!works)
        trial_fail("out of memory");
    size_pool(trial);
    check(uv_timer_init(loop, &timer));
    resubmit_for(&timer, works, trial->depth, trial->warmup);
    start = meter_read();
    resubmit_for(&timer, works, trial->depth, trial->seconds);
    meter_report(&start, bare.ended, figures);
    uv_close((uv_handle_t *)&timer, NULL);
    loop_close(loop);
    free(works);
}
