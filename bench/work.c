/* The kernels' CPU forms, the data and its checks, and whole jobs for the CPU peers. */
#include "work.h"

#include "kernels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MIX_BLOCK_WORDS = 4096, MIX_BLOCK_THREADS = 256 };
/* Below this size a job is too short for a second worker to repay the contention. */
enum { PARALLEL_FROM_BYTES = 16384 };

extern const struct evgpu_module_desc kernels_module;

/* Makefile.am puts these four in the module. */
int cpu_empty(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid;
    (void)block;
    (void)args;
    return 0;
}

int cpu_count(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid;
    (void)block;
    *(uint32_t *)args[0] += 1;
    return 0;
}

int cpu_mix(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    uint32_t first = block[0] * MIX_BLOCK_WORDS;
    uint32_t left = *(const uint32_t *)args[1] - first;

    (void)grid;
    work_mix((uint32_t *)args[0] + first, left < MIX_BLOCK_WORDS ? left : MIX_BLOCK_WORDS);
    return 0;
}

int cpu_sleep(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    uint32_t ms = *(const uint32_t *)args[0];

    (void)grid;
    (void)block;
    return nanosleep(&(struct timespec){ms / 1000, (long)(ms % 1000) * 1000000}, NULL);
}

struct evgpu_module_desc work_module(void)
{
    return kernels_module;
}

uint32_t work_words(const struct trial *trial)
{
    return (uint32_t)(trial->size / sizeof(uint32_t));
}

struct evgpu_grid work_grid(const struct trial *trial)
{
    struct evgpu_grid grid = {.blocks = {1, 1, 1}, .threads = {1, 1, 1}};

    if (trial->workload == TRANSFER || trial->workload == HTTP) {
        grid.blocks[0] = (work_words(trial) + MIX_BLOCK_WORDS - 1) / MIX_BLOCK_WORDS;
        grid.threads[0] = MIX_BLOCK_THREADS;
    }
    return grid;
}

static uint32_t pattern_at(uint32_t index)
{
    return (index + 1) * 2654435761U;
}

void work_pattern(uint32_t *words, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        words[i] = pattern_at(i);
}

void work_mix(uint32_t *words, uint32_t count)
{
    enum { LANES = 16 }; /* a fixed count, which gcc vectorises at -O2 */
    size_t i = 0;

    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            words[i + lane] = MIX(words[i + lane]);
    for (; i < count; i++)
        words[i] = MIX(words[i]);
}

void work_stamp(const struct trial *trial, struct job *job)
{
    static uint32_t stamps;
    uint32_t *words = trial->workload == DOWNLOAD ? job->out : job->in;

    job->stamp = ++stamps % INT32_MAX + 1;
    words[0] = words[work_words(trial) - 1] = job->stamp;
}

static void check_word(const struct trial *trial, const struct job *job, const uint32_t *result,
                       uint32_t index)
{
    bool stamped = work_uploads(trial) && (index == 0 || index == work_words(trial) - 1);
    uint32_t expected = stamped ? job->stamp : pattern_at(index);

    if (trial->workload == TRANSFER)
        expected = MIX(expected);
    if (result[index] != expected)
        trial_fail("wrong result: word %" PRIu32 " is 0x%08" PRIx32 ", not 0x%08" PRIx32, index,
                   result[index], expected);
}

void work_check_stamp(const struct trial *trial, const struct job *job)
{
    if (!work_downloads(trial))
        return;
    check_word(trial, job, job->out, 0);
    check_word(trial, job, job->out, work_words(trial) - 1);
}

void work_check_whole(const struct trial *trial, const struct job *job, const uint32_t *result)
{
    for (uint32_t i = 0; i < work_words(trial); i++)
        check_word(trial, job, result, i);
}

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
