/* The module of variables.c. */
#include <stdint.h>

__constant__ uint32_t factors[4] = {1, 2, 3, 4};
__device__ uint32_t total;

extern "C" __global__ void add_factor(uint32_t index)
{
    total += factors[index];
}
