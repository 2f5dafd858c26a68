/* Driving an asynchronous device, whose driver queues commands and finishes them later. */
#ifndef EVG_EXEC_ASYNC_ASYNC_ENGINE_H
#define EVG_EXEC_ASYNC_ASYNC_ENGINE_H

#include "exec/timeline.h"

extern const struct engine_type evg_async_engine;

#endif
