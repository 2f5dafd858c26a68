/* Builds OpenCL C into kernels, and learns their parameters. Runs on a worker, or inside
 * evgpu_module_load(). */
#include "backend/opencl/module.h"

#include "backend/opencl/context.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static struct be_result refuse(struct why *why, const struct be_device *dev, const char *what,
                               cl_int code)
{
    struct be_result result = evg_opencl_result(code);

    evg_fail_backend(why, dev, what, result);
    return result;
}

static struct be_result refuse_source(const struct be_device *dev, cl_program program,
                                      struct why *why)
{
    cl_device_id id = opencl_device(dev)->id;
    size_t size = 0;

    evg_cl.GetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);

    char *log = calloc(1, size + 1);

    if (log) {
        evg_cl.GetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
        for (size = strlen(log); size > 0 && isspace((unsigned char)log[size - 1]); size--)
            log[size - 1] = '\0';
    }
    evg_fail(why, EVGPU_EINVAL, "%s: the OpenCL source does not build: %s", dev->name,
             log && *log ? log : "the compiler's log could not be read");
    free(log);
    return be_status(EVGPU_EINVAL);
}

/* Of a built-in scalar or vector type such as "uint" or "float4"; 0 for any other. */
static uint32_t size_of_type(const char *type)
{
    static const struct {
        const char *name;
        uint32_t size;
    } scalars[] = {{"char", 1}, {"uchar", 1}, {"short", 2}, {"ushort", 2}, {"half", 2},  {"int", 4},
                   {"uint", 4}, {"float", 4}, {"long", 8},  {"ulong", 8},  {"double", 8}},
      widths[] = {{"", 1}, {"2", 2}, {"3", 4}, {"4", 4}, {"8", 8}, {"16", 16}};

    for (size_t i = 0; i < COUNT_OF(scalars); i++) {
        size_t length = strlen(scalars[i].name);

        for (size_t j = 0; j < COUNT_OF(widths); j++)
            if (strncmp(type, scalars[i].name, length) == 0 &&
                strcmp(type + length, widths[j].name) == 0)
                return scalars[i].size * widths[j].size;
    }
    return 0;
}

/* The runtime dereferences whatever it is given for a buffer, an image or a sampler. So every
 * parameter's kind has to be known before any argument is passed. */
static struct be_result read_param(const struct be_device *dev, struct be_kernel *kernel, cl_uint i,
                                   struct why *why)
{
    struct opencl_kernel *own = kernel->handle;
    cl_kernel_arg_address_qualifier space;
    char type[256] = "";
    cl_int code = evg_cl.GetKernelArgInfo(own->handle, i, CL_KERNEL_ARG_ADDRESS_QUALIFIER,
                                          sizeof space, &space, NULL);

    if (code)
        return refuse(why, dev, "reading a kernel's parameters", code);
    /* This fails only for a name too long to be one of those below. */
    evg_cl.GetKernelArgInfo(own->handle, i, CL_KERNEL_ARG_TYPE_NAME, sizeof type - 1, type, NULL);
    if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) {
        if ((int)i != kernel->param_count - 1)
            return be_status(
                evg_fail(why, EVGPU_ENOTSUP,
                         "%s: kernel \"%s\": parameter %u is __local, as only the last may be",
                         dev->name, kernel->name, i));
        own->takes_local = true;
        kernel->param_count--;
    } else if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? strcmp(type, "sampler_t") == 0
                                                      : *type && !strchr(type, '*')) {
        return be_status(
            evg_fail(why, EVGPU_ENOTSUP,
                     "%s: kernel \"%s\": parameter %u has type %s; only buffers and values can "
                     "be passed",
                     dev->name, kernel->name, i, type));
    } else if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE) {
        kernel->params[i].size = size_of_type(type);
    } else {
        own->params[i].is_buffer = true;
    }
    return BE_OK;
}

static cl_int read_limits(const struct opencl_device *device, struct be_kernel *kernel)
{
    const struct opencl_kernel *own = kernel->handle;
    size_t threads = 0;
    cl_ulong local = 0;
    cl_int code = evg_cl.GetKernelWorkGroupInfo(own->handle, device->id, CL_KERNEL_WORK_GROUP_SIZE,
                                                sizeof threads, &threads, NULL);

    if (code == CL_SUCCESS)
        code = evg_cl.GetKernelWorkGroupInfo(own->handle, device->id, CL_KERNEL_LOCAL_MEM_SIZE,
                                             sizeof local, &local, NULL);
    kernel->max_threads = (uint32_t)min_u64(threads, UINT32_MAX);
    kernel->max_shared_bytes =
        (uint32_t)min_u64(device->local_bytes - min_u64(local, device->local_bytes), UINT32_MAX);
    return code;
}

static struct be_result load_kernel(const struct be_device *dev, cl_program program,
                                    struct be_kernel *kernel, bool optional, struct why *why)
{
    cl_uint count = 0;
    cl_int code;
    cl_kernel handle = evg_cl.CreateKernel(program, kernel->name, &code);

    if (code == CL_INVALID_KERNEL_NAME && optional)
        return BE_OK;
    if (code == CL_INVALID_KERNEL_NAME)
        return be_status(evg_fail(why, EVGPU_EINVAL, "%s: the OpenCL source has no kernel \"%s\"",
                                  dev->name, kernel->name));
    if (code)
        return refuse(why, dev, "making a kernel", code);
    code = evg_cl.GetKernelInfo(handle, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);

    struct opencl_kernel *own = calloc(1, sizeof *own + count * sizeof own->params[0]);

    kernel->params = calloc((size_t)count + 1, sizeof kernel->params[0]);
    if (!own || !kernel->params) {
        evg_cl.ReleaseKernel(handle);
        free(own);
        return be_status(evg_fail(why, EVGPU_ENOMEM, "%s: out of memory for a kernel", dev->name));
    }
    own->handle = handle;
    pthread_mutex_init(&own->lock, NULL);
    kernel->handle = own;
    kernel->param_count = (int)count;
    if (code == CL_SUCCESS)
        code = read_limits(opencl_device(dev), kernel);

    struct be_result result = code ? refuse(why, dev, "reading a kernel's limits", code) : BE_OK;

    for (cl_uint i = 0; i < count && !result.status; i++)
        result = read_param(dev, kernel, i, why);
    return result;
}

struct be_result evg_opencl_module_load(struct be_device *dev, const struct evgpu_module_desc *desc,
                                        struct be_module *module, struct why *why)
{
    const struct opencl_device *device = opencl_device(dev);
    const char *source = desc->opencl_source;
    struct be_result result = BE_OK;
    cl_int code;

    if (!source)
        return be_status(
            evg_fail(why, EVGPU_ENOTSUP, "%s: the module has no opencl_source", dev->name));
    if (!*source)
        return be_status(
            evg_fail(why, EVGPU_EINVAL, "%s: the module's opencl_source is empty", dev->name));
    module->handle = evg_cl.CreateProgramWithSource(device->context, 1, &source, NULL, &code);
    if (code == CL_SUCCESS)
        code =
            evg_cl.BuildProgram(module->handle, 1, &device->id, "-cl-kernel-arg-info", NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE)
        return refuse_source(dev, module->handle, why);
    if (code)
        return refuse(why, dev, "building the OpenCL source", code);
    for (uint32_t i = 0; i < module->kernel_count && !result.status; i++) {
        struct be_kernel *kernel = &module->kernels[i];
        uint32_t wanted = desc->kernels[i].max_shared_bytes;

        result = load_kernel(dev, module->handle, kernel, desc->kernels[i].origin != NULL, why);
        if (!result.status && kernel->handle && wanted > kernel->max_shared_bytes)
            return be_status(evg_fail(why, EVGPU_EINVAL,
                                      "kernel \"%s\": %u bytes of shared memory; %s allows %u",
                                      kernel->name, wanted, dev->name, kernel->max_shared_bytes));
    }
    return result;
}

void evg_opencl_module_free(struct be_device *dev, struct be_module *module)
{
    (void)dev;
    for (uint32_t i = 0; i < module->kernel_count; i++) {
        struct opencl_kernel *own = module->kernels[i].handle;

        if (!own)
            continue;
        for (size_t j = 0; j < min_u64(own->primings, COUNT_OF(own->primed)); j++)
            evg_cl.ReleaseEvent(own->primed[j].event);
        evg_cl.ReleaseKernel(own->handle);
        pthread_mutex_destroy(&own->lock);
        free(own);
    }
    if (module->handle)
        evg_cl.ReleaseProgram(module->handle);
}
