/* The end of a handle. Buffers and unsubmitted chains may outlive evgpu_free(), so the structs
 * that they point to stay until the last of them has gone. */
#include "sched/module.h"
#include "sched/stream.h"

int evg_refuse_closed(struct evgpu *gpu)
{
    return evg_fail(&gpu->why, EVGPU_ECLOSED, "%s",
                    forked(&gpu->fork) ? "the handle belongs to the parent of this forked process"
                                       : "the handle is being freed");
}

void evg_device_destroy(struct evgpu_device *dev)
{
    for (size_t i = 0; i < MAX_TIMELINES; i++)
        evg_stream_destroy(dev->streams[i]);
    LIST_EACH (link, &dev->modules) {
        evg_module_destroy(CONTAINER_OF(link, struct evgpu_module, link));
    }
    evg_pool_free(&dev->device_pool);
    evg_pool_free(&dev->host_pool);
    free(dev);
}

void evg_handle_destroy(struct evgpu *gpu)
{
    LIST_EACH (link, &gpu->devices) {
        evg_device_destroy(CONTAINER_OF(link, struct evgpu_device, link));
    }
    evg_cells_free(&gpu->cells);
    evg_ids_free(&gpu->ids);
    evg_fork_guard_free(&gpu->fork);
    free(gpu);
}
