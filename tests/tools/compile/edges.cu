/* Kernels for edges.c: those that go wrong, and those with unusual arguments and variables. */
#include <cuda_bf16.h>
#include <stdint.h>
constexpr unsigned ALL = 0xffffffffU;

/* Sound for any other `how`. */
extern "C" __global__ void goes_wrong(unsigned *out, int how)
{
    unsigned me = threadIdx.x;

    if (how == 0 && me == 40)
        __trap();
    __syncthreads();
    if (how == 1 && me < 16)
        __syncthreads();
    if (how == 2 && me < 48)
        __syncwarp();
    if (how == 3)
        __syncwarp(me ? ALL : 3);
    if (how == 4)
        me % 2 ? __shfl_sync(ALL, me, 0) : __ballot_sync(ALL, 1);
    if (how == 5)
        __syncwarp(0xffff);
    if (how == 6)
        __shfl_sync(ALL, me, 0, 3);
    assert(how != 7 || me != 33 || blockIdx.x != 2);
    if (how == 8 && me == 0)
        __trap();
    __syncthreads();
    atomicAdd(out, 1);
}

/* Thread i passes stays[i] barriers and returns. At each it counts who has come so far. */
extern "C" __global__ void leave_early(unsigned *seen, const unsigned *stays)
{
    unsigned me = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    unsigned *came = seen + blockDim.x * blockDim.y * blockDim.z;

    for (unsigned round = 0; round < stays[me]; round++) {
        atomicAdd(&came[round], 1);
        __syncthreads();
        seen[me] += came[round];
    }
}

extern "C" __global__ void __launch_bounds__(64, 2)
    store(unsigned *out, const unsigned *in, uint64_t also, short value)
{
    *out = value + (in ? *in : 0);
    if (also)
        *(unsigned *)also = value;
}

extern "C" __global__ void big_shared(unsigned *out)
{
    extern __shared__ unsigned words[];

    words[16383 - threadIdx.x] = threadIdx.x;
    __syncthreads();
    if (threadIdx.x == 0)
        *out = words[16383 - 7];
}

__constant__ unsigned step[2] = {1, 2};
__device__ unsigned counter = 40;

namespace inner
{
static __device__ unsigned calls, *where = &counter;

extern "C" __global__ void count(unsigned *out)
{
    *where += step[1];
    *out = counter + 1000 * ++calls;
}
} // namespace inner

/* A form written by hand replaces it on the CPU. */
extern "C" __global__ void tuned(unsigned *out)
{
    *out = 1;
}

enum class Way : short { Up, Down };

extern "C" __global__ void of_each_kind(const float *, float *const *, const float **, char2, Way,
                                        bool, size_t, double, half, nv_bfloat16)
{
}

namespace inner
{
template <class T, unsigned N> __global__ void times(T *out, T value)
{
    *out = N * value;
}

template __global__ void times<unsigned, 2>(unsigned *, unsigned);
template __global__ void times<unsigned, 3>(unsigned *, unsigned);
} // namespace inner
