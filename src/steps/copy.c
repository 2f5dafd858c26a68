/* evgpu_copy() and evgpu_copy_range(), and choosing the route of any copy. */
#include "steps/copy.h"

#include "object/wraps.h"
#include "steps/args.h"
#include "steps/flow_step.h"
#include "steps/pace.h"
#include "steps/slots.h"

/* Memory that only its own device's driver can touch. */
static bool is_remote(const struct evgpu_buf *buf)
{
    return !buf_on_host(buf) && !buf->dev->be->host_memory;
}

static bool can_reach(const struct evgpu_device *dev, const struct evgpu_buf *buf)
{
    const struct evgpu_device *owner = buf->dev;

    if (buf->flags & BUF_FILE)
        return false;
    if (dev->be->host_memory)
        return !is_remote(buf);
    if (!buf_on_host(buf))
        return owner == dev || (owner->ordinal < MAX_PEERS && dev->peers >> owner->ordinal & 1);
    return buf->flags & EVGPU_BUF_PINNED && !dev->be->stages_transfers &&
           (owner == dev ||
            (owner->be->backend == dev->be->backend && dev->be->backend->pins_for_peers));
}

/* How much the buffer needs its own device to copy it: 2 for a GPU's memory, 1 for the CPU
 * device's, and 0 for a host buffer. */
static int need_of(const struct evgpu_buf *buf)
{
    return is_remote(buf) ? 2 : !buf_on_host(buf);
}

/* A copy runs on the device whose memory it touches. Between two devices it runs on the chain's, if
 * that is one of them, and otherwise on the destination's. */
static struct evgpu_device *device_for(struct evgpu_device *home, const struct copy_plan *plan)
{
    int by_dst = need_of(plan->dst), by_src = need_of(plan->src);

    if (!by_dst && !by_src)
        return home;
    return (by_src == by_dst ? plan->src->dev == home : by_src > by_dst) ? plan->src->dev
                                                                         : plan->dst->dev;
}

/* Whether one of dev's streams can do the whole copy. A GPU's cannot if both sides are on the host,
 * since the driver does such a copy synchronously. */
static bool is_direct(const struct evgpu_device *dev, const struct copy_plan *plan)
{
    return can_reach(dev, plan->dst) && can_reach(dev, plan->src) &&
           (dev->be->host_memory || !buf_on_host(plan->dst) || !buf_on_host(plan->src));
}

static enum route route_of(const struct copy_plan *plan, bool direct)
{
    bool up = is_remote(plan->dst), down = is_remote(plan->src);

    if (!up && !down)
        return ROUTE_HOST;
    return direct ? ROUTE_STREAM : !down ? ROUTE_UP : up ? ROUTE_RELAY : ROUTE_DOWN;
}

static const struct file *file_of(const struct evgpu_buf *buf)
{
    return buf->flags & BUF_FILE ? &buf->file : NULL;
}

static void plan_flow(struct step *step, const struct copy_plan *plan, enum route route)
{
    bool unstaged = route == ROUTE_STREAM || route == ROUTE_HOST;
    struct flow_step *own = flow_step_init(step, route, unstaged && step->place == ON_STREAM);

    if (route == ROUTE_RELAY) {
        own->dev = plan->src->dev;
        own->relay_dev = plan->dst->dev;
    }
    own->flow.target = file_of(plan->dst);
    own->flow.source = file_of(plan->src);
    step->needs_pins = route == ROUTE_STREAM;
}

static bool is_staged(const struct step *step)
{
    if (step->place != ON_HOST)
        return step->begins_on_host || step->ends_on_host;

    enum route route = flow_step_of(step)->flow.route;

    return route != ROUTE_STREAM && route != ROUTE_HOST;
}

static bool board(struct step *step, struct evgpu_stream *stream)
{
    if (UNLIKELY(is_staged(step)) && !evg_take_slots(step))
        return false;
    evg_pace_add(step, stream);
    return true;
}

static int alight(struct step *step)
{
    evg_pace_remove(step);
    if (UNLIKELY(is_staged(step)))
        evg_give_back_slots(step);
    return step->ends_on_host ? (int)(step->task.command.where[0].size / SLOT_SIZE) : 0;
}

static bool explain(const struct step *step, struct why *why)
{
    if (step->task.result != EVGPU_EIO || !step->task.code)
        return false;

    const struct flow *flow = &flow_step_of(step)->flow;

    evg_explain_file_error(flow->target != NULL, step->task.code, flow->failed_at, why);
    return true;
}

static void count_bytes(const struct step *step, struct evgpu_device_stats *stats)
{
    uint64_t *totals[] = {&stats->bytes_uploaded, &stats->bytes_downloaded, &stats->bytes_copied};
    uint64_t size = step->task.command.where[0].size;

    *totals[step->role] += size;
    stats->bytes_staged += is_staged(step) ? size : 0;
}

#define COPY_TYPE(step_name)                                                            \
    {                                                                                   \
        .name = (step_name), .fits = evg_fits_stream, .board = board, .alight = alight, \
        FLOW_STEP_FUNCTIONS, .explain = explain, .count = count_bytes                   \
    }

struct step *evg_copy_add(const struct step_title *title, const struct copy_plan *plan)
{
    static const struct step_type types[] = {[ROLE_UPLOAD] = COPY_TYPE("upload"),
                                             [ROLE_DOWNLOAD] = COPY_TYPE("download"),
                                             [ROLE_COMPUTE] = COPY_TYPE("copy")};
    const struct evgpu_buf *dst = plan->dst, *src = plan->src;

    if (dst->flags & src->flags & BUF_FILE) {
        evg_mistake(title, EVGPU_EINVAL, "both are files; a file is copied to or from memory");
        return NULL;
    }

    struct evgpu_device *dev = device_for(title->chain->dev, plan);
    bool direct = is_direct(dev, plan), crosses = buf_on_host(dst) != buf_on_host(src);
    bool in_slots = !direct && crosses && !plan->spans && plan->size <= SMALL_COPY &&
                    !((dst->flags | src->flags) & BUF_FILE);
    enum step_role role = !crosses ? ROLE_COMPUTE : buf_on_host(src) ? ROLE_UPLOAD : ROLE_DOWNLOAD;
    bool may_flow = plan->size && (!direct || plan->spans || plan->size > PACED_SIZE);
    struct step_shape shape = {.place = !plan->size          ? NOWHERE
                                        : direct || in_slots ? ON_STREAM
                                                             : ON_HOST,
                               .command = plan->spans ? BE_SPANS : BE_COPY,
                               .type = &types[role],
                               .size = may_flow ? sizeof(struct flow_step) : 0,
                               .args = in_slots ? 3 : 2,
                               .uses = plan->uses,
                               .extra = plan->spans ? sizeof(struct be_spans) : 0};
    struct step *step = step_add(title->chain, &shape);

    if (!step)
        return NULL;
    step->dev = dev;
    step->task.command.count = 2;
    step->needs_pins = !dev->be->host_memory;
    step->role = role & 3;
    step->small = shape.place == ON_STREAM && crosses && plan->size <= dev->be->max_small_copy;
    step->begins_on_host = in_slots && role == ROLE_UPLOAD;
    step->ends_on_host = in_slots && role == ROLE_DOWNLOAD;
    step_set_size(step, shape.type, plan->size);
    if (may_flow)
        plan_flow(step, plan, route_of(plan, direct));
    if (direct)
        evg_step_choose_stream(step);
    return step;
}

static void add_copy(const struct step_title *title, struct evgpu_buf *dst, size_t dst_offset,
                     struct evgpu_buf *src, size_t src_offset, size_t size)
{
    struct evgpu_span starts;

    if (may_share_bytes(dst, src, &starts) &&
        starts.dst_offset + dst_offset < starts.src_offset + src_offset + size &&
        starts.src_offset + src_offset < starts.dst_offset + dst_offset + size) {
        evg_mistake(title, EVGPU_EINVAL, "its ranges of %zu bytes at %zu and %zu overlap", size,
                    dst_offset, src_offset);
        return;
    }

    struct copy_plan plan = {.dst = dst,
                             .src = src,
                             .size = size,
                             .uses = range_uses(dst, dst_offset, size) +
                                     range_uses(src, src_offset, size)};
    struct step *step = evg_copy_add(title, &plan);
    uint32_t number = 0;

    if (!step)
        return;
    evg_use_range(step, &number, 0, dst, dst_offset, size, ACCESS_WRITE);
    evg_use_range(step, &number, 1, src, src_offset, size, ACCESS_READ);
}

void evgpu_copy_range(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_offset,
                      struct evgpu_buf *src, size_t src_offset, size_t size)
{
    const struct step_title title = {chain, "copy", NULL};

    if (can_add(&title) && evg_check_range(&title, "the source", src, src_offset, &size, false) &&
        evg_check_range(&title, "the destination", dst, dst_offset, &size, true))
        add_copy(&title, dst, dst_offset, src, src_offset, size);
}

void evgpu_copy(struct evgpu_chain *chain, struct evgpu_buf *dst, struct evgpu_buf *src)
{
    const struct step_title title = {chain, "copy", NULL};
    size_t size = EVGPU_TO_END, room = EVGPU_TO_END;

    if (!can_add(&title) || !evg_check_range(&title, "the source", src, 0, &size, false) ||
        !evg_check_range(&title, "the destination", dst, 0, &room, true))
        return;
    if (size == room)
        add_copy(&title, dst, 0, src, 0, size);
    else
        evg_mistake(&title, EVGPU_EINVAL,
                    "the sizes differ: the destination has %zu bytes and the source %zu", room,
                    size);
}
