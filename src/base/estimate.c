/* Learns run times. One stall delays all the work that is in flight, so runs that overlap count as
 * one round. The estimate is the median of the last three rounds, and there is none before the
 * second. */
#include "base/estimate.h"

/* A time is recent for this long, or for this many times its own length. */
#define MEMORY SECOND
#define MEMORY_LENGTHS 16
#define CLASSES_SEARCHED 24 /* on either side: a factor of 4,096 */

static struct estimate *entry_for(struct estimates *table, uint32_t work)
{
    struct estimate *set = table->sets[estimate_set_of(work)], *oldest = set;

    for (struct estimate *entry = set; entry < set + ESTIMATE_WAYS; entry++) {
        if (entry->work == work)
            return entry;
        if (entry->round_began < oldest->round_began)
            oldest = entry;
    }
    *oldest = (struct estimate){.work = work};
    return oldest;
}

static float median_of(const float value[3])
{
    float low = value[0] < value[1] ? value[0] : value[1];
    float high = value[0] < value[1] ? value[1] : value[0];

    return value[2] < low ? low : value[2] > high ? high : value[2];
}

void evg_estimate_learn(struct estimates *table, uint32_t work, struct interval ran,
                        uint64_t length)
{
    struct estimate *entry = entry_for(table, work);
    float *rounds = entry->rounds, time = (float)max_u64(length, 1);

    if (ran.start >= entry->round_began) {
        entry->round_began = ran.end;
        rounds[2] = rounds[1];
        rounds[1] = rounds[0];
        rounds[0] = time;
    } else if (time > rounds[0]) {
        rounds[0] = time;
    }
    entry->time = median_of(rounds);
}

uint64_t evg_estimate_recent(const struct estimates *table, uint32_t work, uint64_t now)
{
    const struct estimate *entry = estimate_find(table, work);
    uint64_t time = entry ? (uint64_t)entry->time : 0;

    return time && now <= entry->round_began + max_u64(MEMORY, MEMORY_LENGTHS * time) ? time : 0;
}

static uint64_t smallest_of_class(unsigned number)
{
    uint64_t power = (uint64_t)1 << number / 2;

    return power + (number % 2 ? power / 2 : 0);
}

/* Work takes at least as long as smaller work, and at least as long per unit as bigger work. */
uint64_t evg_estimate_by_size(const struct estimates *table, uint64_t what, uint64_t size,
                              uint64_t now)
{
    uint64_t time = evg_estimate_recent(table, work_of(what, size), now);
    unsigned own = size_class(size);

    if (time)
        return time;
    for (unsigned number = own > CLASSES_SEARCHED ? own - CLASSES_SEARCHED : 0;
         number <= min_u64(own + CLASSES_SEARCHED, size_class(UINT64_MAX)); number++) {
        uint64_t other = smallest_of_class(number);
        double known = (double)evg_estimate_recent(table, work_of(what, other), now);

        time =
            max_u64(time, (uint64_t)(other > size ? known * (double)size / (double)other : known));
    }
    return time;
}
