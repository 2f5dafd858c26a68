/* The work itself, the same for every peer: the kernels' shapes and CPU forms, the data that
 * goes in, and the checks on what comes out. */
#ifndef BENCH_WORK_H
#define BENCH_WORK_H

#include "device/job.h"
#include "kernels.h"
#include "measure/trial.h"

#include <evgpu/evgpu.h>

/* Holds the CPU, CUDA and OpenCL forms of every kernel, in this order. */
enum { KERNEL_EMPTY, KERNEL_COUNT, KERNEL_MIX, KERNEL_SLEEP, KERNEL_LAYER, KERNELS };
extern const struct evgpu_module_desc kernels_module;

/* The kernel that the trial launches, and its shape. */
unsigned work_kernel(const struct trial *trial);
struct evgpu_grid work_grid(const struct trial *trial);
uint32_t work_words(const struct trial *trial);

static inline bool work_uploads(const struct trial *trial)
{
    return trial->workload == TRANSFER || trial->workload == UPLOAD;
}

static inline bool work_downloads(const struct trial *trial)
{
    return trial->workload == TRANSFER || trial->workload == DOWNLOAD;
}

/* What goes in. A peer puts it on the device before the download workload. */
void work_pattern(uint32_t *words, uint32_t count);
void work_mix(uint32_t *words, uint32_t count);

/* Each job's data carries a new stamp at both ends, which is checked every time. All that lies
 * between is checked by work_check_whole(), outside the timed part. */
void work_stamp(const struct trial *trial, struct job *job);
void work_check_stamp(const struct trial *trial, const struct job *job);
void work_check_whole(const struct trial *trial, const struct job *job, const uint32_t *result);

#endif
