/* The public calls that share a buffer between handles. Loop only. */
#include "object/share.h"

#include "object/device_loss.h"

#include <string.h>

int evgpu_buf_freeze(struct evgpu_buf *buf)
{
    int status = buf ? device_check(buf->dev) : refuse_null("the buffer");

    if (status)
        return status;
    if (!(buf->flags & EVGPU_BUF_SHAREABLE))
        return evg_fail(device_why(buf->dev), EVGPU_EINVAL,
                        "only a buffer made with EVGPU_BUF_SHAREABLE can be frozen");
    return buf_frozen(buf) ? 0 : evg_buf_freeze(buf);
}

/* frozen's loop may be running on another thread. So this writes nothing in that handle, not even
 * its last error, and reads only what is atomic or stays the same until evgpu_free(). */
static int check_source(const struct evgpu_device *dev, const struct evgpu_buf *frozen,
                        struct why *why)
{
    if (!frozen)
        return evg_fail(why, EVGPU_EINVAL, "the buffer to import is NULL");
    if (!buf_frozen(frozen))
        return evg_fail(why, EVGPU_EINVAL, "the buffer to import is not frozen");

    const struct evgpu_device *source = frozen->dev;
    const struct loop *loop = device_loop(source);

    if (forked(&loop->fork))
        return evg_fail(why, EVGPU_ECLOSED,
                        "the buffer to import belongs to the parent of this forked process");
    if (loop->closed)
        return evg_fail(why, EVGPU_ECLOSED, "the handle of the buffer to import has been freed");
    if (strcmp(source->be->name, dev->be->name) != 0)
        return evg_fail(why, EVGPU_EINVAL, "a buffer of %s cannot be imported on %s",
                        source->be->name, dev->be->name);
    if (!dev->be->backend->has_addresses)
        return evg_fail(why, EVGPU_ENOTSUP, "%s cannot import a buffer", dev->be->name);
    if (engine_lost(&source->engine))
        return evg_fail(why, EVGPU_ELOST, "the device of the buffer to import is lost");
    return 0;
}

int evgpu_buf_import(struct evgpu_device *dev, const struct evgpu_buf *frozen,
                     struct evgpu_buf **out)
{
    int status = BEGIN_MAKING(dev, out);

    if (!status)
        status = check_source(dev, frozen, device_why(dev));
    return status ? status : evg_buf_import(dev, frozen, out);
}
