/* What cuda_fp16.h and cuda_bf16.h share: a 16-bit float, a pair of them, and their functions.
 * Arithmetic is done in double and rounded once. The toolkit's own headers would not do, since they
 * have only part of this for the host, and may not be there. */
#ifndef EVGPU_EMULATOR_NARROW_FLOATS_H
#define EVGPU_EMULATOR_NARROW_FLOATS_H

/* Names begin with an underscore, since the user's macros are in force here. */
namespace evgpu_emulator
{
enum Rounding { _rn, _rz, _ru, _rd };

/* The format that has this many bits of fraction. */
template <int _Fraction> static inline unsigned short narrow_bits(double _x, Rounding _how)
{
    constexpr int _bias = (1 << (14 - _Fraction)) - 1;
    constexpr uint64_t _infinity = 0x7fff >> _Fraction << _Fraction, _one = 1ULL << 52;
    const uint64_t _bits = same_bits<uint64_t>(_x), _size = _bits << 1 >> 1;
    const uint64_t _sign = _bits >> 63 << 15;

    if (_size >= 0x7ff * _one)
        return (unsigned short)(_size == 0x7ff * _one ? _sign | _infinity : 0x7fff);

    const int _exponent = (int)(_size >> 52) - 1023 + _bias;
    const int _shift = _exponent < -9 - _Fraction ? 63 : 52 - _Fraction + (max)(0, 1 - _exponent);
    const uint64_t _digits = _size % _one + (_size >= _one) * _one, _kept = _digits >> _shift;
    const uint64_t _rest = _digits - (_kept << _shift);
    const bool _outward = _how == (_sign ? _rd : _ru);
    const bool _up = _how == _rn ? _rest + _kept % 2 > 1ULL << (_shift - 1) : _outward && _rest;
    /* The leading 1 of a normal number adds one to the exponent, as does a carry. */
    const uint64_t _result = ((uint64_t)(max)(0, _exponent - 1) << _Fraction) + _kept + _up;

    return (unsigned short)(_sign | (min)(_result, _infinity - (_how != _rn && !_outward)));
}

template <int _Fraction> static inline float narrow_value(unsigned short _bits)
{
    if (_Fraction == 7)
        return __uint_as_float((unsigned)_bits << 16);

    unsigned _rest = (_bits & 0x7fffU) << 13;

    if (_rest > 0x7c00U << 13)
        return __uint_as_float(0x7fffffff);

    float _size = _rest == 0x7c00U << 13 ? __builtin_inff() : __uint_as_float(_rest) * 0x1p112F;

    return _bits & 0x8000 ? -_size : _size;
}

/* A sum that is not exact gets an odd last digit, so that rounding it again is right. */
static inline double odd_sum(double _x, double _y)
{
    double _sum = _x + _y, _part = _sum - _x, _lost = (_x - (_sum - _part)) + (_y - _part);

    if (_lost != 0 && _lost == _lost && same_bits<uint64_t>(_sum) % 2 == 0)
        return __builtin_nextafter(_sum, _lost * __builtin_inf());
    return _sum;
}

template <class _Number> static inline double widened(_Number _x)
{
    if constexpr (std::is_integral<_Number>::value && sizeof _x == 8)
        return odd_sum((double)(_x - _x % 4096), (double)(_x % 4096));
    else
        return (double)_x;
}

/* These pass over any NaN, and put -0 below 0. */
static inline float lesser(float _x, float _y)
{
    return _x < _y || _y != _y || (_x == _y && __builtin_signbit(_x)) ? _x : _y;
}

static inline float greater(float _x, float _y)
{
    return -lesser(-_x, -_y);
}
} // namespace evgpu_emulator

/* clang-format off */

/* In these, H is the type, H2 its pair, h what CUDA's names call it, and F its bits of fraction. */
#define EVGPU_NARROW_TO(To) \
    operator To() const { return evgpu_emulator::saturated<To>(__builtin_truncf(_value())); }

#define EVGPU_NARROW_TYPES(H, H2, F, param_kind)                                                   \
    struct alignas(2) H##_raw { unsigned short x; };                                               \
    struct alignas(4) H2##_raw { unsigned short x, y; };                                           \
    struct alignas(2) H {                                                                          \
        unsigned short __x;                                                                        \
        static constexpr uint32_t _evgpu_kind = param_kind;                                        \
        H() = default;                                                                             \
        constexpr H(const H##_raw &_raw) : __x(_raw.x) {}                                          \
        template <class _Number, class = std::enable_if_t<std::is_arithmetic<_Number>::value ||    \
                                                          std::is_enum<_Number>::value>>           \
        H(_Number _x, evgpu_emulator::Rounding _how = evgpu_emulator::_rn)                         \
            : __x(evgpu_emulator::narrow_bits<F>(evgpu_emulator::widened(_x), _how)) {}            \
        template <class _Other, uint32_t = _Other::_evgpu_kind>                                    \
        explicit H(const _Other &_x) : H(_x._value()) {}                                           \
        float _value() const { return evgpu_emulator::narrow_value<F>(__x); }                      \
        operator H##_raw() const { return {__x}; }                                                 \
        operator float() const { return _value(); }                                                \
        constexpr operator bool() const { return __x & 0x7fff; }                                   \
        EVGPU_NARROW_TO(char) EVGPU_NARROW_TO(signed char) EVGPU_NARROW_TO(unsigned char)          \
        EVGPU_NARROW_TO(short) EVGPU_NARROW_TO(unsigned short) EVGPU_NARROW_TO(int)                \
        EVGPU_NARROW_TO(unsigned) EVGPU_NARROW_TO(long) EVGPU_NARROW_TO(unsigned long)             \
        EVGPU_NARROW_TO(long long) EVGPU_NARROW_TO(unsigned long long)                             \
    };                                                                                             \
    struct alignas(4) H2 {                                                                         \
        H x, y;                                                                                    \
        H2() = default;                                                                            \
        constexpr H2(const H &_x, const H &_y) : x(_x), y(_y) {}                                   \
        constexpr H2(const H2##_raw &_raw) : x(H##_raw{_raw.x}), y(H##_raw{_raw.y}) {}             \
        operator H2##_raw() const { return {x.__x, y.__x}; }                                       \
    };

#define EVGPU_NARROW_ROUNDED(H, h, name, I, how)                                                   \
    EVGPU_FUNCTION(H __##name##2##h##how(I _x), H(_x, evgpu_emulator::how))                        \
    EVGPU_FUNCTION(I __##h##2##name##how(H _x),                                                    \
                   evgpu_emulator::saturated<I>(EVGPU_WHOLE##how(_x._value())))
#define EVGPU_WHOLE_rn __builtin_rintf
#define EVGPU_WHOLE_rz __builtin_truncf
#define EVGPU_WHOLE_ru __builtin_ceilf
#define EVGPU_WHOLE_rd __builtin_floorf
#define EVGPU_NARROW_INTEGER(H, h, name, I)                                                        \
    EVGPU_NARROW_ROUNDED(H, h, name, I, _rn) EVGPU_NARROW_ROUNDED(H, h, name, I, _rz)              \
    EVGPU_NARROW_ROUNDED(H, h, name, I, _ru) EVGPU_NARROW_ROUNDED(H, h, name, I, _rd)

#define EVGPU_NARROW_CONVERSIONS(H, H2, h)                                                         \
    EVGPU_FUNCTION(H __double2##h(double _x), _x)                                                  \
    EVGPU_FUNCTION(H __float2##h(float _x), _x)                                                    \
    EVGPU_FUNCTION(H __float2##h##_rn(float _x), _x)                                               \
    EVGPU_FUNCTION(H __float2##h##_rz(float _x), H(_x, evgpu_emulator::_rz))                       \
    EVGPU_FUNCTION(H __float2##h##_ru(float _x), H(_x, evgpu_emulator::_ru))                       \
    EVGPU_FUNCTION(H __float2##h##_rd(float _x), H(_x, evgpu_emulator::_rd))                       \
    EVGPU_FUNCTION(float __##h##2float(H _x), _x)                                                  \
    EVGPU_FUNCTION(signed char __##h##2char_rz(H _x), _x)                                          \
    EVGPU_FUNCTION(unsigned char __##h##2uchar_rz(H _x), _x)                                       \
    EVGPU_NARROW_INTEGER(H, h, short, short) EVGPU_NARROW_INTEGER(H, h, ushort, unsigned short)    \
    EVGPU_NARROW_INTEGER(H, h, int, int) EVGPU_NARROW_INTEGER(H, h, uint, unsigned)                \
    EVGPU_NARROW_INTEGER(H, h, ll, long long) EVGPU_NARROW_INTEGER(H, h, ull, unsigned long long)  \
    EVGPU_FUNCTION(short __##h##_as_short(H _x), (short)_x.__x)                                    \
    EVGPU_FUNCTION(unsigned short __##h##_as_ushort(H _x), _x.__x)                                 \
    EVGPU_FUNCTION(H __short_as_##h(short _x), H##_raw{(unsigned short)_x})                        \
    EVGPU_FUNCTION(H __ushort_as_##h(unsigned short _x), H##_raw{_x})                              \
    EVGPU_FUNCTION(H2 make_##h##2(H _x, H _y), {_x, _y})                                           \
    EVGPU_FUNCTION(H2 __halves2##h##2(H _x, H _y), {_x, _y})                                       \
    EVGPU_FUNCTION(H2 __##h##2##h##2(H _x), {_x, _x})                                              \
    EVGPU_FUNCTION(H2 __float2##h##2_rn(float _x), H2(_x, _x))                                     \
    EVGPU_FUNCTION(H2 __floats2##h##2_rn(float _x, float _y), H2(_x, _y))                          \
    EVGPU_FUNCTION(H2 __float22##h##2_rn(float2 _x), H2(_x.x, _x.y))                               \
    EVGPU_FUNCTION(float2 __##h##22float2(H2 _x), {_x.x, _x.y})                                    \
    EVGPU_FUNCTION(H __low2##h(H2 _x), _x.x)                                                       \
    EVGPU_FUNCTION(H __high2##h(H2 _x), _x.y)                                                      \
    EVGPU_FUNCTION(float __low2float(H2 _x), _x.x)                                                 \
    EVGPU_FUNCTION(float __high2float(H2 _x), _x.y)                                                \
    EVGPU_FUNCTION(H2 __low2##h##2(H2 _x), {_x.x, _x.x})                                           \
    EVGPU_FUNCTION(H2 __high2##h##2(H2 _x), {_x.y, _x.y})                                          \
    EVGPU_FUNCTION(H2 __lows2##h##2(H2 _x, H2 _y), {_x.x, _y.x})                                   \
    EVGPU_FUNCTION(H2 __highs2##h##2(H2 _x, H2 _y), {_x.y, _y.y})                                  \
    EVGPU_FUNCTION(H2 __lowhigh2highlow(H2 _x), {_x.y, _x.x})

/* A function, and its twin for pairs. The result is in terms of the doubles _a, _b and _c. */
#define EVGPU_NARROW_1(H, H2, name, name2, result)                                                 \
    static inline H name(H _x) { double _a = _x._value(); return result; }                         \
    EVGPU_FUNCTION(H2 name2(H2 _x), {name(_x.x), name(_x.y)})
#define EVGPU_NARROW_2(H, H2, name, name2, result)                                                 \
    static inline H name(H _x, H _y) { double _a = _x._value(), _b = _y._value(); return result; } \
    EVGPU_FUNCTION(H2 name2(H2 _x, H2 _y), {name(_x.x, _y.x), name(_x.y, _y.y)})
#define EVGPU_NARROW_3(H, H2, name, name2, result)                                                 \
    static inline H name(H _x, H _y, H _z)                                                         \
    {                                                                                              \
        double _a = evgpu_emulator::odd_sum((double)_x._value() * _y._value(), _z._value());       \
        return result;                                                                             \
    }                                                                                              \
    EVGPU_FUNCTION(H2 name2(H2 _x, H2 _y, H2 _z), {name(_x.x, _y.x, _z.x), name(_x.y, _y.y, _z.y)})
#define EVGPU_NARROW_MATH(H, H2, name, result) EVGPU_NARROW_1(H, H2, h##name, h2##name, result)
#define EVGPU_SATURATED(x) ((x) > 1 ? 1.0 : (x) > 0 ? (x) : 0.0)
#define EVGPU_NARROW_ARITHMETIC(H, H2, name, op)                                                   \
    EVGPU_NARROW_2(H, H2, name, name##2, _a op _b)                                                 \
    EVGPU_NARROW_2(H, H2, name##_rn, name##2_rn, _a op _b)                                         \
    EVGPU_NARROW_2(H, H2, name##_sat, name##2_sat, EVGPU_SATURATED(_a op _b))
#define EVGPU_NARROW_TEST(H, H2, name, result)                                                     \
    static inline bool __h##name(H _x, H _y) { float _a = _x, _b = _y; return result; }            \
    EVGPU_FUNCTION(bool __hb##name##2(H2 _x, H2 _y), __h##name(_x.x, _y.x) && __h##name(_x.y, _y.y)) \
    EVGPU_FUNCTION(H2 __h##name##2(H2 _x, H2 _y), H2(__h##name(_x.x, _y.x), __h##name(_x.y, _y.y))) \
    EVGPU_FUNCTION(unsigned __h##name##2_mask(H2 _x, H2 _y),                                       \
                   0xffffU * __h##name(_x.x, _y.x) + 0xffff0000U * __h##name(_x.y, _y.y))
#define EVGPU_NARROW_TESTS(H, H2, name, op)                                                        \
    EVGPU_NARROW_TEST(H, H2, name, !__builtin_isunordered(_a, _b) && _a op _b)                     \
    EVGPU_NARROW_TEST(H, H2, name##u, __builtin_isunordered(_a, _b) || _a op _b)

#define EVGPU_NARROW_FUNCTIONS(H, H2)                                                              \
    EVGPU_NARROW_ARITHMETIC(H, H2, __hadd, +)                                                      \
    EVGPU_NARROW_ARITHMETIC(H, H2, __hsub, -)                                                      \
    EVGPU_NARROW_ARITHMETIC(H, H2, __hmul, *)                                                      \
    EVGPU_NARROW_2(H, H2, __hdiv, __h2div, _a / _b)                                                \
    EVGPU_NARROW_2(H, H2, __hmin, __hmin2, evgpu_emulator::lesser((float)_a, (float)_b))           \
    EVGPU_NARROW_2(H, H2, __hmax, __hmax2, evgpu_emulator::greater((float)_a, (float)_b))          \
    EVGPU_NARROW_2(H, H2, __hmin_nan, __hmin2_nan,                                                 \
                   __builtin_isunordered(_a, _b) ? H(_a + _b) : __hmin(_x, _y))                    \
    EVGPU_NARROW_2(H, H2, __hmax_nan, __hmax2_nan,                                                 \
                   __builtin_isunordered(_a, _b) ? H(_a + _b) : __hmax(_x, _y))                    \
    EVGPU_NARROW_3(H, H2, __hfma, __hfma2, _a)                                                     \
    EVGPU_NARROW_3(H, H2, __hfma_sat, __hfma2_sat, EVGPU_SATURATED(_a))                            \
    EVGPU_NARROW_3(H, H2, __hfma_relu, __hfma2_relu, _a <= 0 ? 0.0 : _a)                           \
    EVGPU_NARROW_1(H, H2, __hneg, __hneg2, -_a)                                                    \
    EVGPU_NARROW_1(H, H2, __habs, __habs2, __builtin_fabs(_a))                                     \
    EVGPU_FUNCTION(H2 __hcmadd(H2 _x, H2 _y, H2 _z),                                               \
                   {__hfma(__hneg(_x.y), _y.y, __hfma(_x.x, _y.x, _z.x)),                          \
                    __hfma(_x.y, _y.x, __hfma(_x.x, _y.y, _z.y))})                                 \
    EVGPU_NARROW_MATH(H, H2, trunc, __builtin_trunc(_a))                                           \
    EVGPU_NARROW_MATH(H, H2, ceil, __builtin_ceil(_a))                                             \
    EVGPU_NARROW_MATH(H, H2, floor, __builtin_floor(_a))                                           \
    EVGPU_NARROW_MATH(H, H2, rint, __builtin_rint(_a))                                             \
    EVGPU_NARROW_MATH(H, H2, sqrt, __builtin_sqrt(_a))                                             \
    EVGPU_NARROW_1(H, H2, hrsqrt, h2rsqrt, 1 / __builtin_sqrt(_a))                                 \
    EVGPU_NARROW_MATH(H, H2, rcp, 1 / _a)                                                          \
    EVGPU_NARROW_MATH(H, H2, log, __builtin_log(_a))                                               \
    EVGPU_NARROW_MATH(H, H2, log2, __builtin_log2(_a))                                             \
    EVGPU_NARROW_MATH(H, H2, log10, __builtin_log10(_a))                                           \
    EVGPU_NARROW_MATH(H, H2, exp, __builtin_exp(_a))                                               \
    EVGPU_NARROW_MATH(H, H2, exp2, __builtin_exp2(_a))                                             \
    EVGPU_NARROW_MATH(H, H2, exp10, __builtin_pow(10, _a))                                         \
    EVGPU_NARROW_MATH(H, H2, sin, __builtin_sin(_a))                                               \
    EVGPU_NARROW_MATH(H, H2, cos, __builtin_cos(_a))                                               \
    EVGPU_NARROW_MATH(H, H2, tanh, __builtin_tanh(_a))                                             \
    EVGPU_NARROW_MATH(H, H2, tanh_approx, __builtin_tanh(_a))                                      \
    EVGPU_NARROW_TESTS(H, H2, eq, ==) EVGPU_NARROW_TESTS(H, H2, ne, !=)                            \
    EVGPU_NARROW_TESTS(H, H2, lt, <) EVGPU_NARROW_TESTS(H, H2, le, <=)                             \
    EVGPU_NARROW_TESTS(H, H2, gt, >) EVGPU_NARROW_TESTS(H, H2, ge, >=)                             \
    EVGPU_FUNCTION(bool __hisnan(H _x), __builtin_isnan(_x._value()))                              \
    EVGPU_FUNCTION(H2 __hisnan2(H2 _x), H2(__hisnan(_x.x), __hisnan(_x.y)))                        \
    EVGPU_FUNCTION(int __hisinf(H _x), __builtin_isinf(_x._value()) ? 1 - 2 * (_x.__x >> 15) : 0)  \
    EVGPU_FUNCTION(H atomicAdd(H *_place, H _x),                                                   \
                   evgpu_emulator::update(_place, [=](H _old) { return __hadd(_old, _x); }))       \
    EVGPU_FUNCTION(H2 atomicAdd(H2 *_place, H2 _x),                                                \
                   evgpu_emulator::update(_place, [=](H2 _old) { return __hadd2(_old, _x); }))

#define EVGPU_NARROW_OPERATOR(T, op, function)                                                     \
    EVGPU_FUNCTION(T operator op(const T &_x, const T &_y), function(_x, _y))                      \
    EVGPU_FUNCTION(T &operator op##=(T &_x, const T &_y), _x = function(_x, _y))
#define EVGPU_NARROW_STEP(T, op, function, one)                                                    \
    EVGPU_FUNCTION(T &operator op(T &_x), _x = function(_x, one))                                  \
    static inline T operator op(T &_x, int) { T _old = _x; op _x; return _old; }
#define EVGPU_NARROW_COMPARE(T, op, function)                                                      \
    EVGPU_FUNCTION(bool operator op(const T &_x, const T &_y), function(_x, _y))
/* For a pair, `two` is 2 and `both` is b. */
#define EVGPU_NARROW_OPERATORS(T, one, two, both)                                                  \
    EVGPU_NARROW_OPERATOR(T, +, __hadd##two) EVGPU_NARROW_OPERATOR(T, -, __hsub##two)              \
    EVGPU_NARROW_OPERATOR(T, *, __hmul##two) EVGPU_NARROW_OPERATOR(T, /, __h##two##div)            \
    EVGPU_NARROW_STEP(T, ++, __hadd##two, one) EVGPU_NARROW_STEP(T, --, __hsub##two, one)          \
    EVGPU_FUNCTION(T operator+(const T &_x), _x)                                                   \
    EVGPU_FUNCTION(T operator-(const T &_x), __hneg##two(_x))                                      \
    EVGPU_NARROW_COMPARE(T, ==, __h##both##eq##two) EVGPU_NARROW_COMPARE(T, !=, __h##both##neu##two) \
    EVGPU_NARROW_COMPARE(T, <, __h##both##lt##two) EVGPU_NARROW_COMPARE(T, <=, __h##both##le##two) \
    EVGPU_NARROW_COMPARE(T, >, __h##both##gt##two) EVGPU_NARROW_COMPARE(T, >=, __h##both##ge##two)

/* clang-format on */

#endif
