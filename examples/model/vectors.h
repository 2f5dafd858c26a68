/* For tuned CPU forms: the compiler's portable vectors, as wide as the instruction set has them. */
#ifndef VECTORS_H
#define VECTORS_H

#include <stdint.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX2__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("GCC unroll 8") for (uint32_t i = 0; i < (count); i++)
#define AT(floats, i) (*(vec *)((floats) + (i)))

INLINE vec splat(float value)
{
    return value - (vec){0};
}

/* By the lanes of a comparison. */
INLINE vec choose(ivec first, vec a, vec b)
{
    return (vec)((first & (ivec)a) | (~first & (ivec)b));
}

INLINE vec larger(vec a, vec b)
{
    return choose(a > b, a, b);
}

INLINE float sum_of_lanes(vec sums, float sum)
{
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

/* For x <= 0: 2^n times a Taylor series of what is left. The floor keeps clear of subnormals. */
INLINE vec exponential(vec x)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */

    x = larger(splat(-60), x);

    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec sum = ((r * (1.f / 720) + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6;

    return (((sum * r + 0.5f) * r + 1) * r + 1) * (vec)((((ivec)shifted + 127) & 255) << 23);
}

#endif
