// The functions that CUDA has and the C library lacks. The fast approximations are exact here.
#ifndef EVGPU_EMULATOR_INTRINSICS_HPP
#define EVGPU_EMULATOR_INTRINSICS_HPP

#include <errno.h>
#include <math.h>
#include <time.h>

#include <limits>
#include <type_traits>

#include "block.hpp"

#define EVGPU_FUNCTION(heading, ...) \
    static inline heading            \
    {                                \
        return __VA_ARGS__;          \
    }

// ---- min and max ----
// Overloads, so that they win over std::min where both are visible, as CUDA's do.

#define EVGPU_MIN_MAX(R, A, B)            \
    static constexpr R min(A a, B b)      \
    {                                     \
        return (R)b < (R)a ? (R)b : (R)a; \
    }                                     \
    static constexpr R max(A a, B b)      \
    {                                     \
        return (R)a < (R)b ? (R)b : (R)a; \
    }
#define EVGPU_MIN_MAX_OF(T)                           \
    EVGPU_MIN_MAX(T, T, T)                            \
    EVGPU_MIN_MAX(unsigned T, unsigned T, unsigned T) \
    EVGPU_MIN_MAX(unsigned T, T, unsigned T)          \
    EVGPU_MIN_MAX(unsigned T, unsigned T, T)
#define EVGPU_FMIN_FMAX(R, A, B)                      \
    EVGPU_FUNCTION(R min(A a, B b), fmin((R)a, (R)b)) \
    EVGPU_FUNCTION(R max(A a, B b), fmax((R)a, (R)b))

EVGPU_MIN_MAX_OF(int)
EVGPU_MIN_MAX_OF(long)
EVGPU_MIN_MAX_OF(long long)
EVGPU_FMIN_FMAX(float, float, float)
EVGPU_FMIN_FMAX(double, double, double)
EVGPU_FMIN_FMAX(double, float, double)
EVGPU_FMIN_FMAX(double, double, float)
EVGPU_FUNCTION(unsigned umin(unsigned a, unsigned b), min(a, b))
EVGPU_FUNCTION(unsigned umax(unsigned a, unsigned b), max(a, b))
EVGPU_FUNCTION(long long llmin(long long a, long long b), min(a, b))
EVGPU_FUNCTION(long long llmax(long long a, long long b), max(a, b))
EVGPU_FUNCTION(unsigned long long ullmin(unsigned long long a, unsigned long long b), min(a, b))
EVGPU_FUNCTION(unsigned long long ullmax(unsigned long long a, unsigned long long b), max(a, b))

// ---- Floating point ----

// The C library declares these names for itself, some only in its later versions.
#define __expf(x) expf(x)
#define __exp10f(x) exp10f(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
#define __log10f(x) log10f(x)
#define __sinf(x) sinf(x)
#define __cosf(x) cosf(x)
#define __tanf(x) tanf(x)
#define __tanhf(x) tanhf(x)
#define __sincosf(...) sincosf(__VA_ARGS__)
#define __powf(...) powf(__VA_ARGS__)
#define rsqrt evgpu_rsqrt
#define rsqrtf evgpu_rsqrtf
#define sinpi evgpu_sinpi
#define sinpif evgpu_sinpif
#define cospi evgpu_cospi
#define cospif evgpu_cospif

// Both reduce the argument first, which is exact, so that whole turns give exact results.
static inline double sinpi(double x)
{
    double turn = remainder(x, 2.0), half = fabs(turn);

    return copysign(sin(M_PI * (half > 0.5 ? 1 - half : half)), turn);
}

EVGPU_FUNCTION(double cospi(double x), sin(M_PI *(0.5 - fabs(remainder(x, 2.0)))))
EVGPU_FUNCTION(double rsqrt(double x), 1 / sqrt(x))
EVGPU_FUNCTION(double rcbrt(double x), 1 / cbrt(x))
EVGPU_FUNCTION(double normcdf(double x), erfc(-x *M_SQRT1_2) / 2)
EVGPU_FUNCTION(double rhypot(double x, double y), 1 / hypot(x, y))
EVGPU_FUNCTION(double norm3d(double x, double y, double z), hypot(hypot(x, y), z))
EVGPU_FUNCTION(double rnorm3d(double x, double y, double z), 1 / norm3d(x, y, z))
EVGPU_FUNCTION(void sincospi(double x, double *s, double *c), (void)(*s = sinpi(x), *c = cospi(x)))

EVGPU_FUNCTION(float sinpif(float x), (float)sinpi(x))
EVGPU_FUNCTION(float cospif(float x), (float)cospi(x))
EVGPU_FUNCTION(float rsqrtf(float x), 1 / sqrtf(x))
EVGPU_FUNCTION(float rcbrtf(float x), 1 / cbrtf(x))
EVGPU_FUNCTION(float normcdff(float x), (float)normcdf(x))
EVGPU_FUNCTION(float rhypotf(float x, float y), 1 / hypotf(x, y))
EVGPU_FUNCTION(float norm3df(float x, float y, float z), (float)norm3d(x, y, z))
EVGPU_FUNCTION(float rnorm3df(float x, float y, float z), (float)rnorm3d(x, y, z))
EVGPU_FUNCTION(void sincospif(float x, float *s, float *c), (void)(*s = sinpif(x), *c = cospif(x)))
EVGPU_FUNCTION(void sincos(float x, float *s, float *c), sincosf(x, s, c))
EVGPU_FUNCTION(float fdividef(float x, float y), x / y)
EVGPU_FUNCTION(float __fdividef(float x, float y), x / y)
EVGPU_FUNCTION(float __saturatef(float x), x > 1 ? 1 : x > 0 ? x : 0)
EVGPU_FUNCTION(float __frsqrt_rn(float x), (float)rsqrt((double)x))

template <class T> static inline std::enable_if_t<std::is_same<T, float>::value, float> rsqrt(T x)
{
    return rsqrtf(x);
}

// The volatile keeps a product from being fused into a sum, as these promise.
#define EVGPU_ROUNDED(f, T)                          \
    EVGPU_FUNCTION(T __##f##add_rn(T x, T y), x + y) \
    EVGPU_FUNCTION(T __##f##sub_rn(T x, T y), x - y) \
    EVGPU_FUNCTION(T __##f##div_rn(T x, T y), x / y) \
    EVGPU_FUNCTION(T __##f##rcp_rn(T x), 1 / x)      \
    EVGPU_FUNCTION(T __##f##sqrt_rn(T x), sqrt(x))   \
    static inline T __##f##mul_rn(T x, T y)          \
    {                                                \
        volatile T product = x * y;                  \
        return product;                              \
    }
EVGPU_ROUNDED(f, float)
EVGPU_ROUNDED(d, double)
EVGPU_FUNCTION(float __fmaf_rn(float x, float y, float z), fmaf(x, y, z))
EVGPU_FUNCTION(double __fma_rn(double x, double y, double z), fma(x, y, z))

// ---- Conversions ----

namespace evgpu_emulator
{
template <class To, class From> static inline To same_bits(From from)
{
    To to;

    static_assert(sizeof to == sizeof from, "the sizes differ");
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class To> static inline To saturated(double whole)
{
    using Limits = std::numeric_limits<To>;

    return whole != whole                   ? (To)(sizeof(To) == 8 ? 1ULL << 63 : 0)
           : whole <= (double)Limits::min() ? Limits::min()
           : whole >= (double)Limits::max() ? Limits::max()
                                            : (To)whole;
}
} // namespace evgpu_emulator

#define EVGPU_SAME_BITS(name, To, From) \
    EVGPU_FUNCTION(To name(From x), evgpu_emulator::same_bits<To>(x))
EVGPU_SAME_BITS(__float_as_int, int, float)
EVGPU_SAME_BITS(__float_as_uint, unsigned, float)
EVGPU_SAME_BITS(__int_as_float, float, int)
EVGPU_SAME_BITS(__uint_as_float, float, unsigned)
EVGPU_SAME_BITS(__double_as_longlong, long long, double)
EVGPU_SAME_BITS(__longlong_as_double, double, long long)
EVGPU_FUNCTION(int __double2hiint(double x), (int)(__double_as_longlong(x) >> 32))
EVGPU_FUNCTION(int __double2loint(double x), (int)__double_as_longlong(x))
EVGPU_FUNCTION(double __hiloint2double(int high, int low),
               evgpu_emulator::same_bits<double>((uint64_t)high << 32 | (unsigned)low))

#define EVGPU_CONVERSIONS(F, name, I)                                                  \
    EVGPU_FUNCTION(I __##F##2##name##_rn(F x), evgpu_emulator::saturated<I>(rint(x)))  \
    EVGPU_FUNCTION(I __##F##2##name##_rz(F x), evgpu_emulator::saturated<I>(trunc(x))) \
    EVGPU_FUNCTION(I __##F##2##name##_ru(F x), evgpu_emulator::saturated<I>(ceil(x)))  \
    EVGPU_FUNCTION(I __##F##2##name##_rd(F x), evgpu_emulator::saturated<I>(floor(x))) \
    EVGPU_FUNCTION(F __##name##2##F##_rn(I x), (F)x)
#define EVGPU_CONVERSIONS_OF(F)          \
    EVGPU_CONVERSIONS(F, int, int)       \
    EVGPU_CONVERSIONS(F, uint, unsigned) \
    EVGPU_CONVERSIONS(F, ll, long long)  \
    EVGPU_CONVERSIONS(F, ull, unsigned long long)
EVGPU_CONVERSIONS_OF(float)
EVGPU_CONVERSIONS_OF(double)
EVGPU_FUNCTION(float __double2float_rn(double x), (float)x)

// ---- Integers ----

EVGPU_FUNCTION(int __popc(unsigned x), __builtin_popcount(x))
EVGPU_FUNCTION(int __popcll(unsigned long long x), __builtin_popcountll(x))
EVGPU_FUNCTION(int __clz(int x), x ? __builtin_clz((unsigned)x) : 32)
EVGPU_FUNCTION(int __clzll(long long x), x ? __builtin_clzll((unsigned long long)x) : 64)
EVGPU_FUNCTION(int __ffs(int x), __builtin_ffs(x))
EVGPU_FUNCTION(int __ffsll(long long x), __builtin_ffsll(x))
EVGPU_FUNCTION(int __hadd(int x, int y), (int)(((int64_t)x + y) >> 1))
EVGPU_FUNCTION(int __rhadd(int x, int y), (int)(((int64_t)x + y + 1) >> 1))
EVGPU_FUNCTION(unsigned __uhadd(unsigned x, unsigned y), (unsigned)(((uint64_t)x + y) >> 1))
EVGPU_FUNCTION(unsigned __urhadd(unsigned x, unsigned y), (unsigned)(((uint64_t)x + y + 1) >> 1))
EVGPU_FUNCTION(int __mulhi(int x, int y), (int)((int64_t)x *y >> 32))
EVGPU_FUNCTION(unsigned __umulhi(unsigned x, unsigned y), (unsigned)((uint64_t)x *y >> 32))
EVGPU_FUNCTION(unsigned __umul24(unsigned x, unsigned y), (x & 0xffffff) * (y & 0xffffff))
EVGPU_FUNCTION(int __mul24(int x, int y),
               (int)((int64_t)((int)((unsigned)x << 8) >> 8) * ((int)((unsigned)y << 8) >> 8)))
EVGPU_FUNCTION(unsigned __usad(unsigned x, unsigned y, unsigned z), max(x, y) - min(x, y) + z)
EVGPU_FUNCTION(unsigned __sad(int x, int y, unsigned z),
               (unsigned)max(x, y) - (unsigned)min(x, y) + z)
EVGPU_FUNCTION(unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by),
               (unsigned)(((uint64_t)high << 32 | low) << by % 32 >> 32))
EVGPU_FUNCTION(unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by),
               (unsigned)(((uint64_t)high << 32 | low) >> by % 32))
#ifdef __SIZEOF_INT128__
EVGPU_FUNCTION(long long __mul64hi(long long x, long long y), (long long)((__int128_t)x *y >> 64))
EVGPU_FUNCTION(unsigned long long __umul64hi(unsigned long long x, unsigned long long y),
               (unsigned long long)((__uint128_t)x *y >> 64))
#endif

static inline unsigned __brev(unsigned x)
{
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}

EVGPU_FUNCTION(unsigned long long __brevll(unsigned long long x),
               (unsigned long long)__brev((unsigned)x) << 32 | __brev((unsigned)(x >> 32)))

static inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector)
{
    uint64_t bytes = (uint64_t)y << 32 | x;
    unsigned result = 0;

    for (unsigned i = 0; i < 4; i++)
        result |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

static inline unsigned __dp4a(unsigned x, unsigned y, unsigned sum)
{
    for (unsigned shift = 0; shift < 32; shift += 8)
        sum += (x >> shift & 0xff) * (y >> shift & 0xff);
    return sum;
}

static inline int __dp4a(int x, int y, int sum)
{
    for (unsigned shift = 0; shift < 32; shift += 8)
        sum = (int)((unsigned)sum + (unsigned)((int8_t)(x >> shift) * (int8_t)(y >> shift)));
    return sum;
}

// ---- Loads and stores with a hint for the cache ----

#define EVGPU_LOAD(name) template <class T> EVGPU_FUNCTION(T name(const T *place), *place)
#define EVGPU_STORE(name) \
    template <class T>    \
    EVGPU_FUNCTION(void name(T *place, std::remove_cv_t<T> value), (void)(*place = value))
EVGPU_LOAD(__ldg)
EVGPU_LOAD(__ldca)
EVGPU_LOAD(__ldcg)
EVGPU_LOAD(__ldcs)
EVGPU_LOAD(__ldcv)
EVGPU_LOAD(__ldlu)
EVGPU_STORE(__stcg)
EVGPU_STORE(__stcs)
EVGPU_STORE(__stwb)
EVGPU_STORE(__stwt)

// ---- Time ----

// One tick a nanosecond.
static inline long long clock64()
{
    timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Unlike the GPU's, it has no upper limit, and the whole block sleeps.
static inline void __nanosleep(uint64_t ns)
{
    timespec left = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};

    while (nanosleep(&left, &left))
        if (errno != EINTR)
            evgpu_emulator::fault("__nanosleep() failed with errno %d", errno);
}

#endif
