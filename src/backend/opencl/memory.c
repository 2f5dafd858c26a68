/* Slabs as OpenCL buffers, and the copies and fills on them. Runs on the submitter and on workers.
 *
 * No command names a slab's buffer itself. A kernel cannot be given an offset, so it needs a
 * sub-buffer, and OpenCL leaves using a buffer and its sub-buffers at once undefined. */
#include "backend/opencl/opencl.h"

#include <pthread.h>
#include <stdlib.h>

#define VIEW_BITS 10

struct view {
    cl_mem buffer;
    size_t offset, size;
};

/* Pools hand out the same blocks again and again, so sub-buffers are kept, one for each hash. */
struct device_slab {
    cl_mem buffer;
    pthread_mutex_t lock; /* of views */
    struct view views[1 << VIEW_BITS];
};

/* Runtimes that can pin existing memory do so for a mapped buffer that uses it. The slab may be
 * in use, so it is mapped in the one way that copies nothing into it. Where this fails, transfers
 * still work, only more slowly. */
static void pin(const struct opencl_device *device, struct be_slab *slab)
{
    cl_int code;
    cl_mem buffer =
        evg_cl.CreateBuffer(device->context, CL_MEM_USE_HOST_PTR, slab->size, slab->address, &code);

    if (code)
        return;
    evg_cl.EnqueueMapBuffer(device->pin_queue, buffer, CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 0,
                            slab->size, 0, NULL, NULL, &code);
    if (code)
        evg_cl.ReleaseMemObject(buffer);
    else
        slab->handle = buffer;
}

static void unpin(const struct opencl_device *device, struct be_slab *slab)
{
    evg_cl.EnqueueUnmapMemObject(device->pin_queue, slab->handle, slab->address, 0, NULL, NULL);
    evg_cl.Finish(device->pin_queue);
    evg_cl.ReleaseMemObject(slab->handle);
}

struct be_result evg_opencl_slab_new(struct be_device *dev, struct be_slab *slab)
{
    const struct opencl_device *device = opencl_device(dev);

    if (slab->host) {
        if (device->pin_queue)
            pin(device, slab);
        return BE_OK;
    }

    struct device_slab *own = calloc(1, sizeof *own);
    cl_int code;

    if (!own)
        return (struct be_result){EVGPU_ENOMEM, 0};
    own->buffer = evg_cl.CreateBuffer(device->context, CL_MEM_READ_WRITE, slab->size, NULL, &code);
    if (code) {
        free(own);
        return evg_opencl_result(code);
    }
    pthread_mutex_init(&own->lock, NULL);
    slab->handle = own;
    return BE_OK;
}

void evg_opencl_slab_free(struct be_device *dev, struct be_slab *slab)
{
    if (slab->host) {
        if (slab->handle)
            unpin(opencl_device(dev), slab);
        return;
    }

    struct device_slab *own = slab->handle;

    for (size_t i = 0; i < COUNT_OF(own->views); i++)
        if (own->views[i].buffer)
            evg_cl.ReleaseMemObject(own->views[i].buffer);
    evg_cl.ReleaseMemObject(own->buffer);
    pthread_mutex_destroy(&own->lock);
    free(own);
}

cl_int evg_opencl_view(const struct be_arg *range, cl_mem *out)
{
    struct device_slab *slab = range->slab->handle;
    uint64_t hash = (range->offset + 31 * (uint64_t)range->size) * 0x9e3779b97f4a7c15u;
    struct view *view = &slab->views[hash >> (64 - VIEW_BITS)];
    cl_int code = CL_SUCCESS;

    pthread_mutex_lock(&slab->lock);
    if (!view->buffer || view->offset != range->offset || view->size != range->size) {
        const cl_buffer_region region = {range->offset, range->size};

        if (view->buffer)
            evg_cl.ReleaseMemObject(view->buffer);
        *view = (struct view){
            evg_cl.CreateSubBuffer(slab->buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &code),
            range->offset, range->size};
    }
    if (code == CL_SUCCESS)
        evg_cl.RetainMemObject(view->buffer);
    *out = view->buffer;
    pthread_mutex_unlock(&slab->lock);
    return code;
}

/* range, grown downwards to where a sub-buffer may start. That stays within its pool block. */
static struct be_arg aligned(const struct be_arg *range)
{
    size_t excess = range->offset & (opencl_device(range->slab->owner)->range_alignment - 1);

    return (struct be_arg){range->slab, range->offset - excess, range->size + excess};
}

static cl_int copy_on_device(const struct be_arg *dst, const struct be_arg *src,
                             struct opencl_command *command)
{
    struct be_arg to = aligned(dst), from = aligned(src);
    size_t end = max_u64(to.offset + to.size, from.offset + from.size);
    size_t start = min_u64(to.offset, from.offset);
    cl_mem to_view, from_view;

    /* Copying between sub-buffers that overlap is undefined, so such neighbours share one. */
    if (to.slab == from.slab && end - start < to.size + from.size)
        to = from = (struct be_arg){to.slab, start, end - start};

    cl_int code = evg_opencl_view(&to, &to_view);

    if (code)
        return code;
    code = evg_opencl_view(&from, &from_view);
    if (code == CL_SUCCESS) {
        code =
            evg_cl.EnqueueCopyBuffer(command->queue, from_view, to_view, src->offset - from.offset,
                                     dst->offset - to.offset, dst->size, COMMAND_TAIL(command));
        evg_cl.ReleaseMemObject(from_view);
    }
    evg_cl.ReleaseMemObject(to_view);
    return code;
}

cl_int evg_opencl_copy(const struct be_command *op, struct opencl_command *command)
{
    const struct be_arg *dst = &op->where[0], *src = &op->where[1];

    if (!dst->slab->host && !src->slab->host)
        return copy_on_device(dst, src, command);

    struct be_arg range = aligned(src->slab->host ? dst : src);
    cl_mem view;
    cl_int code = evg_opencl_view(&range, &view);

    if (code)
        return code;
    if (src->slab->host)
        code = evg_cl.EnqueueWriteBuffer(command->queue, view, CL_FALSE, dst->offset - range.offset,
                                         dst->size, op->args[1], COMMAND_TAIL(command));
    else
        code = evg_cl.EnqueueReadBuffer(command->queue, view, CL_FALSE, src->offset - range.offset,
                                        src->size, op->args[0], COMMAND_TAIL(command));
    evg_cl.ReleaseMemObject(view);
    return code;
}

cl_int evg_opencl_fill(const struct be_command *op, struct opencl_command *command)
{
    const struct be_arg *dst = &op->where[0];
    struct be_arg range = aligned(dst);
    cl_mem view;
    cl_int code = evg_opencl_view(&range, &view);

    if (code)
        return code;
    code = evg_cl.EnqueueFillBuffer(command->queue, view, &op->byte, 1, dst->offset - range.offset,
                                    dst->size, COMMAND_TAIL(command));
    evg_cl.ReleaseMemObject(view);
    return code;
}
