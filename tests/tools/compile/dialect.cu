// The many ways in which people declare things, for test_tool.py. Each kernel writes 7.
#include <cmath>
#include <cuda.h>
#include <device_launch_parameters.h>
#include <iostream>
#include <vector>

using namespace std;

#define ENTRY(name) extern "C" __global__ void kernel_##name(int *out)
ENTRY(from_a_macro)
{
    const char *text = "__shared__ int x; <<< }", *raw = R"x(" __global__ {
    )x";
    *out = (text[0] == '_') + (raw[0] == '"') + ('}' == 125) + 4'000 / 1000;
}

extern "C" {
__global__ void kernel_in_a_block(int *);
__global__ void kernel_declared_before(int *out);
void __global__ kernel_in_a_block(int *const __restrict__ out)
{
    *out = 7;
}
}

__global__ void kernel_declared_before(int *out)
{
#if __CUDA_ARCH__ >= 900 || defined(__EVGPU_CPU__)
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
#endif
    *out = max(1, 7U) + (int)min(0.0, 1.0F);
}

template <class T, int N = 2> struct Row {
    T at[N];

    __device__ T &operator[](int i)
    {
        return at[i];
    }
};

template <class T> struct Dynamic {
    __device__ operator T *()
    {
        extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
        return (T *)bytes;
    }
};

template <> struct Dynamic<float> {
    __device__ operator float *()
    {
        extern __shared__ float floats[];
        return floats;
    }
};

extern __shared__ int outer[];
extern __shared__ int outer[];
__shared__ int everywhere;

extern "C" __launch_bounds__(32) __global__ void kernel_shared(int *out)
{
    const int size = 3;
    static volatile __shared__ int one, two[size][2 > 1 ? 2 : 1];
    __shared__ Row<Row<int, 2>, size> rows;
    alignas(16) __shared__ char aligned[3];
    int __shared__ *pointer, (*to_array)[2];
    __shared__ union {
        int whole;
        float real;
    } either;
    int *dynamic = Dynamic<int>();

    if ((float *)Dynamic<float>() != (void *)dynamic)
        __trap();
    pointer = &either.whole;
    to_array = &rows[2].at;
    one = two[2][1] = rows[2][1] = *pointer = everywhere = dynamic[1] = 1;
    __syncthreads();
    *out = [] { return everywhere + one; }() + two[2][1] + (*to_array)[1] + either.whole +
           outer[1] + (sizeof two == 24 && (size_t)aligned % 16 == 0);
}

struct __align__(8) Pair
{
    int a, b;

    __device__ int first() const;
};

__device__ int Pair::first() const
{
    return a;
}

static __device__ __noinline__ int twice(int x)
{
    return 2 * x;
}

__constant__ Pair pairs[] = {{0, 1}, {1, 0}}, alone{1, 1};
__device__ Row<int, 2> row = {{1, 0}};
__device__ const float table[2] = {1, 2};
__device__ int (*doubler)(int) = twice;
__device__ struct {
    int x;
} nameless = {1};

// The CPU's side of this looks like a host function.
#ifndef __EVGPU_CPU__
__device__
#endif
    static int
    zero()
{
    return 0;
}

namespace a::b
{
namespace
{
constexpr int THREADS = 32;
}
extern "C" __global__ __launch_bounds__(2 * THREADS) void kernel_variables(int *out)
{
    *out = pairs[1].first() + alone.b + row[0] + (int)table[0] + doubler(1) + nameless.x + zero();
}
} // namespace a::b

template <int N> __global__ void kernel_template(int *out)
{
    *out = N;
}

__global__ void kernel_mangled(int *out)
{
    *out = 7;
}

cudaError_t launch(cudaStream_t stream, int *out);

cudaError_t launch(cudaStream_t stream, int *out)
{
    kernel_template<7><<<1, 1, 0, stream>>>(out);
    return cudaGetLastError();
}

int main()
{
    vector<int> host(1);

    cout << launch(0, host.data()) << endl;
}
