/* The kernels of the Python package's tests. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

__device__ uint32_t bias = 5;

struct pair {
    int32_t first;
    float second;
};

extern "C" __global__ void add(uint32_t *out, const uint32_t *in, uint32_t value)
{
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;

    out[i] = in[i] + value;
}

extern "C" __global__ void add_bias(uint32_t *x)
{
    x[threadIdx.x] += bias;
}

extern "C" __global__ void numbers(double *out, int8_t a, uint16_t b, int32_t c, int64_t d,
                                   uint64_t e, bool f, float g, double h, __half i, __nv_bfloat16 j,
                                   pair k, const char *optional)
{
    double all[] = {(double)a,
                    (double)b,
                    (double)c,
                    (double)d,
                    (double)e,
                    (double)f,
                    g,
                    h,
                    __half2float(i),
                    __bfloat162float(j),
                    (double)k.first,
                    k.second,
                    (double)!optional};

    for (unsigned at = 0; at < sizeof all / sizeof *all; at++)
        out[at] = all[at];
}

extern "C" __global__ void count_threads(uint32_t *count)
{
    atomicAdd(count, 1);
}

/* gate is the address of two words on the host: whether it is open, and whether a kernel is at it.
 */
extern "C" __global__ void set_after_gate(uint32_t *out, uint32_t value, uint64_t gate)
{
    volatile uint32_t *words = (volatile uint32_t *)gate;

    atomicExch((uint32_t *)gate + 1, 1);
    while (!atomicAdd((uint32_t *)words, 0))
        __nanosleep(200000);
    out[threadIdx.x] = value;
}

extern "C" __global__ void fault(void)
{
    __trap();
}

namespace nn
{
template <typename T, int FACTOR> __global__ void scale(T *x)
{
    x[threadIdx.x] *= FACTOR;
}
template __global__ void scale<float, 3>(float *);
} // namespace nn
