/* evgpu_fill(): a stream step, or for host memory that no stream can fill, a flow. */
#include "steps/fill.h"

#include "steps/args.h"
#include "steps/flow_step.h"

static const struct step_type type = {.name = "fill", FLOW_STEP_FUNCTIONS};

void evg_fill_add(const struct step_title *title, struct evgpu_buf *dst, size_t offset, size_t size,
                  uint8_t byte)
{
    struct evgpu_chain *chain = title->chain;
    struct evgpu_device *dev = buf_on_host(dst) ? chain->dev : dst->dev;
    bool on_worker = size && buf_on_host(dst) && !dev->be->host_memory;
    struct step_shape shape = {.place = !size       ? NOWHERE
                                        : on_worker ? ON_HOST
                                                    : ON_STREAM,
                               .command = BE_FILL,
                               .type = &type,
                               .size = on_worker ? sizeof(struct flow_step) : 0,
                               .args = 1,
                               .uses = range_uses(dst, offset, size)};
    struct step *step = step_add(chain, &shape);
    uint32_t number = 0;

    if (!step)
        return;
    step->dev = dev;
    step->task.command.byte = byte;
    step_set_size(step, &type, size);
    if (on_worker)
        flow_step_init(step, ROUTE_HOST, false);
    evg_step_choose_stream(step);
    evg_use_range(step, &number, 0, dst, offset, size, ACCESS_WRITE);
}

void evgpu_fill(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t offset, size_t size,
                uint8_t byte)
{
    const struct step_title title = {chain, type.name, NULL};

    if (!can_add(&title) || !evg_check_range(&title, "the destination", dst, offset, &size, true))
        return;
    if (dst->flags & BUF_FILE)
        evg_mistake(&title, EVGPU_EINVAL, "the destination is a file, which can only be copied to");
    else
        evg_fill_add(&title, dst, offset, size, byte);
}
