/* What every source file starts with: the build's settings, the public header with its
 * functions made visible, and a few macros. */
#ifndef EVG_BASE_H
#define EVG_BASE_H

#include "config.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include <evgpu/batch.h>
#include <evgpu/cuda_interop.h>
#include <evgpu/evgpu.h>
#include <evgpu/libevent.h>
#include <evgpu/peer.h>
#pragma GCC visibility pop

#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* For hot-path code that the compiler would not inline by itself. */
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PRINTF_LIKE(fmt, first) __attribute__((format(printf, fmt, first)))

/* States an invariant, which the sanitizer builds check. */
#ifdef EVG_CHECKED
#include <assert.h>
#define INVARIANT(condition) assert(condition)
#else
#define INVARIANT(condition) ((void)sizeof(!(condition)))
#endif

/* Keeps the fields on either side of it out of one cache line, however the struct is aligned. */
#define CACHE_GAP(name) char name[64]

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* On x86-64, __builtin_prefetch() prefetches only for reading unless -march names a processor. */
static inline void prefetch_to_write(const void *address)
{
#ifdef __x86_64__
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t clamp_u64(uint64_t value, uint64_t low, uint64_t high)
{
    return min_u64(max_u64(value, low), high);
}

/* unit is a power of two. */
static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

/* value is not 0. */
static inline unsigned log2_floor(uint64_t value)
{
    return 63 - (unsigned)__builtin_clzll(value);
}

static inline uint64_t power_of_two_at_least(uint64_t value)
{
    return value <= 1 ? 1 : (uint64_t)2 << log2_floor(value - 1);
}

#endif
