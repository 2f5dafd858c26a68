/* How long work has taken, in a table of a fixed size. It is the one source for what a step or a
 * batch is expected to take. A wrong estimate may cost time, and never gives wrong data.
 *
 * Work is named by what it is (a kernel, a function, a batcher's key) and by its size. Sizes in the
 * same half of an octave count as one. The table belongs to the loop. */
#ifndef EVG_ESTIMATE_H
#define EVG_ESTIMATE_H

#include "base/clock.h"

#define ESTIMATE_SET_BITS 11
#define ESTIMATE_WAYS 4 /* entries in a set; the least recently run is evicted */

struct estimate {
    uint32_t work;
    float time;           /* nanoseconds: the median of rounds. 0 after only one */
    float rounds[3];      /* the longest time in each, newest first */
    uint64_t round_began; /* when this round's first run ended */
};

/* All zero when it is new. */
struct estimates {
    struct estimate sets[1 << ESTIMATE_SET_BITS][ESTIMATE_WAYS];
};

/* The work took length nanoseconds, at some time within ran. */
void evg_estimate_learn(struct estimates *table, uint32_t work, struct interval ran,
                        uint64_t length);
/* The estimate for deciding whether work can meet a deadline; 0 if there is none. Old estimates are
 * ignored: one that is too high keeps its work from running, and so would never be corrected. */
uint64_t evg_estimate_recent(const struct estimates *table, uint32_t work, uint64_t now);
/* The same, but a size that has no time of its own gets a lower bound from the other sizes. */
uint64_t evg_estimate_by_size(const struct estimates *table, uint64_t what, uint64_t size,
                              uint64_t now);

static inline uint64_t hash_pair(uint64_t a, uint64_t b)
{
    uint64_t mixed = a * 0x9e3779b97f4a7c15U;

    return ((mixed ^ mixed >> 32) + b) * 0xd6e8feb86659fd93U;
}

static inline unsigned size_class(uint64_t size)
{
    unsigned octave = log2_floor(size | 1);

    return 2 * octave + (octave && size >> (octave - 1) & 1);
}

/* The table's key for what at that size. Never 0. */
static inline uint32_t work_of(uint64_t what, uint64_t size)
{
    return (uint32_t)(hash_pair(what, size_class(size)) >> 32) | 1;
}

static inline size_t estimate_set_of(uint32_t work)
{
    return work >> (32 - ESTIMATE_SET_BITS);
}

/* NULL if the work has not been seen. */
static inline const struct estimate *estimate_find(const struct estimates *table, uint32_t work)
{
    const struct estimate *set = table->sets[estimate_set_of(work)];

    for (int way = 0; way < ESTIMATE_WAYS; way++)
        if (set[way].work == work)
            return &set[way];
    return NULL;
}

#endif
