/* Closing a device. */
#ifndef EVG_API_DEVICE_CALLS_H
#define EVG_API_DEVICE_CALLS_H

#include "object/device.h"

/* With nothing pending. Stop every device before closing any, since one may use another's memory
 * until it has been stopped. Both block. */
void evg_device_stop(struct evgpu_device *dev);
void evg_device_close(struct evgpu_device *dev);

#endif
