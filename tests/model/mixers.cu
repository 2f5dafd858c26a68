/* The model check's kernels: the same computation on no buffer, one, two and three. */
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

extern "C" __global__ void mix1(uint8_t *x, struct mix_job job)
{
    mix_run(&job, x, 0, 0, blockIdx.x);
}

extern "C" __global__ void mix2(uint8_t *x, uint8_t *y, struct mix_job job)
{
    mix_run(&job, x, y, 0, blockIdx.x);
}

extern "C" __global__ void mix3(uint8_t *x, uint8_t *y, uint8_t *z, struct mix_job job)
{
    mix_run(&job, x, y, z, blockIdx.x);
}
