/* Seeded choices, and bytes that can be made again and recognised. */
#include "program.h"

#include "support/random.h"

#include <string.h>

struct rng rng_new(uint64_t seed, uint64_t sequence)
{
    struct rng rng = {seed};

    rng.state = random_next(&rng.state) + sequence;
    rng.state = random_next(&rng.state);
    return rng;
}

uint32_t below(struct rng *rng, uint32_t bound)
{
    return (uint32_t)((random_next(&rng->state) >> 32) * bound >> 32);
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
        word = random_next(&rng.state);
        memcpy(bytes, &word, sizeof word);
    }
    for (word = random_next(&rng.state); size > 0; size--, word >>= 8)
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
    return (uint32_t)random_next(&sum.state);
}
