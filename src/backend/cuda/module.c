/* Loads a module and all its kernels, so that no launch is ever the one that loads. Runs on a
 * worker, or inside evgpu_module_load(). */
#include "backend/cuda/module.h"

#include "backend/cuda/driver.h"
#include "backend/cuda/image.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static struct be_result refuse(struct be_device *dev, const char *what, const char *detail,
                               CUresult code, struct why *why)
{
    bool callers_mistake = code == CUDA_ERROR_INVALID_IMAGE || code == CUDA_ERROR_INVALID_PTX ||
                           code == CUDA_ERROR_INVALID_SOURCE || code == CUDA_ERROR_NOT_FOUND ||
                           code == CUDA_ERROR_INVALID_VALUE;
    int status = callers_mistake ? EVGPU_EINVAL : evg_cuda_result(code).status;

    evg_fail(why, status, "%s: %s: %s (%d)%s%s", dev->name, what, evg_cuda_code_name((int)code),
             (int)code, *detail ? ": " : "", detail);
    return (struct be_result){status, (int)code};
}

static struct be_result load_image(struct be_device *dev, const struct evgpu_module_desc *desc,
                                   struct be_module *module, struct why *why)
{
    size_t size = desc->cuda_image_size;

    if (!desc->cuda_image)
        return be_status(evg_fail(why, EVGPU_ENOTSUP,
                                  "the module has no CUDA image, which %s needs", dev->name));
    if (!size)
        return be_status(evg_fail(why, EVGPU_EINVAL, "the module's CUDA image is empty"));

    uint64_t extent = evg_cuda_image_extent(desc->cuda_image, size);

    if (extent > size)
        return be_status(evg_fail(
            why, EVGPU_EINVAL, "the module's CUDA image is cut off: it has %zu bytes of %" PRIu64,
            size, extent));

    /* The copy gives PTX its NUL, and the others their alignment. */
    char *image = size < SIZE_MAX ? malloc(size + 1) : NULL;
    char log[1024] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)}; /* NOLINT(performance-no-int-to-ptr) */
    CUmodule handle = NULL;

    if (!image)
        return be_status(
            evg_fail(why, EVGPU_ENOMEM, "no memory for a CUDA image of %zu bytes", size));
    memcpy(image, desc->cuda_image, size);
    image[size] = '\0';

    CUresult code = evg_cu.module_load(&handle, image, COUNT_OF(options), options, values);

    free(image);
    if (code)
        return refuse(dev, "cannot load the module's image", log, code, why);
    module->handle = handle;
    return BE_OK;
}

/* compute-sanitizer reports every driver call that fails as an error in the program. */
static bool under_sanitizer(void)
{
    return getenv("NV_SANITIZER_INJECTION_PORT_BASE");
}

/* Before 13.2 the driver has no call for a kernel's parameter count. The only way to find it is to
 * ask for each parameter until the call fails, which is avoided under compute-sanitizer. */
static bool can_read_params(const struct be_kernel *kernel)
{
    return evg_cu.function_param &&
           (evg_cu.function_param_count || (!kernel->has_signature && !under_sanitizer()));
}

/* Whether the module certainly lacks the kernel, found with no driver call that fails. False if
 * there is no way to tell, as before driver 12.4. */
static bool is_known_to_lack(CUmodule module, const char *symbol)
{
    unsigned count = 0;

    if (!evg_cu.module_function_count || evg_cu.module_function_count(&count, module))
        return false;

    CUfunction *functions = calloc((size_t)count + 1, sizeof(CUfunction));
    bool lacks = functions && (!count || !evg_cu.module_functions(functions, count, module));
    const char *name = NULL;

    for (unsigned i = 0; i < count && lacks; i++)
        lacks = !evg_cu.function_name(&name, functions[i]) && strcmp(name, symbol) != 0;
    free(functions);
    return lacks;
}

static CUresult read_params(struct be_kernel *kernel)
{
    struct evgpu_param params[BE_MAX_ARGS + 1];
    size_t count = 0, most = COUNT_OF(params);
    CUresult code = evg_cu.function_param_count ? evg_cu.function_param_count(kernel->handle, &most)
                                                : CUDA_SUCCESS;

    while (!code && count < min_u64(most, COUNT_OF(params))) {
        size_t offset = 0, size = 0;

        code = evg_cu.function_param(kernel->handle, count, &offset, &size);
        if (!code)
            params[count++] = (struct evgpu_param){.size = (uint32_t)size};
    }
    if (code && code != CUDA_ERROR_INVALID_VALUE)
        return code == CUDA_ERROR_NOT_SUPPORTED ? CUDA_SUCCESS : code;
    kernel->params = malloc((count + 1) * sizeof params[0]);
    if (!kernel->params)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(kernel->params, params, count * sizeof params[0]);
    kernel->param_count = (int)count;
    return CUDA_SUCCESS;
}

static CUresult read_limits(struct be_kernel *kernel)
{
    int threads = 0, shared = 0, architecture = 0;
    CUresult code = evg_cu.function_attribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                                              kernel->handle);

    if (!code)
        code = evg_cu.function_attribute(&shared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                         kernel->handle);
    if (!code)
        code =
            evg_cu.function_attribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel->handle);
    /* Code built for less than sm_90 runs on a newer GPU too, but has no griddepcontrol.wait. */
    kernel->may_start_early = architecture >= 90;
    kernel->max_threads = (uint32_t)threads;
    kernel->max_shared_bytes = (uint32_t)shared;
    return code;
}

static struct be_result load_kernel(struct be_device *dev, CUmodule module,
                                    struct be_kernel *kernel, const struct evgpu_kernel_desc *desc,
                                    struct why *why)
{
    const char *symbol =
        desc->origin && desc->origin->cuda_symbol ? desc->origin->cuda_symbol : kernel->name;
    uint32_t shared_bytes = desc->max_shared_bytes;
    CUfunction function = NULL;
    CUresult code = desc->origin && under_sanitizer() && is_known_to_lack(module, symbol)
                        ? CUDA_ERROR_NOT_FOUND
                        : evg_cu.module_function(&function, module, symbol);

    if (code == CUDA_ERROR_NOT_FOUND && desc->origin)
        return BE_OK;
    if (code == CUDA_ERROR_NOT_FOUND)
        return be_status(evg_fail(
            why, EVGPU_EINVAL, "the module's CUDA image has no kernel \"%s\"; is it extern \"C\"?",
            kernel->name));
    kernel->handle = function;
    if (!code && evg_cu.function_load)
        code = evg_cu.function_load(function);
    if (!code && can_read_params(kernel))
        code = read_params(kernel);
    if (!code)
        code = read_limits(kernel);
    if (code)
        return refuse(dev, "cannot load a kernel", kernel->name, code, why);
    if (shared_bytes <= kernel->max_shared_bytes)
        return BE_OK;

    kernel->max_shared_bytes = shared_bytes;
    code = evg_cu.function_set_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                         (int)min_u64(shared_bytes, INT32_MAX));
    return code ? refuse(dev, "cannot grant max_shared_bytes", kernel->name, code, why) : BE_OK;
}

struct be_result evg_cuda_module_load(struct be_device *dev, const struct evgpu_module_desc *desc,
                                      struct be_module *module, struct why *why)
{
    struct be_result result = load_image(dev, desc, module, why);

    for (uint32_t i = 0; i < module->kernel_count && !result.status; i++)
        result = load_kernel(dev, module->handle, &module->kernels[i], &desc->kernels[i], why);
    return result;
}

void evg_cuda_module_free(struct be_device *dev, struct be_module *module)
{
    (void)dev;
    if (module->handle)
        evg_cu.module_unload(module->handle);
}

struct be_result evg_cuda_module_variable(const struct be_module *module, const char *name,
                                          void **address, size_t *size)
{
    CUdeviceptr memory = 0;
    CUresult code = evg_cu.module_global(&memory, size, module->handle, name);

    *address = (void *)(uintptr_t)memory; /* NOLINT(performance-no-int-to-ptr) */
    /* The driver gives the second code for the name of a kernel. */
    if (code == CUDA_ERROR_NOT_FOUND || code == CUDA_ERROR_INVALID_VALUE)
        return be_status(EVGPU_EINVAL);
    return evg_cuda_result(code);
}
