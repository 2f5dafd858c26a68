/* evgpu_fill(): a stream step, or for host memory that no stream can fill, a worker's. */
#include "steps/args.h"
#include "steps/worker.h"

#include <string.h>

/* On the worker. Like a big copy, it stops part way if its chain is halted. */
static struct be_result perform(struct worker_step *worker)
{
    const struct task *task = &worker->typed.step.task;
    size_t size = task->command.where[0].size;
    struct be_result result = BE_OK;

    for (size_t done = 0; done < size && !result.status; done += CHUNK_SIZE) {
        memset((char *)task->command.args[0] + done, task->command.byte,
               min_u64(size - done, CHUNK_SIZE));
        if (size - done > CHUNK_SIZE)
            result.status = atomic_load(&task->chain->halt);
    }
    return result;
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
    struct step_shape shape = {.kind = !size       ? STEP_EMPTY
                                       : on_worker ? STEP_HOST
                                                   : STEP_STREAM,
                               .command = BE_FILL,
                               .type = on_worker ? &type : NULL,
                               .size = sizeof(struct worker_step),
                               .args = 1,
                               .uses = range_uses(dst, offset, size)};
    struct step *step = step_add(chain, &shape);
    uint32_t number = 0;

    if (!step)
        return;
    step->dev = dev;
    step->task.command.byte = byte;
    if (on_worker)
        worker_step_init(step, &dev->pacer.copiers, perform);
    evg_step_choose_stream(step);
    evg_use_range(step, &number, 0, dst, offset, size, ACCESS_WRITE);
}
