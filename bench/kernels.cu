/* The benchmark's kernels for CUDA and OpenCL. Their CPU forms are in device/work.c, where
 * the CPU peers share them. */
#include "kernels.h"

#include <stdint.h>

extern "C" __global__ void bench_empty(void)
{
}

/* Not atomic: launches that overlap lose counts. */
extern "C" __global__ void bench_count(uint32_t *counter)
{
    *counter += 1;
}

extern "C" __global__ void bench_mix(uint32_t *words, uint32_t count)
{
    uint32_t stride = gridDim.x * blockDim.x;

    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride)
        words[i] = MIX(words[i]);
}

/* OpenCL C cannot sleep, and no trial there asks it to. */
static __device__ void sleep_for(uint32_t us)
{
#if defined(__CUDA_ARCH__)
    uint64_t start, now;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        __nanosleep(1000);
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < us * 1000ULL);
#elif defined(__CUDACC__)
    __nanosleep(us * 1000ULL);
#else
    (void)us;
#endif
}

extern "C" __global__ void bench_sleep(uint32_t us)
{
    sleep_for(us);
}

/* A step of a long chain. It has the seven arguments of a model's layer, and only counts. */
extern "C" __global__ void bench_layer(uint32_t *counter, const uint32_t *weights,
                                       const uint32_t *bias, const uint32_t *mask, uint32_t rows,
                                       uint32_t columns, uint32_t us)
{
    (void)weights, (void)bias, (void)mask;
    atomicAdd(counter, rows * columns); /* the host reads it meanwhile */
    if (us)
        sleep_for(us);
}
