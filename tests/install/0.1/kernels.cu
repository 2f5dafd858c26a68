/* A kernel as evgpu 0.1 had users write it. The three files that they copied are here unchanged. */
#include "kernel.h"

KERNEL void sum(GLOBAL uint32_t *total, GLOBAL const uint32_t *in, uint32_t count)
{
    for (uint32_t i = 0; i < count && blockIdx.x + threadIdx.x == 0; i++)
        *total += in[i];
}
