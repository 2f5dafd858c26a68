/* Kernels that call CUDA's built-in functions, in ways whose results a GPU defines. */
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>

#include "builtins.h"

/* One block of 8 by 4 by 3 threads, of which the last 8 return at once. */
extern "C" __global__ void warp_functions(unsigned *out, const unsigned *in)
{
    unsigned me = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    unsigned lane = me % 32, value = in[me], here = __ballot_sync(~0U, me < WARP_THREADS);
    __shared__ unsigned passed[WARP_THREADS];
    int same;

    if (me >= WARP_THREADS)
        return;
    out += me * WARP_RESULTS;
    *out++ = __shfl_sync(here, value, 5);
    *out++ = __shfl_sync(here, value, lane + 3, 8);
    *out++ = __shfl_up_sync(here, value, 3, 8);
    *out++ = __shfl_down_sync(here, value, 3, 8);
    *out++ = __shfl_xor_sync(here, value, 6);
    *out++ = __shfl_xor_sync(here, value, 4, 4);
    *out++ = (unsigned)(__shfl_xor_sync(here, value * 4294967296.0, 1) / 4294967296.0);
    *out++ = __ballot_sync(here, value & 2);
    *out++ = __any_sync(here, me == 40) + 2 * __all_sync(here, me != 70);
    *out++ = __match_any_sync(here, value % 3);
    *out++ = !!__match_all_sync(here, me / 48, &same) + 2 * !!same;

    /* The two halves meet apart, and the odd one twice. */
    if (lane % 2) {
        value = __shfl_sync(here & 0xaaaaaaaa, value, 1);
        value += __popc(__ballot_sync(here & 0xaaaaaaaa, 1));
    } else {
        value = __shfl_sync(here & 0x55555555, value, 2);
    }
    passed[me] = value;
    __syncwarp(here);
    *out++ = passed[me ^ 1];
    *out++ = __activemask() >> lane & 1;
}

extern "C" __global__ void block_votes(unsigned *out, const unsigned *in)
{
    unsigned me = threadIdx.x;

    out[3 * me] = __syncthreads_count(in[me] & 4);
    out[3 * me + 1] = !!__syncthreads_and(me != 77) + 2 * !!__syncthreads_and(me + 1);
    out[3 * me + 2] = !!__syncthreads_or(me == 77) + 2 * !!__syncthreads_or(me > 9999);
}

/* An overload of the source's own, beside the built-in ones. */
static __device__ float atomicMax(float *place, float value)
{
    int old = 0, assumed;

    do {
        assumed = old;
        old = atomicCAS((int *)place, assumed, __float_as_int(fmaxf(value, __int_as_float(old))));
    } while (old != assumed);
    return __int_as_float(old);
}

extern "C" __global__ void atomics(totals *out, const unsigned *in)
{
    unsigned value = in[blockIdx.x * blockDim.x + threadIdx.x];

    atomicAdd(&out->sum, value);
    atomicAdd(&out->wide_sum, value);
    atomicAdd(&out->float_sum, value % 4);
    atomicAdd(&out->double_sum, value);
    atomicSub(&out->difference, value);
    atomicMin(&out->least, (int)value);
    atomicMax(&out->most, value);
    atomicMax(&out->float_most, value % 1000);
    atomicOr(&out->bits, 1U << value % 19);
    atomicXor(&out->parity, value);
    atomicAnd(&out->bits, ~(1U << 31));
    atomicInc(&out->up, 6);
    atomicDec(&out->down, 6);
    atomicAdd(&out->exchanged, atomicExch(&out->last, 1));
}

extern "C" __global__ void integers(unsigned *out, const uint2 *in)
{
    unsigned x = in[threadIdx.x].x, y = in[threadIdx.x].y, few = x >> y % 32 >> 1;
    uchar4 bytes = *(const uchar4 *)&in[threadIdx.x];

    out += threadIdx.x * INTEGER_RESULTS;
    *out++ = __popc(x) + 256 * __popcll(1ULL * x << 32 | y);
    *out++ = __clz(few) + 256 * __ffs(few);
    *out++ = __brev(x);
    *out++ = __umulhi(x, y);
    *out++ = __mulhi(x, y);
    *out++ = __byte_perm(x, y, 0x0527);
    *out++ = __funnelshift_l(x, y, 40);
    *out++ = __dp4a((int)x, (int)y, 7);
    *out++ = min(x, y) - max((int)x, (int)y);
    *out++ = __float2int_rn((int)(x % 64) / 2.0F - 16);
    *out++ = __float2uint_rz(((int)(x % 5) - 2) * 3e9F);
    *out++ = make_int2(bytes.x, bytes.w).y;
    *out++ = __half_as_ushort(__float2half(x % 2048 + 2048.0F));
}

/* For inputs from -8 to 8. */
extern "C" __global__ void reals(float *out, const float *in)
{
    float x = in[threadIdx.x], size = fabsf(x) + 0.5F, sine, cosine;
    float4 four = make_float4(x, 1, 2, 3);
    half2 pair = __floats2half2_rn(rintf(x), 0.25F);

    sincospif(x, &sine, &cosine);
    out += threadIdx.x * REAL_RESULTS;
    *out++ = expf(x) + __logf(size) + exp2f(x);
    *out++ = rsqrtf(size) + sqrt(size) + rcbrtf(size);
    *out++ = sine;
    *out++ = cosine;
    *out++ = tanhf(x) + erff(x) + 3;
    *out++ = normcdff(x);
    *out++ = powf(size, 1.5F) + __fdividef(1, size);
    *out++ = __saturatef(x) + min(x, 0.25F) + abs(x);
    *out++ = __fmaf_rn(four.x, four.z, __fmul_rn(four.w, 10));
    *out++ = __low2float(__hfma2(pair, pair, pair)) + __half2float(pair.x * pair.y);
}

/* One block of 8 by 4 by 3 threads. */
extern "C" __global__ void tiles(unsigned *out, const unsigned *in)
{
    namespace cg = cooperative_groups;
    cg::thread_block block = cg::this_thread_block();
    auto warp = cg::tiled_partition<32>(block);
    cg::thread_block_tile<8> tile = cg::tiled_partition<8>(warp);
    cg::thread_group four = cg::tiled_partition(block, 4);
    unsigned me = block.thread_rank(), value = in[me];
    __shared__ unsigned passed[96];

    out += cg::this_grid().thread_rank() * TILE_RESULTS;
    *out++ = block.size() + 100 * warp.meta_group_rank() + 1000 * warp.meta_group_size();
    *out++ = tile.thread_rank() + 10 * tile.meta_group_rank() + 100 * tile.meta_group_size();
    *out++ = tile.shfl(make_uint3(1, 2, value), 3).z;
    *out++ = tile.shfl_down(value, 3);
    *out++ = tile.ballot(value & 1);
    *out++ = cg::reduce(warp, value, cg::greater<unsigned>());
    *out++ = cg::exclusive_scan(tile, value);
    /* Only some tiles meet. */
    *out++ = me & 8 ? cg::reduce(tile, value, cg::plus<unsigned>()) : 0;
    passed[me] = value;
    four.sync();
    *out++ = passed[me ^ 3] + four.thread_rank();
    cg::sync(block);
    *out++ = passed[95 - me];
}
