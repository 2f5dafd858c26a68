/* What evgpu_free() needs of evgpu_call_async() steps. */
#ifndef EVG_STEPS_CALL_ASYNC_H
#define EVG_STEPS_CALL_ASYNC_H

#include "object/handle.h"

/* Has the next dispatch call on_cancel with EVGPU_ECLOSED, for each step that has started. */
void evg_async_calls_close(struct evgpu *gpu);
/* Once they have all ended: waits until no thread is left inside evgpu_complete(). */
void evg_async_calls_join(struct evgpu *gpu);

#endif
