/* Seeing that a device is lost, and saying so. */
#ifndef EVG_OBJECT_DEVICE_LOSS_H
#define EVG_OBJECT_DEVICE_LOSS_H

#include "object/device.h"

/* The first line of a public call that creates something on dev. It clears *out, checks both
 * arguments, and gives 0 or a status. */
#define BEGIN_MAKING(dev, out) \
    ((out) ? (*(out) = NULL, check_making(dev, true)) : check_making(dev, false))

void evg_on_lost(struct evgpu_device *dev, evgpu_cb cb, void *arg);
/* Queues the evgpu_device_on_lost() callback, and the sweep that fails the device's chains. */
void evg_see_loss(struct evgpu_device *dev);
/* Writes the error message, and returns EVGPU_ELOST. */
int evg_explain_loss(const struct evgpu_device *dev, struct why *why);

static inline bool device_is_lost(struct evgpu_device *dev)
{
    if (engine_lost(&dev->engine) && !dev->loss.seen)
        evg_see_loss(dev);
    return dev->loss.seen;
}

/* 0 if the device takes new work; else a status, with an error message. */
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
