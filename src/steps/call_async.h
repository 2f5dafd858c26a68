/* What evgpu_free() needs of the steps that something else finishes. */
#ifndef EVG_STEPS_CALL_ASYNC_H
#define EVG_STEPS_CALL_ASYNC_H

#include "object/handle.h"

/* Has each that has started told EVGPU_ECLOSED, by the next dispatch. */
void evg_async_calls_close(struct evgpu *gpu);
/* Once they have all ended: waits until no thread is left inside evgpu_complete(). */
void evg_async_calls_join(struct evgpu *gpu);

#endif
