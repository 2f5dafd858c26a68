// CUDA's barriers and warp functions. Each is a macro, so that a fault can say where it stands.
#ifndef EVGPU_EMULATOR_BARRIERS_HPP
#define EVGPU_EMULATOR_BARRIERS_HPP

#include <type_traits>

#include "fibers.hpp"

namespace evgpu_emulator
{
// What the lanes that met have offered. It lasts until this thread's next wait.
struct Meeting {
    unsigned lane;
    uint32_t lanes;
    const uint64_t *offers;
};

template <class T> static inline uint64_t to_bits(T value)
{
    uint64_t bits = 0;

    static_assert(sizeof value <= sizeof bits && !std::is_pointer<T>::value,
                  "warp functions take numbers of up to 64 bits");
    memcpy(&bits, &value, sizeof value);
    return bits;
}

template <class T> static inline T from_bits(uint64_t bits)
{
    T value;

    memcpy((void *)&value, &bits, sizeof value);
    return value;
}

static inline unsigned count_threads(const char *site, bool predicate)
{
    wait_in(SYNCTHREADS, site, 0, predicate);
    return scheduler->offers_set;
}

static inline Meeting meet(Wait wait, const char *site, uint32_t mask, uint64_t offer)
{
    unsigned number = thread_number(), lane = number % 32;

    if (!(mask >> lane & 1))
        fault("thread %u is not in the mask 0x%08x that it gives at %s", number, mask,
              base_name(strchr(site, ' ') + 1));
    wait_in(wait, site, mask, offer);
    return {lane, scheduler->running->mask, &scheduler->offers[number - lane]};
}

static inline uint32_t lanes_offering(const Meeting &met, uint64_t offer)
{
    uint32_t lanes = 0;

    for (unsigned lane = 0; lane < 32; lane++)
        lanes |= (uint32_t)(met.offers[lane] == offer) << lane;
    return lanes & met.lanes;
}

enum Shuffle { FROM_LANE, UP, DOWN, XOR };

// A lane that takes no part gives 0; on a GPU its value is undefined.
template <Shuffle how, class T>
static inline T shuffle(const char *site, uint32_t mask, T value, unsigned operand, int width = 32)
{
    if (width < 1 || width > 32 || width & (width - 1))
        fault("the shuffle at %s has a width of %d", base_name(strchr(site, ' ') + 1), width);

    Meeting met = meet(SHUFFLE, site, mask, to_bits(value));
    int lane = (int)met.lane, by = (int)(operand % 32);
    int first = lane & -width, last = first + width - 1;
    int source = how == FROM_LANE ? first + (by & (width - 1))
                 : how == UP      ? lane - by
                 : how == DOWN    ? lane + by
                                  : lane ^ by;

    if (how == UP ? source < first : source > last)
        return value;
    return from_bits<T>(met.lanes >> source & 1 ? met.offers[source] : 0);
}

template <class T, class Combine>
static inline T reduce(const char *site, uint32_t mask, T value, Combine combine)
{
    static_assert(std::is_integral<T>::value && sizeof(T) == 4, "a warp reduces 32-bit integers");

    Meeting met = meet(REDUCE, site, mask, to_bits(value));

    for (uint32_t others = met.lanes & ~(1U << met.lane); others; others &= others - 1)
        value = combine(value, from_bits<T>(met.offers[__builtin_ctz(others)]));
    return value;
}

// Its methods have the arguments of the CUDA functions that they are named after.
struct Site {
    const char *site;

    void syncthreads() const
    {
        wait_in(SYNCTHREADS, site, 0, 0);
    }

    int syncthreads_count(int predicate) const
    {
        return (int)count_threads(site, predicate != 0);
    }

    int syncthreads_and(int predicate) const
    {
        return !count_threads(site, !predicate);
    }

    int syncthreads_or(int predicate) const
    {
        return count_threads(site, predicate != 0) != 0;
    }

    void syncwarp(unsigned mask = ~0U) const
    {
        meet(SYNCWARP, site, mask, 0);
    }

    unsigned activemask() const
    {
        return meet(ACTIVEMASK, site, ~0U, 0).lanes;
    }

    unsigned ballot_sync(unsigned mask, int predicate) const
    {
        return lanes_offering(meet(VOTE, site, mask, predicate != 0), 1);
    }

    int any_sync(unsigned mask, int predicate) const
    {
        return ballot_sync(mask, predicate) != 0;
    }

    int all_sync(unsigned mask, int predicate) const
    {
        return !ballot_sync(mask, !predicate);
    }

    int uni_sync(unsigned mask, int predicate) const
    {
        Meeting met = meet(VOTE, site, mask, predicate != 0);

        return lanes_offering(met, predicate != 0) == met.lanes;
    }

    template <class T> unsigned match_any_sync(unsigned mask, T value) const
    {
        return lanes_offering(meet(MATCH, site, mask, to_bits(value)), to_bits(value));
    }

    template <class T> unsigned match_all_sync(unsigned mask, T value, int *same) const
    {
        Meeting met = meet(MATCH, site, mask, to_bits(value));

        *same = lanes_offering(met, to_bits(value)) == met.lanes;
        return *same ? mask : 0;
    }

#define EVGPU_SHUFFLE(name, how, Operand)                                                    \
    template <class T> T name(unsigned mask, T value, Operand operand, int width = 32) const \
    {                                                                                        \
        return shuffle<how>(site, mask, value, (unsigned)operand, width);                    \
    }
    EVGPU_SHUFFLE(shfl_sync, FROM_LANE, int)
    EVGPU_SHUFFLE(shfl_up_sync, UP, unsigned)
    EVGPU_SHUFFLE(shfl_down_sync, DOWN, unsigned)
    EVGPU_SHUFFLE(shfl_xor_sync, XOR, int)

#define EVGPU_REDUCE(name, combined)                                              \
    template <class T> T name(unsigned mask, T value) const                       \
    {                                                                             \
        return reduce(site, mask, value, [](T a, T b) { return (T)(combined); }); \
    }
    EVGPU_REDUCE(reduce_add_sync, (unsigned)a + (unsigned)b)
    EVGPU_REDUCE(reduce_min_sync, a < b ? a : b)
    EVGPU_REDUCE(reduce_max_sync, a < b ? b : a)
    EVGPU_REDUCE(reduce_and_sync, (a & b))
    EVGPU_REDUCE(reduce_or_sync, a | b)
    EVGPU_REDUCE(reduce_xor_sync, a ^ b)
};
} // namespace evgpu_emulator

// The number tells two barriers on one line apart.
#define EVGPU_TEXT_(words) #words
#define EVGPU_TEXT(words) EVGPU_TEXT_(words)
#define EVGPU_SITE                                                    \
    evgpu_emulator::Site                                              \
    {                                                                 \
        EVGPU_TEXT(__COUNTER__) " " __FILE__ ":" EVGPU_TEXT(__LINE__) \
    }

#define __syncthreads EVGPU_SITE.syncthreads
#define __syncthreads_count EVGPU_SITE.syncthreads_count
#define __syncthreads_and EVGPU_SITE.syncthreads_and
#define __syncthreads_or EVGPU_SITE.syncthreads_or
#define __syncwarp EVGPU_SITE.syncwarp
#define __activemask EVGPU_SITE.activemask
#define __ballot_sync EVGPU_SITE.ballot_sync
#define __any_sync EVGPU_SITE.any_sync
#define __all_sync EVGPU_SITE.all_sync
#define __uni_sync EVGPU_SITE.uni_sync
#define __match_any_sync EVGPU_SITE.match_any_sync
#define __match_all_sync EVGPU_SITE.match_all_sync
#define __shfl_sync EVGPU_SITE.shfl_sync
#define __shfl_up_sync EVGPU_SITE.shfl_up_sync
#define __shfl_down_sync EVGPU_SITE.shfl_down_sync
#define __shfl_xor_sync EVGPU_SITE.shfl_xor_sync
#define __reduce_add_sync EVGPU_SITE.reduce_add_sync
#define __reduce_min_sync EVGPU_SITE.reduce_min_sync
#define __reduce_max_sync EVGPU_SITE.reduce_max_sync
#define __reduce_and_sync EVGPU_SITE.reduce_and_sync
#define __reduce_or_sync EVGPU_SITE.reduce_or_sync
#define __reduce_xor_sync EVGPU_SITE.reduce_xor_sync

#endif
