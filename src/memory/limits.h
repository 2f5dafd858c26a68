/* How much each pool may take. All the process's pools that have default limits divide their memory
 * among them, so those limits change when a device opens or closes. */
#ifndef EVG_LIMITS_H
#define EVG_LIMITS_H

#include "memory/pool.h"

/* Both block. limit and reserve are as in evgpu_device_opts. */
void evg_limits_join(struct pool *pool, uint64_t limit, uint64_t reserve);
void evg_limits_leave(struct pool *pool);

#endif
