/* Keeps, for each recent key, the times of a few sizes of batch.
 *
 * One stall delays every batch that is in flight, so batches that overlap count as one round. A
 * size's time is the median of its last three rounds, and one round alone proves nothing. */
#include "batch/run_times.h"

#include <stdlib.h>

#define SET_BITS 8
#define WAYS 4 /* keys in a set; the one that ran longest ago makes way */
#define SIZES 8
#define ROUNDS 3
/* A time that keeps its own key from running would never be corrected, so it is forgotten after
 * this long, or this many times its own length. */
#define MEMORY SECOND
#define MEMORY_LENGTHS 16

struct size_times {
    uint64_t cost;           /* of its latest batch; 0 if the entry is free */
    uint64_t round_began;    /* when this round's first batch ended */
    uint64_t rounds[ROUNDS]; /* the longest batch of each, newest first */
};

struct key_times {
    uint64_t key, ran_at;
    struct size_times sizes[SIZES];
};

struct run_times {
    struct key_times sets[1 << SET_BITS][WAYS];
};

struct run_times *evg_run_times_new(void)
{
    return calloc(1, sizeof(struct run_times));
}

/* The key's entry, or else the one that it would replace. */
static struct key_times *entry_for(struct run_times *times, uint64_t key)
{
    struct key_times *set = times->sets[key * 0x9e3779b97f4a7c15U >> (64 - SET_BITS)],
                     *oldest = set;

    for (struct key_times *entry = set; entry < set + WAYS; entry++) {
        if (entry->ran_at && entry->key == key)
            return entry;
        if (entry->ran_at < oldest->ran_at)
            oldest = entry;
    }
    return oldest;
}

/* Costs in the same half of an octave are one size. */
static unsigned size_of(uint64_t cost)
{
    unsigned octave = log2_floor(cost);

    return 2 * octave + (octave && cost >> (octave - 1) & 1);
}

static struct size_times *size_for(struct key_times *entry, uint64_t cost)
{
    struct size_times *oldest = entry->sizes;

    for (struct size_times *size = entry->sizes; size < entry->sizes + SIZES; size++) {
        if (size->cost && size_of(size->cost) == size_of(cost))
            return size;
        if (size->round_began < oldest->round_began)
            oldest = size;
    }
    *oldest = (struct size_times){0};
    return oldest;
}

static uint64_t median_of(const struct size_times *size)
{
    const uint64_t *rounds = size->rounds;

    return clamp_u64(rounds[2], min_u64(rounds[0], rounds[1]), max_u64(rounds[0], rounds[1]));
}

void evg_run_times_learn(struct run_times *times, uint64_t key, uint64_t cost, struct interval ran)
{
    struct key_times *entry = entry_for(times, key);

    if (entry->key != key)
        *entry = (struct key_times){.key = key};
    entry->ran_at = ran.end;

    struct size_times *size = size_for(entry, cost);

    if (ran.start >= size->round_began)
        *size = (struct size_times){.round_began = ran.end,
                                    .rounds = {0, size->rounds[0], size->rounds[1]}};
    size->cost = cost;
    size->rounds[0] = max_u64(size->rounds[0], ran.end - ran.start);
}

/* For a size that has no time of its own, the others give a lower bound: a batch takes no less
 * than a smaller one, and no less than its share of a bigger one. */
uint64_t evg_run_times_allow(struct run_times *times, uint64_t key, uint64_t cost, uint64_t now)
{
    const struct key_times *entry = entry_for(times, key);
    uint64_t time = 0;

    for (int i = 0; i < SIZES && entry->key == key; i++) {
        const struct size_times *size = &entry->sizes[i];
        uint64_t median = median_of(size);

        if (!median || now > size->round_began + max_u64(MEMORY, MEMORY_LENGTHS * median))
            continue;
        if (size_of(size->cost) == size_of(cost)) {
            time = median;
            break;
        }
        if (size->cost > cost)
            median = (uint64_t)((double)median * (double)cost / (double)size->cost);
        time = max_u64(time, median);
    }
    return time + time / 3;
}
