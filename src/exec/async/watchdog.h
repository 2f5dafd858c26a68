/* The watchdog: the thread that looks for a fault which wakes no waiter. */
#ifndef EVG_WATCHDOG_H
#define EVG_WATCHDOG_H

#include "exec/timeline.h"

int evg_watchdog_start(struct engine *engine); /* 0 or an errno value */
void evg_watchdog_stop(struct engine *engine);
/* For struct engine_type. */
void evg_watchdog_probe_when_idle(struct engine *engine, bool wanted);

#endif
