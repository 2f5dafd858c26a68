/* The watchdog: the thread that polls for what no waiter would hear of. */
#ifndef EVG_WATCHDOG_H
#define EVG_WATCHDOG_H

#include "exec/timeline.h"

int evg_watchdog_start(struct engine *engine); /* 0 or an errno value */
void evg_watchdog_stop(struct engine *engine);
void evg_watchdog_add(struct timeline *timeline);
void evg_watchdog_remove(struct timeline *timeline); /* blocks */
/* Takes the watchdog's lock, and brings its list of timelines up to date. */
void evg_watchdog_lock(struct engine *engine);
/* After a timeline's issued has been raised. */
void evg_watchdog_arm(struct engine *engine);
/* Starts polling mode. Until that ends, the watchdog looks often whether the submitter polls. */
void evg_watchdog_stand_by(struct engine *engine, uint64_t now);

/* For struct engine_type. */
void evg_watchdog_request(struct timeline *timeline, uint64_t point);
void evg_watchdog_probe_when_idle(struct engine *engine, bool wanted);
bool evg_watchdog_sees_work(struct engine *engine);

static inline bool in_polling_mode(const struct engine *engine)
{
    return atomic_load_explicit(&engine->watchdog.polled_at, memory_order_relaxed) != 0;
}

#endif
