/* The source of the PTX in hello.c. The stand-in driver of the tests runs this in its place. */
#include <stdint.h>

extern "C" __global__ void scale(float *x, uint32_t count)
{
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;

    if (i < count)
        x[i] *= 2;
}
