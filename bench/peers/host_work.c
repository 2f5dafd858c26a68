/* Allocates and runs the CPU peers' jobs. */
#include "peers/host_work.h"

#include <stdlib.h>
#include <string.h>

/* Below this size a job is too short for a second worker to repay the contention. */
enum { PARALLEL_FROM_BYTES = 16384 };

static uint32_t *aligned_words(size_t size)
{
    void *memory = NULL;

    if (posix_memalign(&memory, 256, size))
        trial_fail("out of memory");
    return memory;
}

struct host_work *host_work_new(const struct bench *bench)
{
    const struct trial *trial = bench->trial;
    struct host_work *work = (struct host_work *)aligned_words(sizeof *work);

    *work = (struct host_work){.trial = *trial, .jobs = bench->jobs};
    work->device = must_calloc(trial->depth, sizeof *work->device);
    for (unsigned i = 0; trial->size && i < trial->depth; i++) {
        work->device[i] = aligned_words(trial->size);
        work_pattern(work->device[i], work_words(trial));
        if (work_uploads(trial))
            work->jobs[i].in = aligned_words(trial->size);
        if (work_downloads(trial))
            work->jobs[i].out = aligned_words(trial->size);
    }
    return work;
}

void host_work_run(struct host_work *work, const struct job *job)
{
    const struct trial *trial = &work->trial;

    if (trial->workload == TRACKED)
        work->counter++;
    if (work_uploads(trial))
        memcpy(work->device[job - work->jobs], job->in, trial->size);
    if (trial->workload == TRANSFER)
        work_mix(work->device[job - work->jobs], work_words(trial));
    if (work_downloads(trial))
        memcpy(job->out, work->device[job - work->jobs], trial->size);
}

void host_work_fetch(const struct host_work *work, const struct job *job, void *into)
{
    if (job)
        memcpy(into, work->device[job - work->jobs], work->trial.size);
    else
        memcpy(into, &work->counter, sizeof work->counter);
}

void host_work_free(struct host_work *work)
{
    for (unsigned i = 0; i < work->trial.depth; i++) {
        free(work->device[i]);
        free(work->jobs[i].in);
        free(work->jobs[i].out);
    }
    free(work->device);
    free(work);
}

unsigned host_work_threads(const struct trial *trial)
{
    if (trial->threads)
        return trial->threads;
    return trial->size >= PARALLEL_FROM_BYTES && trial->depth > 1 ? usable_cpus() : 1;
}
