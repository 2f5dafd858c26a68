/* The public calls on devices and streams, and opening and closing a device. */
#include "api/device_calls.h"

#include "backend/registry.h"
#include "base/sized.h"
#include "memory/device_pools.h"
#include "object/device_loss.h"
#include "object/module.h"
#include "object/room.h"
#include "sched/barrier.h"
#include "sched/rescue.h"
#include "sched/sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAX_DEPTH 65536
#define DEFAULT_MAX_CHAINS (1U << 20)

static int check_reserve(const char *kind, uint64_t reserve, uint64_t limit, struct why *why)
{
    if (!limit || reserve <= limit || reserve == EVGPU_NO_RESERVE)
        return 0;
    return evg_fail(why, EVGPU_EINVAL, "%s_reserve is %" PRIu64 ", above %s_limit of %" PRIu64,
                    kind, reserve, kind, limit);
}

static int read_opts(const struct evgpu_device_opts *given, struct evgpu_device_opts *opts,
                     struct why *why)
{
    int status = evg_read_sized(opts, sizeof *opts, given, "evgpu_device_opts", why);

    if (status)
        return status;
    if (opts->compute_streams > MAX_COMPUTE_STREAMS)
        return evg_fail(why, EVGPU_EINVAL, "compute_streams is %u; the limit is %d",
                        opts->compute_streams, MAX_COMPUTE_STREAMS);
    if (opts->stream_depth > MAX_DEPTH)
        return evg_fail(why, EVGPU_EINVAL, "stream_depth is %u; the limit is %d",
                        opts->stream_depth, MAX_DEPTH);
    status = check_reserve("device", opts->device_reserve, opts->device_limit, why);
    return status ? status : check_reserve("host", opts->host_reserve, opts->host_limit, why);
}

/* Nothing here can fail, and after it evg_device_stop() and evg_device_close() work. */
static void init_device(struct evgpu_device *dev, const struct evgpu_device_opts *opts)
{
    struct pool_home home = {&dev->engine, &dev->grower, &dev->reaper, &dev->gpu->schedule.woken};

    dev->ordinal = dev->gpu->device_count;
    line_init(&dev->streams.line);
    list_init(&dev->room_waits);
    list_init(&dev->modules);
    list_init(&dev->graphs);
    evg_barriers_init(dev, opts->max_chains ? opts->max_chains : DEFAULT_MAX_CHAINS);
    evg_sweep_init(dev);
    evg_rescue_init(dev);
    evg_workers_init(&dev->grower, "evgpu-grow", 1);
    evg_workers_init(&dev->reaper, "evgpu-reap", 1);
    evg_workers_init(&dev->loader, "evgpu-load", 1);
    evg_workers_init(&dev->foreign_waits, "evgpu-foreign", 1);
    evg_pacer_init(&dev->pacer, &dev->engine);
    evg_pools_init(&dev->device_pool, &dev->host_pool, &home, opts);
    (void)snprintf(dev->description, sizeof dev->description, "%s; host pool: %s", dev->be->model,
                   dev->host_pool.arena ? "jemalloc" : "range allocator");
}

static int start_device(struct evgpu_device *dev, const struct evgpu_device_opts *opts)
{
    struct why *why = device_why(dev);
    int error = evg_workers_start(&dev->reaper);

    if (error)
        return evg_fail_system(why, "cannot start the device's threads", error);

    int status = evg_streams_open(dev, opts->compute_streams ? opts->compute_streams
                                                             : dev->be->compute_streams);

    if (!status)
        status = evg_pool_reserve(&dev->device_pool, opts->device_reserve, why);
    if (!status)
        status = evg_pool_reserve(&dev->host_pool, opts->host_reserve, why);
    if (status || dev->be->host_memory || opts->host_reserve == EVGPU_NO_RESERVE)
        return status;

    /* Pin the staging memory now. Doing it later could stall the GPU, or fail because the pool has
     * used up what may be pinned. Only a lost device is an error here, since many programs never
     * stage. */
    struct be_result pinned = evg_staging_pin(&dev->pacer.staging);

    if (pinned.status == EVGPU_ELOST)
        return evg_fail_backend(why, dev->be, "cannot pin staging memory", pinned);
    return 0;
}

void evg_device_stop(struct evgpu_device *dev)
{
    evg_pools_stop(&dev->device_pool, &dev->host_pool);
    evg_workers_stop(&dev->foreign_waits);
    evg_pacer_stop(&dev->pacer);
    evg_workers_stop(&dev->loader);
    evg_workers_stop(&dev->grower);
    evg_workers_stop(&dev->reaper);
    for (size_t i = 0; i < MAX_TIMELINES; i++)
        evg_stream_close(dev->streams.all[i]);
    evg_engine_stop(&dev->engine);
}

void evg_device_close(struct evgpu_device *dev)
{
    LIST_EACH (link, &dev->modules) {
        evg_module_unload(CONTAINER_OF(link, struct evgpu_module, link));
    }
    evg_pool_close(&dev->device_pool);
    evg_pool_close(&dev->host_pool);
    be_close(dev->be);
}

static void introduce(struct evgpu_device *dev, struct evgpu_device *other)
{
    const struct backend *backend = dev->be->backend;

    if (backend->enable_peer && backend == other->be->backend && other->ordinal < MAX_PEERS &&
        backend->enable_peer(dev->be, other->be))
        dev->peers |= (uint64_t)1 << other->ordinal;
}

static int open_device(struct evgpu *gpu, struct be_device *be,
                       const struct evgpu_device_opts *opts, struct evgpu_device **out)
{
    struct evgpu_device *dev = calloc(1, sizeof *dev);
    uint32_t depth = (uint32_t)min_u64(opts->stream_depth ? opts->stream_depth : MAX_STREAM_DEPTH,
                                       be->max_entries);
    int status = dev ? evg_engine_start(&dev->engine, be, depth, &gpu->loop.mailbox, &gpu->policy,
                                        &gpu->loop.why)
                     : evg_fail(&gpu->loop.why, EVGPU_ENOMEM, "no memory for a device");

    if (!dev || status) {
        be_close(be);
        free(dev);
        return status;
    }
    dev->gpu = gpu;
    dev->be = be;
    dev->streams.min_depth = opts->stream_depth ? depth : MIN_STREAM_DEPTH;
    dev->streams.max_depth = depth;
    init_device(dev, opts);
    status = start_device(dev, opts);
    if (status) {
        evg_device_stop(dev);
        mailbox_open_all(&gpu->loop.mailbox); /* some mail may point into the device */
        evg_device_close(dev);
        evg_device_destroy(dev);
        return status;
    }
    LIST_EACH (link, &gpu->devices) {
        introduce(dev, CONTAINER_OF(link, struct evgpu_device, link));
        introduce(CONTAINER_OF(link, struct evgpu_device, link), dev);
    }
    list_append(&gpu->devices, &dev->link);
    gpu->device_count++;
    *out = dev;
    return 0;
}

int evgpu_device_count(const char *kind)
{
    return kind ? evg_backend_count(kind, evg_thread_error()) : refuse_null("the kind of device");
}

int evgpu_device_open(struct evgpu *gpu, const char *name, const struct evgpu_device_opts *given,
                      struct evgpu_device **out)
{
    struct evgpu_device_opts opts;
    struct affinity own_affinity;
    struct be_device *be;

    if (out)
        *out = NULL;
    if (!gpu)
        return refuse_null("the handle");
    if (!out)
        return evg_fail(&gpu->loop.why, EVGPU_EINVAL, "out is NULL");

    int status = loop_check(&gpu->loop);

    if (!status)
        status = read_opts(given, &opts, &gpu->loop.why);
    if (status)
        return status;

    /* The loop's thread may be bound to one core by now. The back end and the driver count this
     * thread's cores, and their threads inherit its affinity, so restore the handle's for the
     * moment. */
    evg_affinity_swap(&gpu->affinity, &own_affinity);
    status = evg_backend_open(name, &be, &gpu->loop.why);
    if (!status)
        status = open_device(gpu, be, &opts, out);
    evg_affinity_set(&own_affinity);
    return status;
}

const char *evgpu_device_name(const struct evgpu_device *dev)
{
    return dev ? dev->be->name : "";
}

const char *evgpu_device_describe(const struct evgpu_device *dev)
{
    return dev ? dev->description : "";
}

int evgpu_device_status(const struct evgpu_device *dev)
{
    if (!dev)
        return refuse_null("the device");
    return engine_lost(&dev->engine) ? evg_explain_loss(dev, device_why(dev)) : 0;
}

void evgpu_device_on_lost(struct evgpu_device *dev, evgpu_cb cb, void *arg)
{
    if (dev && !forked(&dev->gpu->loop.fork))
        evg_on_lost(dev, cb, arg);
}

int evgpu_device_stats(const struct evgpu_device *dev, struct evgpu_device_stats *out)
{
    if (!dev)
        return refuse_null("the device");

    struct evgpu_device_stats stats = dev->stats;

    stats.chains_held = dev->chains.count;
    stats.device_used = pool_used(&dev->device_pool);
    stats.device_peak = dev->device_pool.peak;
    stats.device_pooled = evg_pool_size(&dev->device_pool);
    stats.device_limit = pool_limit(&dev->device_pool);
    stats.host_used = pool_used(&dev->host_pool);
    stats.host_peak = dev->host_pool.peak;
    stats.host_pooled = evg_pool_size(&dev->host_pool);
    stats.host_limit = pool_limit(&dev->host_pool);
    return evg_write_sized(out, &stats, sizeof stats, "evgpu_device_stats", device_why(dev));
}

evgpu_id evgpu_when_room(struct evgpu_device *dev, uint64_t device_bytes, uint64_t host_bytes,
                         evgpu_cb done, void *arg)
{
    int status = dev ? device_check(dev) : refuse_null("the device");

    if (status)
        return status;
    if (!done)
        return evg_fail(device_why(dev), EVGPU_EINVAL, "done is NULL");
    status = evg_check_could_fit(dev, device_bytes, host_bytes, device_why(dev));
    return status ? status : evg_wait_room(dev, device_bytes, host_bytes, done, arg);
}

int evgpu_stream_new(struct evgpu_device *dev, int priority, struct evgpu_stream **out)
{
    int status = BEGIN_MAKING(dev, out);

    return status ? status : evg_stream_new(dev, priority, out);
}

void evgpu_stream_free(struct evgpu_stream *stream)
{
    if (stream && !forked(&stream->dev->gpu->loop.fork))
        stream_unref(stream);
}
