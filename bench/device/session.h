/* evgpu as a libevent program uses it: a handle on a base, a device, and the kernels. */
#ifndef BENCH_SESSION_H
#define BENCH_SESSION_H

#include "device/library.h"
#include "device/work.h"
#include "measure/loop.h"

struct session {
    struct evgpu *gpu;
    struct evgpu_device *dev;
    struct evgpu_kernel *kernels[KERNELS];
    struct evgpu_grid grid;
    struct evgpu_buf *counter; /* for the tracked workload */
    uint64_t launches;         /* submitted; session_close() holds the device's count to it */
    bool may_skip;             /* some of those may be cancelled */
};

/* Whole trials: one opens the device and says what it is, and one keeps it open and idle. */
void session_identify(const struct trial *trial, double *figures);
void session_hold(const struct trial *trial, double *figures);

/* Every failure here ends the trial with the library's sentence. */
void session_open(struct session *session, const struct trial *trial, struct loop *loop);
void session_open_device(struct session *session, const struct trial *trial); /* and no more */
void session_close(struct session *session);
struct evgpu_device_stats session_stats(struct session *session);
struct evgpu_buf *session_buf(struct session *session, unsigned flags, size_t size);
struct evgpu_buf *session_host_buf(struct session *session, enum memory kind, size_t size);
/* These dispatch by themselves until nothing is pending. */
void session_drain(struct session *session);
void session_store(struct session *session, struct evgpu_buf *buf, const void *bytes);
void session_fetch(struct session *session, struct evgpu_buf *buf, void *into);

static inline void session_check(const struct session *session, int64_t status)
{
    if (status < 0)
        trial_fail("%s", evgpu.last_error(session->gpu));
}

/* Adds the one step of the empty or the tracked workload. */
static inline void session_launch(struct session *session, struct evgpu_chain *chain)
{
    session->launches++;
    if (session->counter)
        evgpu.launch(chain, session->kernels[KERNEL_COUNT], &session->grid,
                     &EVGPU_INOUT(session->counter), 1);
    else
        evgpu.launch(chain, session->kernels[KERNEL_EMPTY], &session->grid, NULL, 0);
}

static inline void session_sleep(struct session *session, struct evgpu_chain *chain, uint32_t us)
{
    session->launches++;
    evgpu.launch(chain, session->kernels[KERNEL_SLEEP], &session->grid, &EVGPU_VALUE(us), 1);
}

/* For a job's done callback. A job with a deadline may have run out of time. */
static inline void session_end_job(const struct session *session, struct job *job, int status)
{
    if (status == EVGPU_ETIMEDOUT && session->may_skip) {
        job_dropped(job);
    } else {
        session_check(session, status);
        job_done(job);
    }
}

/* What is left of a job's time, in microseconds, or 0 if it has no deadline. */
static inline uint64_t job_timeout(const struct trial *trial, const struct job *job)
{
    uint64_t waited;

    if (!trial->deadline_us || !job->started)
        return 0;
    waited = (now_ns() - job->started) / 1000;
    return waited < trial->deadline_us ? trial->deadline_us - waited : 1;
}

/* Adds the three steps of the transfer and HTTP workloads. */
void session_transfer(struct session *session, struct evgpu_chain *chain, struct evgpu_buf *out,
                      struct evgpu_buf *in);

#endif
