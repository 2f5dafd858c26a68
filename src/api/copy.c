/* Adding copies, fills and discards, and choosing the way that a copy takes. Loop only. */
#include "api/api.h"

struct route {
    struct evgpu_device *dev;
    bool direct; /* one of dev's streams can do it */
};

/* Memory that only its own device's driver can touch. */
static bool is_remote(const struct evgpu_buf *buf)
{
    return !buf_on_host(buf) && !buf->dev->synchronous;
}

static bool can_reach(const struct evgpu_device *dev, const struct evgpu_buf *buf)
{
    const struct evgpu_device *owner = buf->dev;

    if (dev->synchronous)
        return !is_remote(buf);
    if (!buf_on_host(buf))
        return owner == dev || (owner->ordinal < MAX_PEERS && dev->peers >> owner->ordinal & 1);
    return buf->flags & EVGPU_BUF_PINNED &&
           (owner == dev ||
            (owner->be->backend == dev->be->backend && dev->be->backend->pins_for_peers));
}

/* How much it takes a device to touch the buffer. */
static int need_of(const struct evgpu_buf *buf)
{
    return is_remote(buf) ? 2 : !buf_on_host(buf);
}

/* A copy is the work of the device whose memory it touches; of two, the chain's or else the
 * destination's. A driver copies within the host only by blocking, so a worker does that. */
static struct route route_copy(struct evgpu_device *home, const struct evgpu_buf *dst,
                               const struct evgpu_buf *src)
{
    if (buf_on_host(dst) && buf_on_host(src))
        return (struct route){home, home->synchronous};

    bool by_source = need_of(src) == need_of(dst) ? src->dev == home : need_of(src) > need_of(dst);
    struct evgpu_device *dev = by_source ? src->dev : dst->dev;

    return (struct route){dev, can_reach(dev, by_source ? dst : src)};
}

static struct step *add_routed(struct evgpu_chain *chain, struct route route,
                               enum be_command_kind op, size_t buffers, size_t size)
{
    enum step_kind kind = !size ? STEP_EMPTY : route.direct ? STEP_STREAM : STEP_HOST;
    struct step_shape shape = {
        .kind = kind, .op = op, .host_step = kind == STEP_HOST, .args = buffers, .uses = buffers};
    struct step *step = evg_step_add(chain, &shape);

    if (step)
        step->dev = route.dev;
    return step;
}

static void plan_staging(struct host_step *host_step, const struct evgpu_buf *dst,
                         const struct evgpu_buf *src)
{
    struct stager *up = is_remote(dst) ? &dst->dev->stagers[UP] : NULL;
    struct stager *down = is_remote(src) ? &src->dev->stagers[DOWN] : NULL;

    host_step->perform = evg_perform_copy;
    host_step->stagers[UP] = up;
    host_step->stagers[DOWN] = down;
    host_step->workers = down ? &down->workers
                         : up ? &up->workers
                              : &host_step->step.dev->host_copier;
}

static void add_copy(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_offset,
                     struct evgpu_buf *src, size_t src_offset, size_t size)
{
    if (dst == src && dst_offset < src_offset + size && src_offset < dst_offset + size) {
        evg_mistake(&(struct step_title){chain, "copy", NULL}, EVGPU_EINVAL,
                    "its ranges of %zu bytes at %zu and %zu overlap", size, dst_offset, src_offset);
        return;
    }

    struct step *step = add_routed(chain, route_copy(chain->dev, dst, src), BE_COPY, 2, size);

    if (!step)
        return;
    if (buf_on_host(dst) != buf_on_host(src))
        step->role = buf_on_host(src) ? ROLE_UPLOAD : ROLE_DOWNLOAD;
    if (step->kind == STEP_HOST)
        plan_staging(host_step_of(step), dst, src);
    evg_step_choose_stream(step);
    evg_step_use(step, 0, 0, dst, dst_offset, size, ACCESS_WRITE);
    evg_step_use(step, 1, 1, src, src_offset, size, ACCESS_READ);
}

void evgpu_copy_range(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_offset,
                      struct evgpu_buf *src, size_t src_offset, size_t size)
{
    const struct step_title title = {chain, "copy", NULL};

    if (can_add(&title) && evg_check_range(&title, "the source", src, src_offset, &size, false) &&
        evg_check_range(&title, "the destination", dst, dst_offset, &size, true))
        add_copy(chain, dst, dst_offset, src, src_offset, size);
}

void evgpu_copy(struct evgpu_chain *chain, struct evgpu_buf *dst, struct evgpu_buf *src)
{
    const struct step_title title = {chain, "copy", NULL};
    size_t size = EVGPU_TO_END, room = EVGPU_TO_END;

    if (!can_add(&title) || !evg_check_range(&title, "the source", src, 0, &size, false) ||
        !evg_check_range(&title, "the destination", dst, 0, &room, true))
        return;
    if (size == room)
        add_copy(chain, dst, 0, src, 0, size);
    else
        evg_mistake(&title, EVGPU_EINVAL,
                    "the sizes differ: the destination has %zu bytes and the source %zu", room,
                    size);
}

void evgpu_fill(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t offset, size_t size,
                uint8_t byte)
{
    const struct step_title title = {chain, "fill", NULL};

    if (!can_add(&title) || !evg_check_range(&title, "the destination", dst, offset, &size, true))
        return;

    struct step *step = add_routed(chain, route_copy(chain->dev, dst, dst), BE_FILL, 1, size);

    if (!step)
        return;
    if (step->kind == STEP_HOST) {
        host_step_of(step)->perform = evg_perform_fill;
        host_step_of(step)->workers = &step->dev->host_copier;
    }
    step->task.command.byte = byte;
    evg_step_choose_stream(step);
    evg_step_use(step, 0, 0, dst, offset, size, ACCESS_WRITE);
}

void evgpu_discard(struct evgpu_chain *chain, struct evgpu_buf *buf)
{
    static const struct step_shape shape = {.kind = STEP_DISCARD, .op = BE_NOTHING, .uses = 1};
    const struct step_title title = {chain, "discard", NULL};
    size_t size = EVGPU_TO_END;

    if (!can_add(&title) || !evg_check_range(&title, "its target", buf, 0, &size, true))
        return;

    struct step *step = evg_step_add(chain, &shape);

    if (step)
        evg_step_use(step, 0, NO_SLOT, buf, 0, size, ACCESS_WRITE);
}
