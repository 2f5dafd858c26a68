/* Ending all that is pending on a lost device. */
#ifndef EVG_SWEEP_H
#define EVG_SWEEP_H

#include "object/device.h"

/* Sets the device's sweep, and what its engine's nudge does. */
void evg_sweep_init(struct evgpu_device *dev);

#endif
