/* Kernels of the usual shapes, as ordinary CUDA. references.c has the right answers. */
#include <cuda_runtime.h>
#include <math_constants.h>

#include "builtins.cuh"

constexpr unsigned ALL = 0xffffffffU;
constexpr int TILE = 16;

template <int N> __device__ void multiply(float *c, const float *a, const float *b, int3 size)
{
    __shared__ float left[N][N], right[N][N];
    int row = blockIdx.y * N + threadIdx.y, column = blockIdx.x * N + threadIdx.x;
    float sum = 0;

    for (int k = 0; k < size.z; k += N) {
        int ka = k + threadIdx.x, kb = k + threadIdx.y;

        left[threadIdx.y][threadIdx.x] = row < size.x && ka < size.z ? a[row * size.z + ka] : 0;
        right[threadIdx.y][threadIdx.x] =
            kb < size.z && column < size.y ? b[kb * size.y + column] : 0;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++)
            sum += left[threadIdx.y][i] * right[i][threadIdx.x];
        __syncthreads();
    }
    if (row < size.x && column < size.y)
        c[row * size.y + column] = sum;
}

/* size: the rows of a, the columns of b, and what the two have in common. */
extern "C" __global__ void __launch_bounds__(TILE *TILE)
    product(float *__restrict__ c, const float *__restrict__ a, const float *__restrict__ b,
            int3 size)
{
    multiply<TILE>(c, a, b, size);
}

/* Blocks of 32 by 8 threads move tiles of 32 by 32. */
extern "C" __global__ void transpose(unsigned *out, const unsigned *in, int rows, int columns)
{
    __shared__ unsigned tile[32][33];
    int x = blockIdx.x * 32, y = blockIdx.y * 32, across = threadIdx.x;

    for (int down = threadIdx.y; down < 32; down += blockDim.y)
        if (y + down < rows && x + across < columns)
            tile[down][across] = in[(y + down) * columns + x + across];
    __syncthreads();
    for (int down = threadIdx.y; down < 32; down += blockDim.y)
        if (x + down < columns && y + across < rows)
            out[(x + down) * rows + y + across] = tile[across][down];
}

/* A sum for each block, whose size is a power of two. A thread returns once it has no more to do.
 */
extern "C" __global__ void tree_sum(unsigned *sums, const unsigned *in, unsigned count)
{
    extern __shared__ unsigned partial[];
    unsigned me = threadIdx.x, i = blockIdx.x * blockDim.x + me;

    partial[me] = i < count ? in[i] : 0;
    for (unsigned half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (me >= half)
            return;
        partial[me] += partial[me + half];
    }
    sums[blockIdx.x] = partial[0];
}

/* Every thread gets the result. Blocks are whole warps. */
template <class T, class Combine> __device__ T reduce_block(T value, T nothing, Combine combine)
{
    __shared__ T of_warp[32];
    unsigned lane = threadIdx.x % warpSize;

    for (int by = warpSize / 2; by; by /= 2)
        value = combine(value, __shfl_down_sync(ALL, value, by));
    __syncthreads();
    if (lane == 0)
        of_warp[threadIdx.x / warpSize] = value;
    __syncthreads();
    value = lane < blockDim.x / warpSize ? of_warp[lane] : nothing;
    for (int by = warpSize / 2; by; by /= 2)
        value = combine(value, __shfl_xor_sync(ALL, value, by));
    return value;
}

__device__ unsigned blocks_done = 0;
__device__ unsigned long long block_sums[64];

/* One sum for the grid, by whichever block ends last. */
extern "C" __global__ void grid_sum(unsigned long long *total, const uint4 *in, unsigned fours)
{
    auto add = [](unsigned long long a, unsigned long long b) { return a + b; };
    unsigned long long sum = 0;
    __shared__ bool is_last;

    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < fours; i += gridDim.x * blockDim.x)
        sum += 0ULL + in[i].x + in[i].y + in[i].z + in[i].w;
    sum = reduce_block(sum, 0ULL, add);
    if (threadIdx.x == 0) {
        block_sums[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicInc(&blocks_done, gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (!is_last)
        return;
    sum = threadIdx.x < gridDim.x ? ((volatile unsigned long long *)block_sums)[threadIdx.x] : 0;
    sum = reduce_block(sum, 0ULL, add);
    if (threadIdx.x == 0)
        *total = sum;
}

static __device__ __forceinline__ unsigned scan_warp(unsigned value)
{
    for (unsigned by = 1; by < warpSize; by *= 2) {
        unsigned before = __shfl_up_sync(ALL, value, by);

        if (threadIdx.x % warpSize >= by)
            value += before;
    }
    return value;
}

/* Inclusive, within each block. Only the first warp scans the warps' totals. */
extern "C" __global__ void scan(unsigned *out, const unsigned *in, unsigned count)
{
    __shared__ unsigned totals[32];
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, warp = threadIdx.x / warpSize;
    unsigned sum = scan_warp(i < count ? in[i] : 0);

    if (threadIdx.x % warpSize == warpSize - 1)
        totals[warp] = sum;
    __syncthreads();
    if (warp == 0)
        totals[threadIdx.x] =
            scan_warp(threadIdx.x < blockDim.x / warpSize ? totals[threadIdx.x] : 0);
    __syncthreads();
    if (i < count)
        out[i] = sum + (warp ? totals[warp - 1] : 0);
}

/* A block for each row. */
extern "C" __global__ void softmax(float *out, const float *in, int columns)
{
    float top = -CUDART_INF_F, sum = 0;

    in += blockIdx.x * columns;
    out += blockIdx.x * columns;
    for (int i = threadIdx.x; i < columns; i += blockDim.x)
        top = fmaxf(top, in[i]);
    top = reduce_block(top, -CUDART_INF_F, [](float a, float b) { return max(a, b); });
    for (int i = threadIdx.x; i < columns; i += blockDim.x)
        sum += expf(in[i] - top);
    sum = reduce_block(sum, 0.0F, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < columns; i += blockDim.x)
        out[i] = __expf(in[i] - top) / sum;
}

extern "C" __global__ void histogram(unsigned *bins, const unsigned char *in, unsigned count)
{
    __shared__ unsigned own[256];

    for (unsigned i = threadIdx.x; i < 256; i += blockDim.x)
        own[i] = 0;
    __syncthreads();
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        atomicAdd(&own[__ldg(&in[i])], 1);
    __syncthreads();
    for (unsigned i = threadIdx.x; i < 256; i += blockDim.x)
        atomicAdd(&bins[i], own[i]);
}

__constant__ unsigned weights[5] = {1, 4, 6, 4, 1};

/* A stencil with a halo, which is 0 beyond the ends. */
extern "C" __global__ void smooth(unsigned *out, const unsigned *in, int count)
{
    extern __shared__ unsigned window[];
    int first = blockIdx.x * blockDim.x;
    unsigned sum = 0;

    for (int i = threadIdx.x; i < blockDim.x + 4; i += blockDim.x)
        window[i] = first + i >= 2 && first + i - 2 < count ? in[first + i - 2] : 0;
    __syncthreads();
    if (first + threadIdx.x >= count)
        return;
    for (int i = 0; i < 5; i++)
        sum += weights[i] * window[threadIdx.x + i];
    out[first + threadIdx.x] = sum;
}
