// CUDA's vector types, with its sizes and alignments.
#ifndef EVGPU_EMULATOR_VECTORS_HPP
#define EVGPU_EMULATOR_VECTORS_HPP

#define EVGPU_VECTORS(name, T)                                  \
    struct name##1                                              \
    {                                                           \
        T x;                                                    \
    };                                                          \
    struct alignas(2 * sizeof(T)) name##2                       \
    {                                                           \
        T x, y;                                                 \
    };                                                          \
    struct name##3                                              \
    {                                                           \
        T x, y, z;                                              \
    };                                                          \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4  \
    {                                                           \
        T x, y, z, w;                                           \
    };                                                          \
    static constexpr name##1 make_##name##1(T x)                \
    {                                                           \
        return {x};                                             \
    }                                                           \
    static constexpr name##2 make_##name##2(T x, T y)           \
    {                                                           \
        return {x, y};                                          \
    }                                                           \
    static constexpr name##3 make_##name##3(T x, T y, T z)      \
    {                                                           \
        return {x, y, z};                                       \
    }                                                           \
    static constexpr name##4 make_##name##4(T x, T y, T z, T w) \
    {                                                           \
        return {x, y, z, w};                                    \
    }

EVGPU_VECTORS(char, signed char)
EVGPU_VECTORS(uchar, unsigned char)
EVGPU_VECTORS(short, short)
EVGPU_VECTORS(ushort, unsigned short)
EVGPU_VECTORS(int, int)
EVGPU_VECTORS(uint, unsigned)
EVGPU_VECTORS(long, long)
EVGPU_VECTORS(ulong, unsigned long)
EVGPU_VECTORS(longlong, long long)
EVGPU_VECTORS(ulonglong, unsigned long long)
EVGPU_VECTORS(float, float)
EVGPU_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;

    constexpr dim3(unsigned nx = 1, unsigned ny = 1, unsigned nz = 1) : x(nx), y(ny), z(nz)
    {
    }

    constexpr dim3(uint3 sizes) : x(sizes.x), y(sizes.y), z(sizes.z)
    {
    }

    constexpr operator uint3() const
    {
        return {x, y, z};
    }
};

#endif
