/* While the device has work, one probe is kept behind it: an empty chain that ends when all earlier
 * chains' steps have, even those of chains that timed out. So one stuck stream is found while the
 * others still serve, and a device that keeps up with a full queue is not suspected. */
#include "health.h"

#include "clock.h"

static void on_probe(int status, void *arg)
{
    struct health *health = arg;

    health->probing = false;
    health->since_us = 0;
    health->probes.chains_succeeded += status == 0;
    health->probes.chains_lost += status == EVGPU_ELOST;
}

static void probe(struct health *health)
{
    struct evgpu_chain *chain = evgpu_chain_new(health->device);

    evgpu_chain_set_label(chain, "health");
    evgpu_chain_set_flags(chain, EVGPU_CHAIN_AFTER_ALL);
    health->probing = evgpu_submit(chain, on_probe, health) > 0;
    health->probes.chains_submitted += health->probing;
    health->probes.chains_refused += chain && !health->probing;
}

bool health_is_hung(struct health *health, uint64_t limit_ms, bool loading)
{
    struct evgpu_device_stats stats;

    health_device_stats(health, &stats);
    /* The probe waits for a load too, which may wait for a slow disk. Meanwhile the device is well
     * if it has no other work, or results keep coming from it. */
    bool well = loading && (stats.chains_held == 1 || stats.bytes_downloaded != health->downloaded);

    health->downloaded = stats.bytes_downloaded;
    if (well || !stats.chains_held || evgpu_device_status(health->device)) {
        health->since_us = 0;
        return false;
    }
    /* A probe is refused when max_chains are stuck, so the time runs from the first attempt. */
    if (!health->since_us)
        health->since_us = now_us();
    if (!health->probing)
        probe(health);
    return now_us() - health->since_us > limit_ms * 1000;
}

void health_device_stats(const struct health *health, struct evgpu_device_stats *stats)
{
    stats->size = sizeof(*stats);
    evgpu_device_stats(health->device, stats);
    stats->chains_submitted -= health->probes.chains_submitted;
    stats->chains_refused -= health->probes.chains_refused;
    stats->chains_succeeded -= health->probes.chains_succeeded;
    stats->chains_lost -= health->probes.chains_lost;
    stats->chains_held -= health->probing && stats->chains_held;
}
