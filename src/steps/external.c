/* A host step that another library runs. It is checked, ordered and spoiled as a copy of a list is.
 * Memory that the library cannot reach goes through the pacer's chunks, a stretch at a time. */
#include "steps/external.h"

#include "object/device_loss.h"
#include "sched/failure.h"
#include "sched/retire.h"
#include "steps/args.h"
#include "steps/spans.h"

#include <string.h>

static struct external *external_of(const struct step *step)
{
    return CONTAINER_OF(step, struct external, step);
}

static enum side side_of(const struct external *external)
{
    return external->writes ? DST : SRC;
}

/* ---- Running ---- */

static void open_ended(struct mail *mail)
{
    struct external *external = CONTAINER_OF(mail, struct external, ended);
    struct step *step = &external->step;

    external->stopped = true;
    if (device_is_lost(step->dev) && !external->on_host)
        evg_step_taint(step);
    task_conclude(&step->task, external->result);
    evg_step_return(step, (struct interval){external->started_at, clock_now()});
}

static void start(struct step *step)
{
    struct external *external = external_of(step);
    const struct evgpu_buf *buf = version_of(step, 0)->buf;
    bool remote = !buf_on_host(buf) && !buf->dev->be->host_memory;
    struct be_result admitted = task_admit(&step->task);

    if (!admitted.status && remote && evg_pacer_start(&step->dev->pacer))
        admitted.status = EVGPU_ENOMEM;
    if (admitted.status) {
        task_conclude(&step->task, admitted);
        evg_step_retire(step);
        return;
    }
    external->address = step->task.command.args[side_of(external)];
    external->on_host = !remote && !buf->memory.segments;
    external->rank = chain_rank(chain_of(step));
    external->started_at = clock_now();
    external->owner->start(external->arg);
}

void evg_external_stage(struct external *external, struct flow *flow, struct stretch stretch,
                        char *packed)
{
    struct evgpu_device *dev = external->step.dev;
    enum direction direction = external->writes ? UP : DOWN;
    bool from_evbuffer = external->copy.where[side_of(external)].slab->segments;

    *flow = (struct flow){.command = &external->copy,
                          .halt = &external->step.task.chain->halt,
                          .channel = &dev->streams.transfer[direction]->channel,
                          .packed = packed,
                          .ended = flow->ended,
                          .rest = stretch,
                          .route = from_evbuffer     ? ROUTE_HOST
                                   : direction == UP ? ROUTE_UP
                                                     : ROUTE_DOWN};
    evg_flow_start(&dev->pacer, flow, external->rank);
}

/* Also the callback of an evgpu_notify() that is added after the step. That tells the owner of a
 * cancel at once, even while the step is still waiting to start. */
static void stop(int status, void *arg)
{
    struct external *external = arg;

    if (status && !external->stopped) {
        external->stopped = true;
        external->owner->stop(external->arg, status);
    }
}

static void recall(struct step *step)
{
    stop(atomic_load(&step->task.chain->halt), external_of(step));
}

static void drop(struct step *step)
{
    struct external *external = external_of(step);

    if (step->state == STEP_RETIRED)
        stop(step->task.result, external);
    external->owner->drop(external->arg);
}

static bool explain(const struct step *step, struct why *why)
{
    const char *cause = external_of(step)->cause;

    if (cause)
        evg_fail(why, 0, "%s", cause);
    return cause;
}

/* ---- Adding ---- */

/* Puts the extents that are not empty in list, and counts them and their bytes. */
static bool take_extents(const struct step_title *title, const struct external_plan *plan,
                         struct evgpu_span *list, size_t *count, size_t *size)
{
    for (size_t i = 0, limit = plan->buf->size; i < plan->count; i++) {
        struct evgpu_extent extent = plan->extents[i];

        if (extent.offset > limit || extent.size > limit - extent.offset)
            return evg_mistake(title, EVGPU_EINVAL,
                               "extent %zu is %zu bytes at offset %zu in a buffer of %zu bytes", i,
                               extent.size, extent.offset, limit);
        if (__builtin_add_overflow(*size, extent.size, size))
            return evg_mistake(title, EVGPU_EINVAL, "the extents' total overflows a size_t");
        if (extent.size)
            list[(*count)++] = (struct evgpu_span){extent.offset, extent.offset, extent.size};
    }
    return true;
}

/* sorted: the same spans, in the order of their offsets. */
static struct external *add_step(const struct step_title *title, const struct external_plan *plan,
                                 const struct be_spans *sorted, size_t size)
{
#define TYPE(step_name)                                                               \
    {                                                                                 \
        .name = (step_name), .waits_outside = true, .start = start, .recall = recall, \
        .explain = explain, .drop = drop                                              \
    }
    static const struct step_type types[] = {[DST] = TYPE("receive"), [SRC] = TYPE("send")};
    enum side side = plan->writes ? DST : SRC;
    struct evgpu_buf *buf = plan->buf;
    struct step_shape shape = {.place = ON_HOST,
                               .type = &types[side],
                               .size = sizeof(struct external),
                               .args = 2,
                               .uses = 1 + evg_use_parts(NULL, NULL, buf, sorted, side)};
    struct step *step = step_add(title->chain, &shape);
    uint32_t number = 0;

    if (!step)
        return NULL;
    if (!buf_on_host(buf))
        step->dev = buf->dev;
    step->task.command.args[!side] = NULL;
    step->task.command.where[!side] = (struct be_arg){.size = size};
    evg_use_buffer(step, &number, (uint16_t)side, buf, 0, size,
                   plan->writes ? ACCESS_WRITE : ACCESS_READ,
                   sorted->count <= 1 && size == buf->size);
    evg_use_parts(step, &number, buf, sorted, side);
    for (uint32_t i = 0; i < number; i++) {
        uint32_t *flags = &step->task.accesses[i].flags;

        if (*flags & ACCESS_WRITE && (*flags & ACCESS_MENDS || size == buf->size))
            *flags |= ACCESS_COVERS;
    }
    return external_of(step);
}

static struct external *add_extents(const struct step_title *title,
                                    const struct external_plan *plan)
{
    struct evgpu_span *list = chain_alloc(title->chain, plan->count * sizeof *list);
    struct external *external = NULL;
    size_t count = 0, size = 0;

    if (!list || !take_extents(title, plan, list, &count, &size))
        return NULL;

    struct evgpu_span *copy = count > 1 ? malloc(count * sizeof *copy) : NULL;

    if (count > 1 && !copy) {
        evg_mistake(title, EVGPU_ENOMEM, "no memory to sort its extents");
        return NULL;
    }
    if (copy)
        qsort(memcpy(copy, list, count * sizeof *copy), count, sizeof *copy, evg_by_destination);
    if (!copy || !plan->writes || evg_check_destinations(title, copy, count))
        external = add_step(title, plan,
                            &(struct be_spans){.count = count, .list = copy ? copy : list}, size);
    free(copy);
    if (!external)
        return NULL;
    *external = (struct external){.step = external->step,
                                  .owner = plan->owner,
                                  .arg = plan->arg,
                                  .writes = plan->writes,
                                  .spans.count = count ? evg_merge_neighbours(list, count) : 0,
                                  .spans.list = list,
                                  .size = size,
                                  .copy = external->step.task.command,
                                  .ended.open = open_ended};
    external->copy.kind = BE_SPANS;
    external->copy.spans = &external->spans;
    return external;
}

static bool check_plan(const struct step_title *title, const struct external_plan *plan)
{
    const char *name = plan->writes ? "the destination" : "the source";
    size_t size = 0;

    if (!can_add(title))
        return false;
    if (plan->mistake)
        return evg_mistake(title, plan->mistake, "%s", plan->sentence);
    if (!evg_check_range(title, name, plan->buf, 0, &size, plan->writes))
        return false;
    if (plan->buf->flags & BUF_FILE)
        return evg_mistake(title, EVGPU_EINVAL, "%s%s is a file; copy it through memory", name,
                           buf_label(plan->buf));
    return !plan->extents || plan->count <= MAX_SPANS ||
           evg_mistake(title, EVGPU_EINVAL, "%zu extents; the limit is %zu", plan->count,
                       MAX_SPANS);
}

struct external *evg_external_add(struct evgpu_chain *chain, const struct external_plan *given)
{
    const struct step_title title = {chain, given->writes ? "receive" : "send", NULL};

    if (!check_plan(&title, given))
        return NULL;

    struct external_plan plan = *given;
    struct evgpu_extent whole = {0, plan.buf->size};

    if (!plan.extents) {
        plan.extents = &whole;
        plan.count = 1;
    }

    struct external *external = add_extents(&title, &plan);

    if (external)
        evgpu_notify(chain, stop, external);
    return external;
}
