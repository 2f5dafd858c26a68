/* Slabs as OpenCL buffers, and the sub-buffers that commands use. Runs on the submitter and on
 * workers.
 *
 * Commands use only sub-buffers, never a slab's own buffer (the exceptions are uses_svm and
 * rect_copies_need_parents). A kernel cannot be given an offset, so it needs a sub-buffer, and
 * OpenCL leaves using a buffer and its sub-buffers at once undefined. */
#include "backend/opencl/memory.h"

#include "backend/opencl/context.h"

#include <pthread.h>
#include <stdlib.h>

#define VIEW_BITS 10

struct view {
    cl_mem buffer;
    size_t offset, size;
};

/* Pools hand out the same blocks again and again, so sub-buffers are cached, by a hash of the
 * range. */
struct device_slab {
    cl_mem buffer;
    char *svm;            /* the buffer's memory, if the device uses_svm */
    pthread_mutex_t lock; /* guards views */
    struct view views[1 << VIEW_BITS];
};

/* Allocates and maps a CL_MEM_ALLOC_HOST_PTR buffer, which is pinned on NVIDIA, AMD and Intel
 * alike. Existing memory cannot be pinned: NVIDIA does not pin it for CL_MEM_USE_HOST_PTR, and
 * mapping such a buffer may overwrite or discard what the host is writing to it. */
static cl_int allocate_pinned(const struct opencl_device *device, struct be_slab *slab)
{
    cl_int code;
    cl_mem buffer = evg_cl.CreateBuffer(device->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                        slab->size, NULL, &code);

    if (code)
        return code;

    char *address =
        evg_cl.EnqueueMapBuffer(device->map_queue, buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                slab->size, 0, NULL, NULL, &code);

    if (code) {
        evg_cl.ReleaseMemObject(buffer);
        return code;
    }
    slab->handle = buffer;
    slab->address = address;
    return CL_SUCCESS;
}

static void free_pinned(const struct opencl_device *device, struct be_slab *slab)
{
    evg_cl.EnqueueUnmapMemObject(device->map_queue, slab->handle, slab->address, 0, NULL, NULL);
    evg_cl.Finish(device->map_queue);
    evg_cl.ReleaseMemObject(slab->handle);
    slab->handle = slab->address = NULL;
}

static cl_int allocate(const struct opencl_device *device, struct device_slab *own, size_t size)
{
    cl_mem_flags flags = CL_MEM_READ_WRITE;
    cl_int code;

    if (device->uses_svm) {
        own->svm = evg_cl.SVMAlloc(device->context, flags, size, 0);
        if (!own->svm)
            return CL_MEM_OBJECT_ALLOCATION_FAILURE;
        flags |= CL_MEM_USE_HOST_PTR;
    }
    own->buffer = evg_cl.CreateBuffer(device->context, flags, size, own->svm, &code);
    if (code && own->svm)
        evg_cl.SVMFree(device->context, own->svm);
    return code;
}

struct be_result evg_opencl_slab_new(struct be_device *dev, struct be_slab *slab)
{
    const struct opencl_device *device = opencl_device(dev);

    if (slab->host)
        return slab->address ? BE_OK : evg_opencl_result(allocate_pinned(device, slab));

    struct device_slab *own = calloc(1, sizeof *own);

    if (!own)
        return (struct be_result){EVGPU_ENOMEM, 0};

    cl_int code = allocate(device, own, slab->size);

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
            free_pinned(opencl_device(dev), slab);
        return;
    }

    struct device_slab *own = slab->handle;

    for (size_t i = 0; i < COUNT_OF(own->views); i++)
        if (own->views[i].buffer)
            evg_cl.ReleaseMemObject(own->views[i].buffer);
    evg_cl.ReleaseMemObject(own->buffer);
    if (own->svm)
        evg_cl.SVMFree(opencl_device(dev)->context, own->svm);
    pthread_mutex_destroy(&own->lock);
    free(own);
}

cl_int evg_opencl_view(const struct be_arg *range, cl_mem *out)
{
    struct device_slab *slab = range->slab->handle;
    uint64_t hash = (range->offset + 31 * (uint64_t)range->size) * 0x9e3779b97f4a7c15u;
    struct view *view = &slab->views[hash >> (64 - VIEW_BITS)];
    cl_int code = CL_SUCCESS;

    if (slab->svm) {
        *out = evg_opencl_parent(range->slab);
        return CL_SUCCESS;
    }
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

struct be_arg evg_opencl_viewable(const struct be_arg *range)
{
    const struct opencl_device *device = opencl_device(range->slab->owner);
    size_t excess =
        device->uses_svm ? range->offset : range->offset & (device->range_alignment - 1);

    return (struct be_arg){range->slab, range->offset - excess, range->size + excess};
}

void *evg_opencl_svm_pointer(const struct be_arg *range)
{
    const struct device_slab *own = range->slab->handle;

    return own->svm + range->offset;
}

cl_mem evg_opencl_parent(const struct be_slab *slab)
{
    const struct device_slab *own = slab->handle;

    evg_cl.RetainMemObject(own->buffer);
    return own->buffer;
}
