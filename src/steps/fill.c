/* evgpu_fill(): a stream step, or for host memory that no stream can fill, a worker's. */
#include "steps/args.h"
#include "steps/worker.h"

#include <string.h>

struct fill_step {
    struct worker_step worker;
    size_t filled;
};

/* On one of the pacer's copiers. Like a big copy, it can be overtaken or stopped between pieces. */
static struct be_result perform(struct worker_step *worker)
{
    struct fill_step *own = CONTAINER_OF(worker, struct fill_step, worker);
    const struct be_command *fill = &worker->step.task.command;
    size_t size = min_u64(fill->where[0].size - own->filled, CHUNK_SIZE);

    memset((char *)fill->args[0] + own->filled, fill->byte, size);
    own->filled += size;
    return be_status(own->filled < fill->where[0].size ? BE_PENDING : 0);
}

static void give_to_copiers(struct step *step)
{
    struct worker_step *worker = worker_step_init(step, &step->dev->pacer.copiers, perform);

    worker->in_pieces = true;
    CONTAINER_OF(worker, struct fill_step, worker)->filled = 0;
}

void evgpu_fill(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t offset, size_t size,
                uint8_t byte)
{
    static const struct step_type type = WORKER_STEP_TYPE("fill");
    const struct step_title title = {chain, type.name, NULL};

    if (!can_add(&title) || !evg_check_range(&title, "the destination", dst, offset, &size, true))
        return;
    if (dst->flags & BUF_FILE) {
        evg_mistake(&title, EVGPU_EINVAL, "the destination is a file, which can only be copied to");
        return;
    }

    struct evgpu_device *dev = buf_on_host(dst) ? chain->dev : dst->dev;
    bool on_worker = size && buf_on_host(dst) && !dev->be->host_memory;
    struct step_shape shape = {.place = !size       ? NOWHERE
                                        : on_worker ? ON_HOST
                                                    : ON_STREAM,
                               .command = BE_FILL,
                               .type = &type,
                               .size = on_worker ? sizeof(struct fill_step) : 0,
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
        give_to_copiers(step);
    evg_step_choose_stream(step);
    evg_use_range(step, &number, 0, dst, offset, size, ACCESS_WRITE);
}
