/* Driving a synchronous device, whose commands are done when the back end returns. */
#ifndef EVG_SYNC_H
#define EVG_SYNC_H

#include "exec/timeline.h"

extern const struct engine_type evg_sync_engine;

#endif
