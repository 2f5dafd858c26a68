/* Tells a hung device from a busy one. A hang is no fault, so evgpu cannot report it. */
#ifndef HEALTH_H
#define HEALTH_H

#include <evgpu/evgpu.h>
#include <stdbool.h>

/* One loop's. */
struct health {
    struct evgpu_device *device;
    uint64_t since_us; /* when the work that the probe waits for was first seen; 0: none */
    bool probing;
    uint64_t downloaded;              /* bytes, at the last look */
    struct evgpu_device_stats probes; /* their share of the device's counts */
};

/* Call it a few times a second. True while the device keeps work that is older than limit_ms.
 * While loading, one chain may take any time. */
bool health_is_hung(struct health *health, uint64_t limit_ms, bool loading);
/* The device's figures, without the probes. */
void health_device_stats(const struct health *health, struct evgpu_device_stats *stats);

#endif
