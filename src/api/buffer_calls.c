/* The public calls on buffers. Loop only, but for evgpu_buf_size() and evgpu_buf_data(). */
#include "object/buffer.h"

#include "object/device_loss.h"
#include "object/wraps.h"

#include <inttypes.h>
#include <stdio.h>

#define PLACES (EVGPU_BUF_DEVICE | EVGPU_BUF_HOST)
#define WRAP_FLAGS (EVGPU_BUF_PINNED | EVGPU_BUF_READONLY)

static int check_flags(unsigned flags, unsigned allowed, struct why *why)
{
    if (flags & ~(unsigned)(PLACES | WRAP_FLAGS | EVGPU_BUF_SHAREABLE | EVGPU_BUF_UNCLEARED))
        return evg_fail(why, EVGPU_EINVAL, "unknown buffer flags in 0x%x", flags);
    if (flags & EVGPU_BUF_SHAREABLE && !(allowed & EVGPU_BUF_SHAREABLE && flags & EVGPU_BUF_DEVICE))
        return evg_fail(
            why, EVGPU_EINVAL,
            "the flag EVGPU_BUF_SHAREABLE is for evgpu_buf_new(), with EVGPU_BUF_DEVICE");
    if (flags & EVGPU_BUF_UNCLEARED & ~allowed)
        return evg_fail(why, EVGPU_EINVAL, "the flag EVGPU_BUF_UNCLEARED is for a pool's memory");
    if (flags & ~allowed)
        return evg_fail(why, EVGPU_EINVAL,
                        "the flags EVGPU_BUF_PINNED and EVGPU_BUF_READONLY are for wrapped memory");
    if ((flags & PLACES) == 0 || (flags & PLACES) == PLACES)
        return evg_fail(why, EVGPU_EINVAL,
                        "the flags need exactly one of EVGPU_BUF_DEVICE and EVGPU_BUF_HOST");
    if (flags & EVGPU_BUF_DEVICE && flags & EVGPU_BUF_PINNED)
        return evg_fail(why, EVGPU_EINVAL, "the flag EVGPU_BUF_PINNED is for host memory");
    return 0;
}

int evgpu_buf_new(struct evgpu_device *dev, unsigned flags, size_t size, struct evgpu_buf **out)
{
    int status = BEGIN_MAKING(dev, out);

    if (!status)
        status =
            check_flags(flags, PLACES | EVGPU_BUF_SHAREABLE | EVGPU_BUF_UNCLEARED, device_why(dev));
    return status ? status : evg_buf_new(dev, flags, size, out);
}

int evgpu_buf_wrap(struct evgpu_device *dev, unsigned flags, void *memory, size_t size,
                   evgpu_cb release, void *arg, struct evgpu_buf **out)
{
    int status = BEGIN_MAKING(dev, out);

    if (status)
        return status;

    struct why *why = device_why(dev);

    status = check_flags(flags, PLACES | WRAP_FLAGS, why);
    if (status)
        return status;
    if (!memory && size)
        return evg_fail(why, EVGPU_EINVAL, "the memory to wrap is NULL, with a size of %zu", size);
    if (size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)memory)
        return evg_fail(why, EVGPU_EINVAL, "a size of %zu overflows the address space", size);
    if (flags & EVGPU_BUF_DEVICE && !dev->be->backend->has_addresses)
        return evg_fail(why, EVGPU_ENOTSUP, "%s has no device addresses to wrap", dev->be->name);
    return evg_buf_wrap(dev, flags, memory, size, release, arg, out);
}

int evgpu_buf_from_fd(struct evgpu_device *dev, unsigned flags, int fd, uint64_t offset,
                      size_t size, evgpu_cb release, void *arg, struct evgpu_buf **out)
{
    int status = BEGIN_MAKING(dev, out);

    if (status)
        return status;

    struct why *why = device_why(dev);

    if (flags & ~(unsigned)EVGPU_BUF_READONLY)
        return evg_fail(why, EVGPU_EINVAL,
                        "the flags are 0x%x; a file takes only EVGPU_BUF_READONLY", flags);
    if (fd < 0)
        return evg_fail(why, EVGPU_EINVAL, "the descriptor is %d", fd);
    if (offset > INT64_MAX || size > INT64_MAX - offset)
        return evg_fail(why, EVGPU_EINVAL,
                        "%zu bytes at offset %" PRIu64 " overflow a file's offsets", size, offset);
    status = evg_buf_wrap(dev, flags | EVGPU_BUF_HOST | BUF_FILE, NULL, size, release, arg, out);
    if (status)
        return status;
    (*out)->file = (struct file){fd, offset};
    evg_wraps_add(*out);
    return 0;
}

struct evgpu_buf *evgpu_buf_ref(struct evgpu_buf *buf)
{
    if (buf)
        buf->refs++;
    return buf;
}

void evgpu_buf_unref(struct evgpu_buf *buf)
{
    if (buf)
        buf_unref(buf);
}

size_t evgpu_buf_size(const struct evgpu_buf *buf)
{
    return buf ? buf->size : 0;
}

void *evgpu_buf_data(const struct evgpu_buf *buf)
{
    return buf ? buf->data : NULL;
}

void evgpu_buf_set_label(struct evgpu_buf *buf, const char *label)
{
    if (!buf)
        return;
    free(buf->label);
    if (!label || !*label ||
        asprintf(&buf->label, " \"%.*s\"", (int)evg_text_length(label, TRACE_TEXT - 1), label) < 0)
        buf->label = NULL;
}
