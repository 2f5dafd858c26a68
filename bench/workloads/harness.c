/* Keeps a peer under load and times it. A closed loop replaces each job as it ends. An open
 * loop starts jobs at random times whatever the peer does, and times each from when it was due. */
#include "device/work.h"
#include "measure/meter.h"
#include "measure/program.h"
#include "peers/peer.h"
#include "workloads/workloads.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Two readings of the clock cost as much as an empty chain. Where many of those are in flight,
 * only every 61st is timed: a prime, so as not to fall in step with anybody's batches. */
enum { SAMPLE_EVERY = 61, SAMPLE_FROM_DEPTH = 16 };
enum { SHARING_JOBS = 8 };

enum phase { WARMING, STARTING, TIMING, STOPPING, DRAINING };

struct load {
    const struct trial *trial;
    const struct peer_ops *ops;
    void *peer;
    struct loop *loop;
    struct job *jobs;
    enum phase phase;
    bool has_data, times_submit;
    unsigned sample_every, until_sample;
    uint64_t submitted, completed, served; /* the last leaves out jobs that were dropped */
    int phase_timer;
    int server_socket, client_socket;
    /* The open loop. */
    int arrival_timer;
    bool behind;    /* an arrival is due and no job is free */
    bool admitting; /* a job that is refused ends inside its submission */
    struct job *free_jobs;
    uint64_t next_arrival;
    unsigned short seed[3];
    /* The timed part. */
    struct reading start;
    uint64_t served_before;
    double *figures;
    uint64_t in_time;
    struct histogram latency, submitting;
};

static void submit(struct load *load, struct job *job)
{
    job->in_flight = true;
    load->submitted++;
    if (load->has_data)
        work_stamp(load->trial, job);
    if (load->times_submit && load->phase == TIMING) {
        uint64_t before = now_ns();

        load->ops->submit(load->peer, job);
        histogram_add(&load->submitting, now_ns() - before);
    } else {
        load->ops->submit(load->peer, job);
    }
}

static void submit_now(struct load *load, struct job *job)
{
    job->started = 0;
    if (--load->until_sample == 0) {
        load->until_sample = load->sample_every;
        job->started = now_ns();
    }
    submit(load, job);
}

/* As a client does, when it has had its reply. The one job is timed from on_request(). */
static void send_request(struct load *load)
{
    if (write(load->client_socket, "", 1) != 1)
        trial_fail("write: %s", strerror(errno));
}

static void on_request(void *arg)
{
    struct load *load = arg;
    char byte;

    if (read(load->server_socket, &byte, 1) != 1)
        trial_fail("read: %s", strerror(errno));
    submit_now(load, load->jobs);
}

static void open_sockets(struct load *load)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends))
        trial_fail("socketpair: %s", strerror(errno));
    load->server_socket = loop_watch(load->loop, ends[0], on_request, load);
    load->client_socket = ends[1];
}

static uint64_t take_arrival(struct load *load)
{
    uint64_t due = load->next_arrival;

    load->next_arrival += ns_of(-log(1 - erand48(load->seed)) / load->trial->rate + 0.5e-9);
    return due;
}

/* A refused job is free again at once. Refusing may take longer than the time between arrivals, so
 * each call has a limit, and leaves the rest to the next turn of the loop. */
static void admit(struct load *load, uint64_t now)
{
    load->admitting = true;
    for (unsigned i = 0; i < load->trial->depth && load->next_arrival <= now && load->free_jobs;
         i++) {
        struct job *job = load->free_jobs;

        load->free_jobs = job->next;
        job->started = take_arrival(load);
        submit(load, job);
    }
    load->admitting = false;
    load->behind = load->next_arrival <= now && !load->free_jobs;
}

static void on_arrival(void *arg)
{
    struct load *load = arg;

    if (load->phase == DRAINING) /* the timer was due in the turn in which the time ran out */
        return;
    admit(load, now_ns());
    timer_set(load->arrival_timer, load->behind ? 0 : load->next_arrival);
}

/* Arrivals that never got to start count too, with the time that they had waited so far. */
static void count_unserved(struct load *load, uint64_t now)
{
    uint64_t unserved = 0;

    admit(load, now);
    while (load->next_arrival <= now) {
        histogram_add(&load->latency, now - take_arrival(load));
        unserved++;
    }
    load->figures[UNSERVED] = (double)unserved;
    timer_set(load->arrival_timer, 0);
}

static void start_timing(struct load *load)
{
    load->phase = TIMING;
    load->loop->recording = true;
    load->served_before = load->served;
    timer_set(load->phase_timer, now_ns() + ns_of(load->trial->seconds));
    load->start = meter_read();
}

static void stop_timing(struct load *load)
{
    meter_report(&load->start, load->served - load->served_before, load->figures);
    loop_report_stalls(load->loop, load->figures);
    if (load->trial->count_threads)
        load->figures[EVGPU_THREADS] = evgpu_thread_count();
    if (load->trial->deadline_us)
        load->figures[GOODPUT] =
            (double)load->in_time / ((double)now_ns() / 1e9 - load->start.seconds);
    load->phase = STOPPING;
    if (load->trial->rate > 0)
        count_unserved(load, now_ns());
    load->phase = DRAINING;
    if (load->completed == load->submitted)
        loop_stop(load->loop);
}

/* A closed loop is timed from one completion to another, so that slow jobs are counted whole. */
static void on_phase(void *arg)
{
    struct load *load = arg;

    timer_set(load->phase_timer, 0);
    if (load->trial->rate == 0 && load->trial->depth > 0)
        load->phase = load->phase == WARMING ? STARTING : STOPPING;
    else if (load->phase == WARMING)
        start_timing(load);
    else
        stop_timing(load);
}

static void on_job_ended(struct job *job, bool served)
{
    struct load *load = job->load;
    uint64_t now = job->started ? now_ns() : 0;

    if (!job->in_flight)
        trial_fail("wrong result: a job ended twice");
    job->in_flight = false;
    load->completed++;
    load->served += served;
    if (load->has_data)
        work_check_stamp(load->trial, job);
    if (served && job->started && load->phase >= TIMING) {
        histogram_add(&load->latency, now - job->started);
        load->in_time += now - job->started <= load->trial->deadline_us * UINT64_C(1000);
    }

    if (load->phase == STARTING)
        start_timing(load);
    else if (load->phase == STOPPING && load->trial->rate == 0)
        stop_timing(load);

    if (load->phase == DRAINING) {
        if (load->completed == load->submitted)
            loop_stop(load->loop);
    } else if (load->trial->rate > 0) {
        bool was_behind = load->behind;

        job->next = load->free_jobs;
        load->free_jobs = job;
        if (load->admitting)
            return;
        admit(load, now);
        if (was_behind && !load->behind)
            timer_set(load->arrival_timer, load->next_arrival);
    } else if (load->trial->from_socket) {
        send_request(load);
    } else {
        submit_now(load, job);
    }
}

static void check_results(struct load *load)
{
    const struct trial *trial = load->trial;
    uint32_t *fetched = must_calloc(1, trial->size + sizeof *fetched);

    if (trial->workload == TRACKED || (trial->workload == LONG && !trial->deadline_us)) {
        uint64_t launches = load->completed * (trial->steps ? trial->steps : 1);

        load->ops->fetch(load->peer, NULL, fetched);
        if (*fetched != (uint32_t)launches)
            trial_fail("wrong result: the buffer counts %" PRIu32 " launches of %" PRIu64, *fetched,
                       launches);
    }
    for (unsigned i = 0; load->has_data && i < trial->depth; i++) {
        struct job *job = &load->jobs[i];

        if (!job->stamp)
            continue;
        if (trial->workload == UPLOAD)
            load->ops->fetch(load->peer, job, fetched);
        work_check_whole(trial, job, trial->workload == UPLOAD ? fetched : job->out);
    }
    free(fetched);
}

static void open_peer(struct load *load)
{
    const struct trial *trial = load->trial;
    size_t bytes = (trial->depth + 1) * sizeof *load->jobs;

    load->jobs = aligned_alloc(_Alignof(struct job), bytes);
    if (!load->jobs)
        trial_fail("out of memory");
    memset(load->jobs, 0, bytes);
    load->loop = loop_new(load->ops->loop, trial);
    load->peer = load->ops->open(&(struct bench){trial, load->loop, load->jobs, load->figures});
    for (unsigned i = 0; i < trial->depth; i++) {
        load->jobs[i].done = on_job_ended;
        load->jobs[i].load = load;
        if (work_uploads(trial))
            work_pattern(load->jobs[i].in, work_words(trial));
        if (work_downloads(trial))
            memset(load->jobs[i].out, 0, trial->size);
    }
}

static void start(struct load *load)
{
    const struct trial *trial = load->trial;

    load->phase_timer = loop_timer(load->loop, on_phase, load);
    if (trial->rate > 0) {
        for (unsigned i = 0; i < trial->depth; i++) {
            load->jobs[i].next = load->free_jobs;
            load->free_jobs = &load->jobs[i];
        }
        load->arrival_timer = loop_timer(load->loop, on_arrival, load);
        if (trial->warmup == 0)
            start_timing(load);
        load->next_arrival = now_ns();
        on_arrival(load);
    } else if (trial->from_socket) {
        open_sockets(load);
        send_request(load);
    } else {
        for (unsigned i = 0; i < trial->depth; i++)
            submit_now(load, &load->jobs[i]);
    }
    if (load->phase == WARMING)
        timer_set(load->phase_timer, now_ns() + ns_of(trial->warmup));
}

/* A first launch may compile code, and a buffer's first use may grow a pool and fault its pages
 * in. That belongs to no request, least of all to the arrivals that would pile up behind it. */
static void run_each_job_once(struct load *load)
{
    /* Long chains and batches share a few buffers, and may be slow. */
    unsigned most = load->trial->workload >= LONG ? SHARING_JOBS : load->trial->depth;

    load->phase = DRAINING;
    for (unsigned i = 0; i < load->trial->depth && i < most; i++)
        submit(load, &load->jobs[i]);
    loop_run(load->loop);
    load->phase = WARMING;
}

static bool is_light(const struct trial *trial)
{
    return trial->depth >= SAMPLE_FROM_DEPTH && trial->rate == 0 && !trial->size && !trial->steps &&
           !trial->kernel_us && !trial->deadline_us && !trial->work;
}

void harness_run(const struct trial *trial, double *figures)
{
    struct load *load = must_calloc(1, sizeof *load);

    load->trial = trial;
    load->figures = figures;
    load->ops = program.ops(trial);
    load->has_data = work_uploads(trial) || work_downloads(trial);
    load->times_submit = trial->workload == LONG || trial->workload == OWN;
    load->sample_every = is_light(trial) ? SAMPLE_EVERY : 1;
    load->until_sample = 1;
    load->seed[2] = 1;
    if (trial->count_calls)
        meter_count_syscalls();

    open_peer(load);
    if (trial->depth > 0)
        run_each_job_once(load);
    start(load);
    loop_run(load->loop);

    figures[P50] = histogram_us(&load->latency, 0.5);
    figures[P99] = histogram_us(&load->latency, 0.99);
    figures[P999] = histogram_us(&load->latency, 0.999);
    figures[SUBMIT_US] = histogram_us(&load->submitting, 0.5);
    figures[PEAK_BYTES] = peak_resident_bytes();
    if (load->has_data)
        figures[BYTES_RATE] = figures[RATE] * (double)trial->size;
    check_results(load);

    load->ops->close(load->peer);
    loop_free(load->loop);
    if (trial->from_socket)
        close(load->client_socket);
    free(load->jobs);
    free(load);
}
