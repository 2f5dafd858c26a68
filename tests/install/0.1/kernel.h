/* Lets one .cu file serve every device: nvcc compiles it as CUDA, an OpenCL runtime as OpenCL C,
 * and the C compiler as plain C for the CPU device.
 *
 *     KERNEL void scale(GLOBAL float *x, uint32_t count, float factor)
 *
 * KERNEL marks an entry point, DEVICE a function that it calls, GLOBAL a pointer into a buffer
 * and CONSTANT a table. Write the body in the C that all three share, with threadIdx, blockIdx,
 * blockDim and gridDim. On the CPU a block's threads run one after another, so there is no
 * __syncthreads(), shared memory or warp operation. */
#ifndef KERNEL_H
#define KERNEL_H

#if defined(__cplusplus) /* CUDA */

#include <stddef.h>
#include <stdint.h>

#define KERNEL extern "C" __global__
#define DEVICE static __device__ inline
#define GLOBAL
#define CONSTANT static __device__ const

#elif defined(__OPENCL_VERSION__)

typedef char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;

#define KERNEL __kernel
#define DEVICE static inline
#define GLOBAL __global
#define CONSTANT __constant

#define KERNEL_XYZ(get) ((uint3)((uint)get(0), (uint)get(1), (uint)get(2)))
#define threadIdx KERNEL_XYZ(get_local_id)
#define blockIdx KERNEL_XYZ(get_group_id)
#define blockDim KERNEL_XYZ(get_local_size)
#define gridDim KERNEL_XYZ(get_num_groups)

#else /* C */

#include <stddef.h>
#include <stdint.h>

#define KERNEL static inline __attribute__((always_inline))
#define DEVICE static inline
#define GLOBAL
#define CONSTANT static const

/* Static, and their addresses are never taken, so no store of a kernel's can alias them and the
 * compiler keeps them in registers across a block. */
__attribute__((unused)) static _Thread_local struct kernel_xyz {
    uint32_t x, y, z;
} threadIdx, blockIdx, blockDim, gridDim;

#endif
#endif
