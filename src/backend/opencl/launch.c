/* Checks a launch's arguments, on the loop, and queues it, on the thread that feeds the stream. */
#include "backend/opencl/launch.h"

#include "backend/opencl/memory.h"
#include "backend/opencl/module.h"

#include <string.h>

int evg_opencl_check(const struct be_device *dev, const struct be_command *command, struct why *why)
{
    const struct be_kernel *kernel = command->launch->kernel;
    const struct opencl_kernel *own = kernel->handle;
    size_t alignment = opencl_device(dev)->range_alignment;

    for (int i = 0; i < command->count && i < kernel->param_count; i++) {
        const struct be_arg *arg = &command->where[i];

        if ((arg->slab != NULL) != own->params[i].is_buffer)
            return evg_fail(why, EVGPU_EINVAL, "argument %d is a %s; the kernel takes a %s there",
                            i, arg->slab ? "buffer" : "value", arg->slab ? "value" : "buffer");
        if (arg->slab && arg->size > 0 && (arg->offset & (alignment - 1)))
            return evg_fail(why, EVGPU_EINVAL,
                            "argument %d starts at offset %zu; %s needs a multiple of %zu", i,
                            arg->offset, dev->name, alignment);
    }
    return 0;
}

/* NVIDIA's runtime takes a null pointer only for an argument that has had a real one. */
static cl_int set_svm_argument(const struct opencl_device *device, cl_kernel kernel,
                               const struct be_arg *arg, cl_uint i)
{
    cl_int code = evg_cl.SetKernelArgSVMPointer(
        kernel, i, arg->size ? evg_opencl_svm_pointer(arg) : device->any_svm);

    return code || arg->size ? code : evg_cl.SetKernelArgSVMPointer(kernel, i, NULL);
}

/* An empty range is passed as a null pointer, since no sub-buffer can be empty. */
static cl_int set_argument(const struct opencl_device *device, struct opencl_kernel *own,
                           const struct be_command *command, cl_uint i)
{
    const struct be_arg *arg = &command->where[i];
    cl_int code = CL_SUCCESS;

    if (!own->params[i].is_buffer)
        return evg_cl.SetKernelArg(own->handle, i, arg->size, command->args[i]);
    if (device->uses_svm)
        return set_svm_argument(device, own->handle, arg, i);
    if (arg->size > 0)
        code = evg_opencl_view(arg, &own->params[i].view);
    return code ? code : evg_cl.SetKernelArg(own->handle, i, sizeof(cl_mem), &own->params[i].view);
}

/* PoCL 3.1 counts the launches that use a kernel's code for one work-group size. A launch that is
 * wider than any before gets a new count, which the narrower ones in flight then decrease in place
 * of their own, and PoCL aborts at 0. So each queue first gets a launch that is wider than any real
 * one. PoCL makes its count, which then serves every later launch, and runs nothing, because the
 * number of work-groups wraps to 0. To repeat it is harmless. */
static cl_int prime(struct opencl_kernel *own, const size_t local[3],
                    const struct enqueue_args *call)
{
    const size_t groups = (size_t)1 << (4 * sizeof(size_t));
    const size_t global[3] = {local[0] * groups, local[1] * groups, local[2]};
    struct priming *oldest = &own->primed[own->primings % COUNT_OF(own->primed)];
    cl_event event = NULL;

    for (size_t i = 0; i < COUNT_OF(own->primed); i++)
        if (own->primed[i].queue == call->queue &&
            memcmp(own->primed[i].local, local, sizeof global) == 0)
            return CL_SUCCESS;

    cl_int code = evg_cl.EnqueueNDRangeKernel(call->queue, own->handle, 3, NULL, global, local,
                                              call->wait_count, call->waits, &event);

    if (code)
        return code;
    if (oldest->event)
        evg_cl.ReleaseEvent(oldest->event);
    *oldest = (struct priming){call->queue, {local[0], local[1], local[2]}, event};
    own->primings++;
    return CL_SUCCESS;
}

cl_int evg_opencl_launch(const struct opencl_device *device, const struct be_command *command,
                         struct enqueue_args *call)
{
    const struct evgpu_grid *grid = &command->launch->grid;
    struct opencl_kernel *own = command->launch->kernel->handle;
    size_t local[3], global[3];
    cl_int code = CL_SUCCESS;

    for (int i = 0; i < 3; i++) {
        local[i] = grid->threads[i];
        global[i] = local[i] * grid->blocks[i];
    }
    pthread_mutex_lock(&own->lock);
    for (cl_uint i = 0; i < command->count && code == CL_SUCCESS; i++)
        code = set_argument(device, own, command, i);
    if (code == CL_SUCCESS && own->takes_local)
        code =
            evg_cl.SetKernelArg(own->handle, command->count, max_u64(grid->shared_bytes, 1), NULL);
    if (code == CL_SUCCESS && device->needs_priming)
        code = prime(own, local, call);
    if (code == CL_SUCCESS)
        code = evg_cl.EnqueueNDRangeKernel(call->queue, own->handle, 3, NULL, global, local,
                                           ENQUEUE_TAIL(call));
    for (cl_uint i = 0; i < command->count; i++) {
        if (own->params[i].view)
            evg_cl.ReleaseMemObject(own->params[i].view);
        own->params[i].view = NULL;
    }
    pthread_mutex_unlock(&own->lock);
    return code;
}
