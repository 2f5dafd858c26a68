/* Makes a buffer of each kind. Runs on the loop. */
#include "world.h"

#include <event2/buffer.h>
#include <evgpu/libevent.h>

#include <poll.h>
#include <stdlib.h>
#include <string.h>

static void free_segment(const void *bytes, size_t size, void *arg)
{
    (void)bytes;
    explicit_bzero(arg, size);
    free(arg);
}

/* In up to four segments. NULL if libevent was refused memory. */
static struct evbuffer *segmented_pattern(uint32_t total, uint32_t salt)
{
    uint32_t segment = total / (1 + salt / 3 % 4) + 1;
    unsigned char *bytes = allocate(total);
    struct evbuffer *input = evbuffer_new();

    pattern(bytes, total, salt);
    for (uint32_t at = 0; input && at < total; at += segment) {
        uint32_t size = total - at < segment ? total - at : segment;
        void *copy = memcpy(allocate(size), bytes + at, size);

        if (evbuffer_add_reference(input, copy, size, free_segment, copy) != 0) {
            free(copy);
            evbuffer_free(input);
            input = NULL;
        }
    }
    free(bytes);
    return input;
}

static int from_evbuffer(struct world *world, const struct shape *shape, uint32_t salt,
                         struct evgpu_buf **out)
{
    uint32_t total = shape->size + salt % 3;
    struct evbuffer *input = segmented_pattern(total, salt);

    if (!input)
        return EVGPU_EAGAIN;
    int status = evgpu_buf_from_evbuffer(world->device[shape->device].dev, input, shape->size, out);

    REQUIRE(world, NULL, evbuffer_get_length(input) == (status ? total : total - shape->size),
            "evgpu_buf_from_evbuffer() gave %d and left %zu of %u bytes", status,
            evbuffer_get_length(input), total);
    evbuffer_free(input);
    return status;
}

unsigned pool_flags(const struct shape *shape)
{
    return (on_device(shape) ? EVGPU_BUF_DEVICE : EVGPU_BUF_HOST) |
           (shape->memory == MEMORY_SHAREABLE ? EVGPU_BUF_SHAREABLE : 0) |
           (shape->uncleared ? EVGPU_BUF_UNCLEARED : 0);
}

static bool is_zero(const unsigned char *bytes, uint32_t size)
{
    return !size || (!bytes[0] && !memcmp(bytes, bytes + 1, size - 1));
}

static int allocate_buffer(struct world *world, const struct shape *shape, uint32_t salt,
                           struct evgpu_buf **out)
{
    struct evgpu_device *dev = world->device[shape->device].dev;
    struct evgpu_device_stats stats = {.size = sizeof stats};
    bool device = on_device(shape);
    int status = evgpu_buf_new(dev, pool_flags(shape), shape->size, out);

    if (status == EVGPU_EAGAIN && evgpu_device_stats(dev, &stats) == 0) {
        uint64_t room =
            device ? stats.device_limit - stats.device_used : stats.host_limit - stats.host_used;
        REQUIRE(world, NULL, shape->size > room, "%u bytes were refused below the limit",
                shape->size);
    }
    if (status || device)
        return status;
    REQUIRE(world, NULL, shape->uncleared || is_zero(evgpu_buf_data(*out), shape->size),
            "a new host buffer of %u bytes is not zero", shape->size);
    if (!shape->blank)
        pattern(evgpu_buf_data(*out), shape->size, salt);
    return status;
}

static void note_status(int status, void *out)
{
    *(int *)out = status;
}

static int upload_and_freeze(struct evgpu *gpu, struct evgpu_device *dev, struct evgpu_buf *buf,
                             uint32_t salt)
{
    struct evgpu_chain *chain = evgpu_chain_new(dev);
    struct evgpu_buf *bytes = evgpu_scratch(chain, EVGPU_BUF_HOST, evgpu_buf_size(buf));
    int status = 0;

    if (bytes)
        pattern(evgpu_buf_data(bytes), evgpu_buf_size(buf), salt);
    evgpu_copy(chain, buf, bytes);
    evgpu_id id = evgpu_submit(chain, note_status, &status);
    while (evgpu_pending(gpu)) {
        ppoll(&(struct pollfd){.fd = evgpu_fd(gpu), .events = POLLIN}, 1, NULL, NULL);
        evgpu_dispatch(gpu);
    }
    return id < 0 ? (int)id : status ? status : evgpu_buf_freeze(buf);
}

/* The first holder and its handle are gone, in either order, before the import is used. */
static int from_other_handle(struct world *world, const struct shape *shape, uint32_t salt,
                             struct evgpu_buf **out)
{
    const struct evgpu_device_opts lean = {.size = sizeof lean,
                                           .compute_streams = 1,
                                           .device_reserve = EVGPU_NO_RESERVE,
                                           .host_reserve = EVGPU_NO_RESERVE};
    struct evgpu *gpu = NULL;
    struct evgpu_device *dev = NULL;
    struct evgpu_buf *first = NULL;
    int status = evgpu_new(NULL, &gpu);

    if (status == 0)
        status = evgpu_device_open(gpu, world->episode->device_names[shape->device], &lean, &dev);
    if (status == 0)
        status = evgpu_buf_new(dev, EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE, shape->size, &first);
    if (status == 0)
        status = upload_and_freeze(gpu, dev, first, salt);
    REQUIRE(world, NULL, !status || world->episode->faulty, "the other handle gave %d: %s", status,
            evgpu_last_error(gpu));
    status = status ? EVGPU_EAGAIN : evgpu_buf_import(world->device[shape->device].dev, first, out);
    world->tally->imports += status == 0;
    evgpu_buf_unref(salt % 2 ? first : NULL);
    evgpu_free(gpu);
    evgpu_buf_unref(salt % 2 ? NULL : first);
    return status;
}

int make_buffer(struct world *world, struct shape *shape, uint32_t salt, struct evgpu_buf **out)
{
    switch (shape->memory) {
    case MEMORY_DEVICE:
    case MEMORY_SHAREABLE:
    case MEMORY_HOST:
        return allocate_buffer(world, shape, salt, out);
    case MEMORY_IMPORTED:
        return from_other_handle(world, shape, salt, out);
    case MEMORY_EVBUFFER:
        return from_evbuffer(world, shape, salt, out);
    default:
        return wrap_new_store(world, shape, salt, out);
    }
}
