/* The kernels' CPU forms, and the data and its checks. */
#include "device/work.h"

#include <inttypes.h>
#include <time.h>

enum { MIX_BLOCK_WORDS = 4096, MIX_BLOCK_THREADS = 256 };

static int sleep_for(uint32_t us)
{
    return us ? nanosleep(&(struct timespec){us / 1000000, (long)(us % 1000000) * 1000}, NULL) : 0;
}

/* Makefile.am puts these five in the module. */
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
    (void)grid;
    (void)block;
    return sleep_for(*(const uint32_t *)args[0]);
}

int cpu_layer(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid;
    (void)block;
    *(uint32_t *)args[0] += *(const uint32_t *)args[4] * *(const uint32_t *)args[5];
    return sleep_for(*(const uint32_t *)args[6]);
}

uint32_t work_words(const struct trial *trial)
{
    return (uint32_t)(trial->size / sizeof(uint32_t));
}

unsigned work_kernel(const struct trial *trial)
{
    if (workload_moves_data(trial->workload))
        return KERNEL_MIX;
    if (trial->workload == LONG)
        return KERNEL_LAYER;
    return trial->workload == TRACKED ? KERNEL_COUNT : KERNEL_EMPTY;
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
