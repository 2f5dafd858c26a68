/* Driving an asynchronous device, whose driver queues commands and finishes them later. */
#ifndef EVG_ASYNC_H
#define EVG_ASYNC_H

#include "exec/timeline.h"

extern const struct engine_type evg_async_engine;

#endif
