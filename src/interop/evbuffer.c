/* Buffers made from evbuffers, and evbuffers that refer to buffers. Loop only. */
#include "object/buffer.h"
#include "object/device_loss.h"

#include <event2/buffer.h>

/* The bytes stay in an evbuffer of their own, which is left alone until the buffer is released. */
struct taken {
    struct evbuffer *bytes;
    struct evbuffer_iovec *views;
    struct segments *segments;
};

static void free_taken(int status, void *arg)
{
    struct taken *taken = arg;

    (void)status;
    if (!taken)
        return;
    if (taken->bytes)
        evbuffer_free(taken->bytes);
    free(taken->views);
    free(taken->segments);
    free(taken);
}

static struct taken *new_taken(size_t count)
{
    struct taken *taken = calloc(1, sizeof *taken);

    if (!taken)
        return NULL;
    taken->bytes = evbuffer_new();
    taken->views = calloc(count + 1, sizeof *taken->views);
    taken->segments = malloc(sizeof *taken->segments + count * sizeof(struct segment));
    if (taken->bytes && taken->views && taken->segments)
        return taken;
    free_taken(0, taken);
    return NULL;
}

/* Moves size bytes from input. Whole segments are moved as they are. A segment that has to be split
 * is copied here rather than by libevent, which would drop its bytes if it ran out of memory. */
static int take(struct taken *taken, struct evbuffer *input, size_t size, int count,
                struct why *why)
{
    size_t whole = 0;
    int last = 0;

    evbuffer_peek(input, (ev_ssize_t)size, NULL, taken->views, count);
    while (last < count && whole + taken->views[last].iov_len <= size)
        whole += taken->views[last++].iov_len;

    struct evbuffer *rest = evbuffer_new();

    if (!rest || (whole < size && evbuffer_add(rest, taken->views[last].iov_base, size - whole))) {
        if (rest)
            evbuffer_free(rest);
        return evg_fail(why, EVGPU_ENOMEM, "no memory to split the evbuffer");
    }

    bool frozen = (whole && evbuffer_remove_buffer(input, taken->bytes, whole) == -1 &&
                   !evbuffer_get_length(taken->bytes)) ||
                  (whole < size && evbuffer_drain(input, size - whole));

    if (!frozen)
        evbuffer_add_buffer(taken->bytes, rest);
    evbuffer_free(rest);
    return frozen ? evg_fail(why, EVGPU_EINVAL, "the evbuffer's start is frozen") : 0;
}

static void list_segments(struct taken *taken, size_t size, int most)
{
    int count = size ? evbuffer_peek(taken->bytes, (ev_ssize_t)size, NULL, taken->views, most) : 0;
    size_t start = 0;

    taken->segments->count = 0;
    for (int i = 0; i < count && i < most; i++) {
        struct evbuffer_iovec view = taken->views[i];

        if (view.iov_len)
            taken->segments->segment[taken->segments->count++] =
                (struct segment){view.iov_base, start, view.iov_len};
        start += view.iov_len;
    }
}

int evgpu_buf_from_evbuffer(struct evgpu_device *dev, struct evbuffer *input, size_t size,
                            struct evgpu_buf **out)
{
    int status = BEGIN_MAKING(dev, out);

    if (status)
        return status;

    struct why *why = device_why(dev);

    if (!input)
        return evg_fail(why, EVGPU_EINVAL, "the evbuffer is NULL");
    if (size > evbuffer_get_length(input))
        return evg_fail(why, EVGPU_EINVAL, "a size of %zu bytes; the evbuffer holds %zu", size,
                        evbuffer_get_length(input));

    int count = size ? evbuffer_peek(input, (ev_ssize_t)size, NULL, NULL, 0) : 0;
    struct taken *taken = new_taken((size_t)count);
    struct evgpu_buf *buf = NULL;

    if (!taken)
        return evg_fail(why, EVGPU_ENOMEM, "no memory to list the evbuffer's segments");
    status = evg_buf_wrap(dev, EVGPU_BUF_HOST | EVGPU_BUF_READONLY, NULL, size, NULL, taken, &buf);
    if (!status && size)
        status = take(taken, input, size, count, why);
    if (status) {
        evgpu_buf_unref(buf);
        free_taken(0, taken);
        return status;
    }
    list_segments(taken, size, count);
    buf->memory.segments = taken->segments;
    buf->release.done =
        free_taken; /* as a callback: freeing an evbuffer may run the caller's code */
    *out = buf;
    return 0;
}

/* Counts a loan, which is an evbuffer's reference to the range. sign is 1 or -1. */
static void count_loans(struct evgpu_buf *buf, size_t offset, size_t size, int sign)
{
    struct part_range range = buf_parts_in(buf, offset, size);

    for (uint32_t i = 0; i < range.count; i++)
        buf_history(buf, range.first + i)->loans += (uint32_t)sign;
    buf->loans += (uint32_t)sign;
}

static void give_back(const void *bytes, size_t size, void *arg)
{
    struct evgpu_buf *buf = arg;

    count_loans(buf, (size_t)((const char *)bytes - (const char *)buf->data), size, -1);
    buf_unclaim(buf);
}

int evgpu_evbuffer_add(struct evbuffer *output, struct evgpu_buf *buf, size_t offset, size_t size)
{
    if (!buf)
        return refuse_null("the buffer");

    struct why *why = device_why(buf->dev);

    if (!output)
        return evg_fail(why, EVGPU_EINVAL, "the evbuffer is NULL");
    if (!buf_on_host(buf) || buf->memory.segments || buf->flags & (BUF_FILE | BUF_GRAPH_SCRATCH))
        return evg_fail(why, EVGPU_EINVAL, "an evbuffer can refer to a host buffer, not to %s",
                        !buf_on_host(buf)       ? "a device buffer"
                        : buf->memory.segments  ? "one that came from an evbuffer"
                        : buf->flags & BUF_FILE ? "a file"
                                                : "a graph's scratch");
    if (size == EVGPU_TO_END && offset <= buf->size)
        size = buf->size - offset;
    if (offset > buf->size || size > buf->size - offset)
        return evg_fail(why, EVGPU_EINVAL,
                        "a range of %zu bytes at offset %zu in a buffer of %zu bytes", size, offset,
                        buf->size);
    if (evg_buf_is_being_written(buf, offset, size))
        return evg_fail(why, EVGPU_EBUSY, "a write to the buffer has yet to finish");

    int status = evg_check_sound(buf, offset, size);

    if (status || !size)
        return status;
    /* Count the loan first, since the evbuffer's own callback may drain it before the call
     * returns. */
    count_loans(buf, offset, size, 1);
    buf->claims++;
    if (evbuffer_add_reference(output, (char *)buf->data + offset, size, give_back, buf) == 0)
        return 0;
    count_loans(buf, offset, size, -1);
    buf->claims--;
    return evg_fail(why, EVGPU_ENOMEM, "the evbuffer is out of memory, or its end is frozen");
}
