/* Seeded choices, and bytes that can be made again and recognised. */
#include "program.h"

#include <string.h>

/* SplitMix64. */
static uint64_t next(struct rng *rng)
{
    uint64_t z = rng->state += 0x9e3779b97f4a7c15U;

    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

struct rng rng_new(uint64_t seed, uint64_t sequence)
{
    struct rng rng = {seed};

    rng.state = next(&rng) + sequence;
    rng.state = next(&rng);
    return rng;
}

uint32_t below(struct rng *rng, uint32_t bound)
{
    return (uint32_t)((next(rng) >> 32) * bound >> 32);
}

bool one_in(struct rng *rng, uint32_t odds)
{
    return below(rng, odds) == 0 && odds;
}

/* These two take a word at a time, since buffers may have megabytes. */
void pattern(unsigned char *bytes, uint32_t size, uint32_t salt)
{
    struct rng rng = {salt};
    uint64_t word;

    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        word = next(&rng);
        memcpy(bytes, &word, sizeof word);
    }
    for (word = next(&rng); size > 0; size--, word >>= 8)
        *bytes++ = (unsigned char)word;
}

uint32_t digest(const unsigned char *bytes, uint32_t size)
{
    struct rng sum = {size};
    uint64_t word;

    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        sum.state = (sum.state ^ sum.state >> 29) * 0x100000001b3U + word;
    }
    for (; size > 0; size--)
        sum.state = sum.state * 0x100000001b3U + *bytes++;
    return (uint32_t)next(&sum);
}
