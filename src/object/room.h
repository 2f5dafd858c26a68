/* Waiting for room on a device. */
#ifndef EVG_ROOM_H
#define EVG_ROOM_H

#include "object/device.h"

/* 0, or EVGPU_ENOMEM with an error message if either size is above its limit. */
int evg_check_could_fit(const struct evgpu_device *dev, uint64_t device_bytes, uint64_t host_bytes,
                        struct why *why);
evgpu_id evg_wait_room(struct evgpu_device *dev, uint64_t device_bytes, uint64_t host_bytes,
                       evgpu_cb done, void *arg);
/* Makes the first wait due if it fits, or if the device is lost. */
void evg_offer_room(struct evgpu_device *dev);

static inline void device_freed_room(struct evgpu_device *dev)
{
    if (UNLIKELY(!list_empty(&dev->room_waits)))
        evg_offer_room(dev);
}

#endif
