/* The benchmark's kernels for CUDA and OpenCL. Their CPU forms are in work.c, where the CPU
 * peers share them. */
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
extern "C" __global__ void bench_sleep(uint32_t ms)
{
#if defined(__CUDA_ARCH__)
    uint64_t start, now;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        __nanosleep(100000);
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < ms * 1000000ULL);
#elif defined(__CUDACC__)
    __nanosleep(ms * 1000000ULL);
#else
    (void)ms;
#endif
}
