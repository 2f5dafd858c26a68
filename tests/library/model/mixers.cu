/* The model check's kernels: the same computation on no buffer, one, two and three. The job says
 * which of them it writes. The pointers are const so that any of them can take a frozen buffer. */
#include "mix.h"

#include <stdint.h>

#ifndef __OPENCL_VERSION__
/* For evgpu_cuda_module_buf(). The kernels get it as an argument, like any other buffer. Not
 * __device__, or two loads of the module would take turns on the CPU. */
__constant__ unsigned char mix_variable[16];
#endif

extern "C" __global__ void mix0(struct mix_job job)
{
    mix_run(&job, 0, 0, 0, blockIdx.x);
}

extern "C" __global__ void mix1(const uint8_t *x, struct mix_job job)
{
    mix_run(&job, (mix_bytes)x, 0, 0, blockIdx.x);
}

extern "C" __global__ void mix2(const uint8_t *x, const uint8_t *y, struct mix_job job)
{
    mix_run(&job, (mix_bytes)x, (mix_bytes)y, 0, blockIdx.x);
}

extern "C" __global__ void mix3(const uint8_t *x, const uint8_t *y, const uint8_t *z,
                                struct mix_job job)
{
    mix_run(&job, (mix_bytes)x, (mix_bytes)y, (mix_bytes)z, blockIdx.x);
}
