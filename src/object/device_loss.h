/* Seeing that a device is lost, and saying so. */
#ifndef EVG_OBJECT_DEVICE_LOSS_H
#define EVG_OBJECT_DEVICE_LOSS_H

#include "object/device.h"

/* Opens a public call that makes something on dev: clears *out, and gives 0 or a status. */
#define BEGIN_MAKING(dev, out) \
    ((out) ? (*(out) = NULL, check_making(dev, true)) : check_making(dev, false))

void evg_on_lost(struct evgpu_device *dev, evgpu_cb cb, void *arg);
/* Queues the notice and the sweep. */
void evg_see_loss(struct evgpu_device *dev);
/* Writes the sentence, and returns EVGPU_ELOST. */
int evg_explain_loss(const struct evgpu_device *dev, struct why *why);

static inline bool device_is_lost(struct evgpu_device *dev)
{
    if (engine_lost(&dev->engine) && !dev->loss.seen)
        evg_see_loss(dev);
    return dev->loss.seen;
}

/* 0 if the device takes new work; else a status, with a sentence. */
static inline int device_check(struct evgpu_device *dev)
{
    int status = loop_check(device_loop(dev));

    if (!status && device_is_lost(dev))
        return evg_explain_loss(dev, device_why(dev));
    return status;
}

static inline int check_making(struct evgpu_device *dev, bool has_out)
{
    if (!dev)
        return refuse_null("the device");
    if (!has_out) {
        evg_fail(device_why(dev), EVGPU_EINVAL, "out is NULL");
        return EVGPU_EINVAL;
    }
    return device_check(dev);
}

#endif
