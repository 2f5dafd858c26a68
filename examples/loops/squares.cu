/* The kernel that the three loops run. */
#include <stdint.h>

extern "C" __global__ void squares(uint64_t *out, uint32_t count)
{
    uint64_t n = blockIdx.x * blockDim.x + threadIdx.x + 1;

    if (n <= count)
        out[n - 1] = n * n;
}
