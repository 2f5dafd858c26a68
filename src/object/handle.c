/* The end of a handle. Buffers and unsubmitted chains may outlive evgpu_free(), so the structs
 * that they point to stay until the last of them has gone. */
#include "object/handle.h"

#include "object/graph.h"
#include "object/module.h"
#include "object/stream.h"

void evg_device_destroy(struct evgpu_device *dev)
{
    for (size_t i = 0; i < MAX_TIMELINES; i++)
        free(dev->streams.all[i]);
    LIST_EACH (link, &dev->graphs) {
        free(CONTAINER_OF(link, struct evgpu_graph, link));
    }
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
    evg_cells_free(&gpu->loop.cells);
    evg_ids_free(&gpu->loop.ids);
    evg_fork_guard_free(&gpu->loop.fork);
    free(gpu->estimates);
    free(gpu);
}
