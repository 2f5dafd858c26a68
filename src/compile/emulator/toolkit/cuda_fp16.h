/* Stands in for the toolkit's header of this name: __half, and __half2 to load and store pairs.
 * Arithmetic is done in double and rounded to half. */
#ifndef EVGPU_EMULATOR_CUDA_FP16_H
#define EVGPU_EMULATOR_CUDA_FP16_H

/* Names begin with an underscore, since the user's macros are in force here. */
namespace evgpu_emulator
{
/* To the nearest, and ties to even. */
static inline unsigned short half_bits(double _x)
{
    unsigned _sign = __builtin_signbit(_x) ? 0x8000 : 0;
    double _size = __builtin_fabs(_x);
    int _power = -13;

    if (_x != _x)
        return 0x7fff;
    if (_size >= 65520)
        return (unsigned short)(_sign | 0x7c00);
    if (_size >= 0x1p-14)
        __builtin_frexp(_size, &_power);
    /* The leading 1 of a normal number adds one to the exponent, as does a carry. */
    return (unsigned short)(_sign |
                            (((unsigned)(_power + 13) << 10) +
                             (unsigned)__builtin_rint(__builtin_ldexp(_size, 11 - _power))));
}

static inline float half_value(unsigned short _bits)
{
    unsigned _rest = (_bits & 0x7fffU) << 13;
    float _size = _rest >= 0x7c00U << 13 ? __uint_as_float(_rest | 0x7f800000)
                                         : __uint_as_float(_rest) * 0x1p112F;

    return _bits & 0x8000 ? -_size : _size;
}
} // namespace evgpu_emulator

struct __half {
    unsigned short _bits;

    __half() = default;

    template <class _Number, class = std::enable_if_t<std::is_arithmetic<_Number>::value>>
    __half(_Number _x) : _bits(evgpu_emulator::half_bits((double)_x))
    {
    }

    operator float() const
    {
        return evgpu_emulator::half_value(_bits);
    }
};

struct alignas(4) __half2 {
    __half x, y;
};

typedef __half half;
typedef __half2 half2;

/* clang-format off */
EVGPU_FUNCTION(__half __float2half(float _x), _x)
EVGPU_FUNCTION(__half __float2half_rn(float _x), _x)
EVGPU_FUNCTION(__half __double2half(double _x), _x)
EVGPU_FUNCTION(__half __int2half_rn(int _x), _x)
EVGPU_FUNCTION(float __half2float(__half _x), _x)
EVGPU_FUNCTION(unsigned short __half_as_ushort(__half _x), _x._bits)
EVGPU_FUNCTION(__half __ushort_as_half(unsigned short _x), evgpu_emulator::same_bits<__half>(_x))
EVGPU_FUNCTION(__half2 make_half2(__half _x, __half _y), {_x, _y})
EVGPU_FUNCTION(__half2 __halves2half2(__half _x, __half _y), {_x, _y})
EVGPU_FUNCTION(__half2 __half2half2(__half _x), {_x, _x})
EVGPU_FUNCTION(__half2 __float2half2_rn(float _x), {_x, _x})
EVGPU_FUNCTION(__half2 __floats2half2_rn(float _x, float _y), {_x, _y})
EVGPU_FUNCTION(__half2 __float22half2_rn(float2 _x), {_x.x, _x.y})
EVGPU_FUNCTION(float2 __half22float2(__half2 _x), {_x.x, _x.y})
EVGPU_FUNCTION(__half __low2half(__half2 _x), _x.x)
EVGPU_FUNCTION(__half __high2half(__half2 _x), _x.y)
EVGPU_FUNCTION(float __low2float(__half2 _x), _x.x)
EVGPU_FUNCTION(float __high2float(__half2 _x), _x.y)

#define EVGPU_HALF_OPERATOR(name, op)                                                       \
    EVGPU_FUNCTION(__half operator op(__half _x, __half _y), (double)_x op (double)_y)      \
    EVGPU_FUNCTION(__half2 operator op(__half2 _x, __half2 _y), {_x.x op _y.x, _x.y op _y.y}) \
    EVGPU_FUNCTION(__half &operator op##=(__half &_x, __half _y), _x = _x op _y)            \
    EVGPU_FUNCTION(__half2 &operator op##=(__half2 &_x, __half2 _y), _x = _x op _y)         \
    EVGPU_FUNCTION(__half name(__half _x, __half _y), _x op _y)
EVGPU_HALF_OPERATOR(__hadd, +)
EVGPU_HALF_OPERATOR(__hsub, -)
EVGPU_HALF_OPERATOR(__hmul, *)
EVGPU_HALF_OPERATOR(__hdiv, /)
EVGPU_FUNCTION(__half2 __hadd2(__half2 _x, __half2 _y), _x + _y)
EVGPU_FUNCTION(__half2 __hsub2(__half2 _x, __half2 _y), _x - _y)
EVGPU_FUNCTION(__half2 __hmul2(__half2 _x, __half2 _y), _x * _y)
EVGPU_FUNCTION(__half operator-(__half _x), -(float)_x)
EVGPU_FUNCTION(__half __hneg(__half _x), -_x)
EVGPU_FUNCTION(__half __habs(__half _x), __builtin_fabsf(_x))
EVGPU_FUNCTION(__half __hmin(__half _x, __half _y), __builtin_fminf(_x, _y))
EVGPU_FUNCTION(__half __hmax(__half _x, __half _y), __builtin_fmaxf(_x, _y))
EVGPU_FUNCTION(__half __hfma(__half _x, __half _y, __half _z), (double)_x * (double)_y + (double)_z)
EVGPU_FUNCTION(__half2 __hfma2(__half2 _x, __half2 _y, __half2 _z),
               {__hfma(_x.x, _y.x, _z.x), __hfma(_x.y, _y.y, _z.y)})
/* clang-format on */

#endif
