// CUDA's atomics and fences. Blocks run on several workers at once, so they are real ones.
//
// They are templates so that a source's own overload, such as atomicMax(float *, float), wins. They
// order more than CUDA's do, since ThreadSanitizer does not follow __threadfence().
#ifndef EVGPU_EMULATOR_ATOMICS_HPP
#define EVGPU_EMULATOR_ATOMICS_HPP

#include <type_traits>

namespace evgpu_emulator
{
template <class T>
using Integer = std::enable_if_t<std::is_integral<T>::value && sizeof(T) >= 2, T>;
template <class T>
using Number = std::enable_if_t<std::is_arithmetic<T>::value && sizeof(T) >= 4, T>;

template <class T, class Change> static inline T update(T *place, Change change)
{
    T old, changed;

    __atomic_load(place, &old, __ATOMIC_RELAXED);
    do
        changed = change(old);
    while (!__atomic_compare_exchange(place, &old, &changed, true, __ATOMIC_ACQ_REL,
                                      __ATOMIC_RELAXED));
    return old;
}

template <class T> static inline T add(T *place, T value)
{
    if constexpr (std::is_integral<T>::value)
        return __atomic_fetch_add(place, value, __ATOMIC_ACQ_REL);
    else
        return update(place, [=](T old) { return old + value; });
}

template <class T> static inline T compare_and_swap(T *place, T expected, T value)
{
    __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return expected;
}
} // namespace evgpu_emulator

#define EVGPU_ATOMIC_AS(name, Kind, result)                                          \
    template <class T> static inline T name(T *place, evgpu_emulator::Kind<T> value) \
    {                                                                                \
        return result;                                                               \
    }
#define EVGPU_ATOMIC(name, Kind, result)        \
    EVGPU_ATOMIC_AS(name, Kind, result)         \
    EVGPU_ATOMIC_AS(name##_block, Kind, result) \
    EVGPU_ATOMIC_AS(name##_system, Kind, result)
#define EVGPU_UPDATE(changed) evgpu_emulator::update(place, [=](T old) { return (T)(changed); })

EVGPU_ATOMIC(atomicAdd, Number, evgpu_emulator::add(place, value))
EVGPU_ATOMIC(atomicSub, Integer, __atomic_fetch_sub(place, value, __ATOMIC_ACQ_REL))
EVGPU_ATOMIC(atomicAnd, Integer, __atomic_fetch_and(place, value, __ATOMIC_ACQ_REL))
EVGPU_ATOMIC(atomicOr, Integer, __atomic_fetch_or(place, value, __ATOMIC_ACQ_REL))
EVGPU_ATOMIC(atomicXor, Integer, __atomic_fetch_xor(place, value, __ATOMIC_ACQ_REL))
EVGPU_ATOMIC(atomicExch, Number, EVGPU_UPDATE(((void)old, value)))
EVGPU_ATOMIC(atomicMin, Integer, EVGPU_UPDATE(value < old ? value : old))
EVGPU_ATOMIC(atomicMax, Integer, EVGPU_UPDATE(old < value ? value : old))
EVGPU_ATOMIC(atomicInc, Integer, EVGPU_UPDATE(old >= value ? 0 : old + 1))
EVGPU_ATOMIC(atomicDec, Integer, EVGPU_UPDATE(old == 0 || old > value ? value : old - 1))

#define EVGPU_CAS(name)                                                                            \
    template <class T>                                                                             \
    static inline T name(T *place, evgpu_emulator::Integer<T> old, evgpu_emulator::Integer<T> now) \
    {                                                                                              \
        return evgpu_emulator::compare_and_swap(place, old, now);                                  \
    }
EVGPU_CAS(atomicCAS)
EVGPU_CAS(atomicCAS_block)
EVGPU_CAS(atomicCAS_system)

static inline void __threadfence_block()
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

// No launch starts early on the CPU, so there is nothing to wait for.
static inline void cudaGridDependencySynchronize()
{
}

static inline void cudaTriggerProgrammaticLaunchCompletion()
{
}

static inline void __threadfence()
{
    __sync_synchronize();
}

static inline void __threadfence_system()
{
    __sync_synchronize();
}

#endif
