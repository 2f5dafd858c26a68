/* Freezes and imports buffers. Loop only.
 *
 * No step writes a frozen buffer, so steps of different handles need no ordering. The pools count
 * the references to its memory. */
#include "object/share.h"

/* Whether the buffer has been written and no part is stale. An import has no marks, so it could not
 * clear a stale part. */
static bool has_contents(const struct evgpu_buf *buf)
{
    struct part_range range = buf_parts_in(buf, 0, buf->size);
    bool written = !range.count;

    for (uint32_t i = 0; i < range.count; i++) {
        if (buf_mark(buf, range.first + i) & MARK_STALE)
            return false;
        written |= buf_history(buf, range.first + i)->written;
    }
    return written;
}

int evg_buf_freeze(struct evgpu_buf *buf)
{
    struct why *why = device_why(buf->dev);

    INVARIANT(buf->flags & EVGPU_BUF_SHAREABLE && buf->current == &buf->first);
    if (buf->graph_writes || evg_buf_is_being_written(buf, 0, buf->size))
        return evg_fail(why, EVGPU_EBUSY, "%s writes the buffer",
                        buf->graph_writes ? "a graph" : "an unfinished step");

    int status = evg_check_sound(buf, 0, buf->size);

    if (status)
        return status;
    if (!has_contents(buf))
        return evg_fail(why, EVGPU_EINVAL,
                        "nothing has written the buffer since it was new or discarded");
    buf->flags |= EVGPU_BUF_READONLY;
    return 0;
}

int evg_buf_import(struct evgpu_device *dev, const struct evgpu_buf *frozen, struct evgpu_buf **out)
{
    struct evgpu_buf *buf;
    int status = evg_buf_new(dev, frozen->flags, 0, &buf); /* an empty one has no block yet */

    INVARIANT(buf_frozen(frozen));
    if (status)
        return status;
    status = evg_pool_import(&dev->device_pool, &frozen->first.block, &buf->first.block,
                             device_why(dev));
    if (status) {
        buf_unref(buf);
        return status;
    }
    buf->size = buf->memory.size = frozen->size;
    *out = buf;
    return 0;
}
