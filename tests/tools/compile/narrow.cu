// Digests of the functions of half and bfloat16 that the toolkit's headers have for the host too.
// test_hosts.py compiles it as CUDA for the CPU, and as plain C++ with those headers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdio.h>
#include <string.h>

template <class To, class From> __device__ To as(From from)
{
    To to{};

    memcpy((void *)&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

// Which NaN a function gives is not promised.
template <class T> __device__ unsigned long long bits(T value)
{
    return value != value ? 1 : as<unsigned long long>(value);
}

__device__ unsigned long long bits(__half2 pair)
{
    return bits(pair.x) << 16 | bits(pair.y);
}

__device__ unsigned long long bits(__nv_bfloat162 pair)
{
    return bits(pair.x) << 16 | bits(pair.y);
}

#define ADD(result) (*sum = (*sum ^ bits(result) ^ bits(result) >> 32) * 16777619U, sum++)
#define ROUNDED(f, x) ADD(f##_rn(x)), ADD(f##_rz(x)), ADD(f##_ru(x)), ADD(f##_rd(x))
#define BOTH(f) ADD(f(a, b)), ADD(f##2(p, q))
#define TESTS(name) BOTH(__h##name), ADD(__hb##name##2(p, q)), ADD(__h##name##2_mask(p, q))
#define ARITHMETIC(f) BOTH(f), ADD(f##_sat(a, b)), ADD(f##2_sat(p, q)), ADD(f##_rn(a, b))
#define ALL(H, h)                                                                                \
    {                                                                                            \
        H a = as<H>((short)i),                                                                   \
          b = as<H>((short)(i % 7 ? noise >> 40 : i ^ (noise >> 48 & 0x8001)));                  \
        H##2 p(a, b), q = i % 3 ? __lowhigh2highlow(p) : p;                                      \
        float near =                                                                             \
            as<float>(as<unsigned>((float)a) ^ (unsigned)(noise >> 48 << i % 17 & 0xffff));      \
        long long whole = (long long)noise >> i % 64;                                            \
                                                                                                 \
        ROUNDED(__float2##h, near), ROUNDED(__float2##h, as<float>(noise >> 32));                \
        ADD(__double2##h(near *(1 + 0x1p-40))), ADD(__double2##h(as<double>(noise)));            \
        ADD(__ll2##h##_rn(whole)), ADD(__ull2##h##_rn(whole)), ADD(__int2##h##_rn(whole));       \
        ADD((float)a), ADD((int)a), ADD((unsigned)a), ADD((long long)a), ADD((short)a);          \
        ADD((unsigned long long)a), ADD((unsigned char)a), ADD((signed char)a), ADD((bool)a);    \
        ARITHMETIC(__hadd), ARITHMETIC(__hsub), ARITHMETIC(__hmul), BOTH(__hmin), BOTH(__hmax);  \
        ADD(__hmax_nan(a, b)), ADD(__hmin2_nan(p, q)), ADD(a / b), ADD(p / q), ADD(-a), ADD(-p); \
        TESTS(eq), TESTS(ne), TESTS(lt), TESTS(le), TESTS(gt), TESTS(ge);                        \
        TESTS(equ), TESTS(neu), TESTS(ltu), TESTS(leu), TESTS(gtu), TESTS(geu);                  \
        ADD(a != b), ADD(p != q), ADD(p == q), ADD(p < q), ADD(__habs(a)), ADD(__hisinf(a));     \
        ADD(__hisnan2(p)), ADD(__lows2##h##2(p, q)), ADD(__highs2##h##2(p, q));                  \
        ADD(__high2##h##2(p)), ADD(__##h##22float2(p).y), ADD(__floats2##h##2_rn(near, 1));      \
        a++, p *= q, --q;                                                                        \
        ADD(a), ADD(p), ADD(q);                                                                  \
    }

enum { DIGESTS = 256 };

__global__ void digests(unsigned *sums)
{
    unsigned long long noise = 1;

    for (unsigned i = 0; i < 1 << 17; i++) {
        unsigned *sum = sums;

        noise = noise * 6364136223846793005U + 1442695040888963407U;
        ALL(__half, half)
        ALL(__nv_bfloat16, bfloat16)
    }
}

int main()
{
    static unsigned sums[DIGESTS];

    digests(sums);
    for (unsigned sum : sums)
        printf("%d\n", sum);
}
