/* The public calls on parts and groups, and on the status of buffers. Loop only. */
#include "object/group.h"
#include "object/wraps.h"
#include "sched/order.h"

/* *size may be EVGPU_TO_END, and is then made a number. */
static int check_range(const struct evgpu_buf *buf, size_t offset, size_t *size)
{
    if (*size == EVGPU_TO_END && offset <= buf->size)
        *size = buf->size - offset;
    if (offset <= buf->size && *size <= buf->size - offset)
        return 0;
    return evg_fail(device_why(buf->dev), EVGPU_EINVAL,
                    "a range of %zu bytes at offset %zu in a buffer%s of %zu bytes", *size, offset,
                    buf_label(buf), buf->size);
}

/* ---- Status ---- */

static int busy(const struct evgpu_buf *buf, const char *user)
{
    return evg_fail(device_why(buf->dev), EVGPU_EBUSY, "the buffer%s is in use by %s",
                    buf_label(buf), user);
}

#define A_STEP "an unfinished step"
#define AN_EVBUFFER "an evbuffer"
#define A_WRAP "way of a wrap of the same memory"

/* The next three are visitors for one part of a buffer. The first two write an error message when
 * they return true. */
static bool is_busy(uint32_t part, void *arg)
{
    const struct evgpu_buf *buf = arg;
    struct evgpu_span span = buf_part_span(buf, part);
    const char *user = buf->active && evg_part_in_use(buf, part)                     ? A_STEP
                       : buf_history(buf, part)->loans                               ? AN_EVBUFFER
                       : overlap_is(OVERLAP_IN_USE, buf, span.src_offset, span.size) ? A_WRAP
                                                                                     : NULL;

    return user && busy(buf, user);
}

static bool is_spoiled(uint32_t part, void *buf)
{
    struct evgpu_span span = buf_part_span(buf, part);

    return evg_check_sound(buf, span.src_offset, span.size);
}

static bool mend(uint32_t part, void *arg)
{
    const struct evgpu_buf *buf = arg;

    buf_change_mark(buf, part, MARK_SPOILED | MARK_SECOND_HAND, 0);
    if (buf->flags & BUF_OVERLAPS)
        evg_overlaps_mend(buf, part);
    return false;
}

int evgpu_buf_status(const struct evgpu_buf *buf)
{
    if (!buf)
        return refuse_null("the buffer");
    if (buf->active || buf->loans)
        return busy(buf, buf->active ? A_STEP : AN_EVBUFFER);
    if (buf->flags & BUF_GROUP)
        return evg_group_visit(buf->group, is_busy, buf->group->of)      ? EVGPU_EBUSY
               : evg_group_visit(buf->group, is_spoiled, buf->group->of) ? EVGPU_EDEPEND
                                                                         : 0;
    if (overlap_is(OVERLAP_IN_USE, buf, 0, buf->size))
        return busy(buf, A_WRAP);
    return evg_check_sound(buf, 0, buf->size);
}

int evgpu_buf_range_status(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    int status = buf ? check_range(buf, offset, &size) : refuse_null("the buffer");

    if (status || !buf->parts)
        return status ? status : evgpu_buf_status(buf);

    struct part_range range = buf_parts_in(buf, offset, size);

    for (uint32_t i = 0; i < range.count; i++)
        if (is_busy(range.first + i, buf->current->buf))
            return EVGPU_EBUSY;
    return evg_check_sound(buf, offset, size);
}

int evgpu_buf_mark_valid(struct evgpu_buf *buf)
{
    int status = evgpu_buf_status(buf);

    if (status != EVGPU_EDEPEND)
        return status;
    if (buf->flags & BUF_GROUP) {
        evg_group_visit(buf->group, mend, buf->group->of);
        return 0;
    }

    struct part_range range = buf_parts_in(buf, 0, buf->size);

    for (uint32_t i = 0; i < range.count; i++)
        buf_change_mark(buf, range.first + i, MARK_SPOILED | MARK_SECOND_HAND, 0);
    if (buf->flags & BUF_OVERLAPS)
        evg_overlaps_mend(buf, WHOLE);
    return 0;
}

/* ---- Parts and groups ---- */

static int check_open(const struct evgpu_buf *buf)
{
    return buf ? loop_check(device_loop(buf->dev)) : refuse_null("the buffer");
}

int evgpu_buf_partition(struct evgpu_buf *buf, size_t part_size)
{
    int status = check_open(buf);

    if (status)
        return status;

    struct why *why = device_why(buf->dev);

    if (!part_size)
        return evg_fail(why, EVGPU_EINVAL, "part_size is 0");
    if (buf->parts || buf->flags & BUF_GROUP)
        return evg_fail(why, EVGPU_EINVAL, "the buffer%s is %s", buf_label(buf),
                        buf->parts ? "partitioned already" : "a group");
    if (buf->claims || buf->graphs)
        return busy(buf, buf->graphs ? "a graph" : buf->loans ? AN_EVBUFFER : "a chain");
    return evg_buf_partition(buf, part_size);
}

int evgpu_group_new(struct evgpu_buf *partitioned, struct evgpu_buf **out)
{
    struct evgpu_buf *buf;

    if (out)
        *out = NULL;

    int status = check_open(partitioned);

    if (status)
        return status;

    struct why *why = device_why(partitioned->dev);

    if (!out)
        return evg_fail(why, EVGPU_EINVAL, "out is NULL");
    if (!partitioned->parts)
        return evg_fail(why, EVGPU_EINVAL, "the buffer%s is not partitioned",
                        buf_label(partitioned));
    status = evg_buf_new(partitioned->dev, partitioned->flags & (EVGPU_BUF_DEVICE | EVGPU_BUF_HOST),
                         0, &buf);
    if (status)
        return status;
    if (!evg_group_open(buf, partitioned)) {
        buf_unref(buf);
        return evg_fail(why, EVGPU_ENOMEM, "no memory for a group");
    }
    *out = buf;
    return 0;
}

/* A group outlives its handle as any buffer does, and so can be changed at any time. */
static int find_parts(const struct evgpu_buf *buf, size_t offset, size_t size,
                      struct part_range *out)
{
    if (!buf)
        return refuse_null("the group");
    if (!(buf->flags & BUF_GROUP))
        return evg_fail(device_why(buf->dev), EVGPU_EINVAL, "the buffer%s is no group",
                        buf_label(buf));

    int status = check_range(buf->group->of, offset, &size);

    *out = buf_parts_in(buf->group->of, offset, size);
    return status;
}

int evgpu_group_add(struct evgpu_buf *group, size_t offset, size_t size)
{
    struct part_range range = {0};
    int status = find_parts(group, offset, size, &range);

    if (!status && !evg_group_add(group->group, range))
        return evg_fail(device_why(group->dev), EVGPU_ENOMEM, "no memory for %u members",
                        range.count);
    return status;
}

int evgpu_group_remove(struct evgpu_buf *group, size_t offset, size_t size)
{
    struct part_range range = {0};
    int status = find_parts(group, offset, size, &range);

    if (status)
        return status;
    evg_group_remove(group->group, range);
    evg_group_forget_leavers(group->group, evg_oldest_user(group));
    return 0;
}
