/* evgpu_buf_address(): gives a device buffer's memory to code that evgpu does not order. */
#include "object/graph.h"
#include "object/wraps.h"
#include "sched/step.h"

/* Whether evgpu might still clear the memory, and so wipe out what the caller writes there. */
static bool awaits_write(const struct history *history)
{
    LIST_EACH (link, &history->uses) {
        const struct use *use = CONTAINER_OF(link, struct use, link);

        if (use->step->task.accesses[use - uses_of(use->step)].flags & ACCESS_DISCARDS)
            return true;
    }
    return !history->written;
}

/* Such a graph has recorded fills that clear the buffer on each run, and they cannot be taken
 * out. */
static bool a_graph_discards(const struct evgpu_buf *buf)
{
    LIST_EACH (link, &buf->dev->graphs) {
        const struct evgpu_graph *graph = CONTAINER_OF(link, struct evgpu_graph, link);

        for (size_t i = 0; graph->refs && buf->graph_writes && i < graph->use_count; i++)
            if (graph->uses[i].buf == buf && graph->uses[i].flags & ACCESS_DISCARDS)
                return true;
    }
    return false;
}

static int check_written(const struct evgpu_buf *buf, struct why *why)
{
    struct part_range range = buf_parts_in(buf, 0, buf->size);

    for (uint32_t i = 0; i < range.count; i++)
        if (awaits_write(buf_history(buf, range.first + i)))
            return evg_fail(
                why, EVGPU_EBUSY,
                "no write to %sthe buffer%s has succeeded since it was new or discarded",
                buf->parts ? "some part of " : "", buf_label(buf));
    if (a_graph_discards(buf))
        return evg_fail(why, EVGPU_EBUSY, "a graph discards the buffer%s", buf_label(buf));
    return 0;
}

int evgpu_buf_address(struct evgpu_buf *buf, void **out)
{
    if (out)
        *out = NULL;

    int status = buf ? loop_check(device_loop(buf->dev)) : refuse_null("the buffer");

    if (status)
        return status;

    struct why *why = device_why(buf->dev);
    struct be_arg where = {&buf->memory, 0, buf->size};

    if (!out)
        return evg_fail(why, EVGPU_EINVAL, "out is NULL");
    if (buf_on_host(buf) || buf->flags & (BUF_GROUP | BUF_GRAPH_SCRATCH))
        return evg_fail(why, EVGPU_EINVAL, "the buffer%s is %s", buf_label(buf),
                        buf->flags & BUF_GRAPH_SCRATCH ? "a graph's scratch" : "no device buffer");
    if (!buf->dev->be->backend->has_addresses)
        return evg_fail(why, EVGPU_ENOTSUP, "%s has no device addresses", buf->dev->be->name);
    version_locate(buf->current, &where);
    if (buf->size && !(buf->flags & (BUF_WRAPPED | BUF_EXPOSED | EVGPU_BUF_READONLY))) {
        status = check_written(buf, why);
        if (status)
            return status;
        buf->flags |= BUF_EXPOSED;
        buf->memory.address = be_address(&where);
        evg_wraps_add(buf);
    }
    *out = be_address(&where);
    return 0;
}
