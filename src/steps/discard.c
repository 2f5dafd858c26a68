/* A discard is ordered as a write of a whole buffer, or of whole parts, but does no work. Accepting
 * it may give the buffer other memory. The caller can read a host buffer at any time, so there a
 * discard is a fill with zeros. */
#include "steps/args.h"
#include "steps/fill.h"

static void rename_target(struct step *step)
{
    evg_buf_rename(uses_of(step)[0].buf);
}

static const struct step_type discard_type = {.name = "discard", .accept = rename_target};

static void add(const struct step_title *title, struct evgpu_buf *buf, size_t offset, size_t size)
{
    uint32_t number = 0;

    if (buf_on_host(buf) && buf_is_cleared(buf)) {
        evg_fill_add(title, buf, offset, size, 0);
        return;
    }

    struct step *step =
        step_add(title->chain, &(struct step_shape){.place = IN_PASSING,
                                                    .type = &discard_type,
                                                    .uses = range_uses(buf, offset, size)});

    if (step)
        evg_use_range(step, &number, NOT_PASSED, buf, offset, size, ACCESS_WRITE);
}

void evgpu_discard(struct evgpu_chain *chain, struct evgpu_buf *buf)
{
    const struct step_title title = {chain, discard_type.name, NULL};
    size_t size = EVGPU_TO_END;

    if (can_add(&title) && evg_check_range(&title, "its target", buf, 0, &size, true))
        add(&title, buf, 0, size);
}

static bool is_boundary(const struct evgpu_buf *buf, size_t offset)
{
    return offset == buf->size || offset % buf->parts->size == 0;
}

void evgpu_discard_range(struct evgpu_chain *chain, struct evgpu_buf *buf, size_t offset,
                         size_t size)
{
    const struct step_title title = {chain, discard_type.name, NULL};

    if (!can_add(&title) || !evg_check_range(&title, "its target", buf, offset, &size, true))
        return;
    if (!buf->parts)
        evg_mistake(&title, EVGPU_EINVAL, "its target%s is not partitioned", buf_label(buf));
    else if (!is_boundary(buf, offset) || !is_boundary(buf, offset + size))
        evg_mistake(&title, EVGPU_EINVAL,
                    "%zu bytes at offset %zu are not whole parts of %zu bytes", size, offset,
                    buf->parts->size);
    else
        add(&title, buf, offset, size);
}
