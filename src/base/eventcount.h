/* Lets threads sleep until another has published something, at no cost to the publisher
 * while none sleeps.
 *
 *     sleeper                                  publisher
 *     ticket = eventcount_prepare()                store the news (seq_cst)
 *     no news (seq_cst)? evg_eventcount_wait()     eventcount_wake()
 *
 * Each side stores and then loads, so at least one sees the other. */
#ifndef EVG_EVENTCOUNT_H
#define EVG_EVENTCOUNT_H

#include "base/base.h"

struct eventcount {
    atomic_uint word; /* bit 0: somebody may be asleep; the rest counts the wake-ups */
};

void evg_eventcount_wait(struct eventcount *count, unsigned ticket);
void evg_eventcount_wake_sleepers(struct eventcount *count, unsigned seen);

static inline unsigned eventcount_prepare(struct eventcount *count)
{
    return atomic_fetch_or(&count->word, 1) | 1;
}

static inline void eventcount_wake(struct eventcount *count)
{
    unsigned seen = atomic_load(&count->word);

    if (seen & 1)
        evg_eventcount_wake_sleepers(count, seen);
}

#endif
