/* The public calls on modules. Loop only. */
#include "object/module.h"

#include "base/sized.h"
#include "object/device_loss.h"

#include <stdio.h>
#include <string.h>

#define MAX_KERNELS 4096
#define MAX_PARAMS BE_MAX_VALUE_BYTES /* each takes at least one byte */

static int check_kernel(const struct evgpu_kernel_desc *kernels, uint32_t number, struct why *why)
{
    const struct evgpu_kernel_desc *kernel = &kernels[number];

    if (!kernel->name || !*kernel->name)
        return evg_fail(why, EVGPU_EINVAL, "kernels[%u] has no name", number);
    if (!evg_all_zero(kernel->reserved, sizeof kernel->reserved))
        return evg_fail(why, EVGPU_EINVAL, "kernel \"%.200s\" sets a reserved field", kernel->name);
    return 0;
}

static bool is_value(uint32_t kind)
{
    uint32_t number = kind ^ EVGPU_ARG_VALUE;

    return !number || number == EVGPU_PARAM_SIGNED || number == EVGPU_PARAM_UNSIGNED ||
           number == EVGPU_PARAM_FLOAT || number == EVGPU_PARAM_BFLOAT16;
}

static int check_signature(const struct evgpu_signature *signatures, uint32_t number,
                           struct why *why)
{
    const struct evgpu_signature *signature = &signatures[number];

    if (!signature->name || (signature->param_count && !signature->params))
        return evg_fail(why, EVGPU_EINVAL, "signatures[%u] has no name, or no params", number);
    if (signature->param_count > MAX_PARAMS)
        return evg_fail(why, EVGPU_EINVAL, "signatures[%u] has %u params; the limit is %d", number,
                        signature->param_count, MAX_PARAMS);
    for (uint32_t i = 0; i < signature->param_count; i++) {
        struct evgpu_param param = signature->params[i];
        bool is_pointer =
            param.kind && !(param.kind & ~(uint32_t)(EVGPU_ARG_READ | EVGPU_ARG_WRITE));

        if (is_pointer ? param.size != sizeof(void *) : !is_value(param.kind) || !param.size)
            return evg_fail(why, EVGPU_EINVAL,
                            "parameter %u of \"%.200s\" is neither a value nor a pointer: its kind "
                            "is %#x and its size %u",
                            i, signature->name, param.kind, param.size);
    }
    return 0;
}

static int check_cpu_parts(const struct evgpu_module_desc *desc, struct why *why)
{
    const struct evgpu_cpu_runtime *runtime = desc->cpu_runtime;
    int status = 0;

    if (desc->reserved)
        return evg_fail(why, EVGPU_EINVAL, "the module's desc sets a reserved field");
    if (runtime && (!runtime->create + !runtime->destroy + !runtime->enter + !runtime->leave) % 4)
        return evg_fail(why, EVGPU_EINVAL,
                        "cpu_runtime has only some of create, destroy, enter and leave");
    if (desc->signature_count > MAX_KERNELS)
        return evg_fail(why, EVGPU_EINVAL, "signature_count is %u; the limit is %d",
                        desc->signature_count, MAX_KERNELS);
    if (desc->signature_count && !desc->signatures)
        return evg_fail(why, EVGPU_EINVAL, "signatures is NULL, with a signature_count of %u",
                        desc->signature_count);
    for (uint32_t i = 0; i < desc->signature_count && !status; i++)
        status = check_signature(desc->signatures, i, why);
    return status;
}

static int read_desc(const struct evgpu_module_desc *given, struct evgpu_module_desc *desc,
                     struct why *why)
{
    int status = evg_read_sized(desc, sizeof *desc, given, "evgpu_module_desc", why);

    if (status)
        return status;
    if (!given)
        return evg_fail(why, EVGPU_EINVAL, "the module's desc is NULL");
    if (desc->kernel_count > MAX_KERNELS)
        return evg_fail(why, EVGPU_EINVAL, "kernel_count is %u; the limit is %d",
                        desc->kernel_count, MAX_KERNELS);
    if (desc->kernel_count && !desc->kernels)
        return evg_fail(why, EVGPU_EINVAL, "kernels is NULL, with a kernel_count of %u",
                        desc->kernel_count);
    for (uint32_t i = 0; i < desc->kernel_count && !status; i++)
        status = check_kernel(desc->kernels, i, why);
    return status ? status : check_cpu_parts(desc, why);
}

int evgpu_module_load(struct evgpu_device *dev, const struct evgpu_module_desc *given,
                      struct evgpu_module **out)
{
    struct evgpu_module_desc desc;
    int status = BEGIN_MAKING(dev, out);

    if (!status)
        status = read_desc(given, &desc, device_why(dev));
    return status ? status : evg_module_load(dev, &desc, out);
}

evgpu_id evgpu_module_load_async(struct evgpu_device *dev, const struct evgpu_module_desc *given,
                                 struct evgpu_module **out, evgpu_cb done, void *arg)
{
    struct evgpu_module_desc desc;
    int status = check_making(dev, out != NULL);

    if (!status && !done)
        return evg_fail(device_why(dev), EVGPU_EINVAL, "done is NULL");
    if (!status)
        status = read_desc(given, &desc, device_why(dev));
    return status ? status : evg_module_load_async(dev, &desc, out, done, arg);
}

static bool same_but_for_spaces(const char *one, const char *other)
{
    for (;; one++, other++) {
        while (*one == ' ')
            one++;
        while (*other == ' ')
            other++;
        if (*one != *other || !*one)
            return *one == *other;
    }
}

/* How much of a name comes before its template arguments or parameters. */
static size_t stem_size(const char *name)
{
    return strcspn(name, "<(");
}

static void explain_missing(const struct evgpu_module *module, const char *name)
{
    const char *like = NULL;

    for (uint32_t i = 0; i < module->be.kernel_count && !like; i++) {
        const struct be_kernel *kernel = &module->be.kernels[i];
        size_t size = stem_size(kernel->name), own = stem_size(name);

        /* It may be in a namespace. */
        if (kernel->handle && size >= own && !memcmp(kernel->name + size - own, name, own) &&
            (size == own || kernel->name[size - own - 1] == ':'))
            like = kernel->name;
    }
    evg_fail(device_why(module->dev), EVGPU_EINVAL, "the module has no kernel \"%.200s\"%s%.400s%s",
             name, like ? "; it has \"" : "", like ? like : "", like ? "\"" : "");
}

static struct be_kernel *find_kernel(struct evgpu_module *module, const char *name)
{
    for (uint32_t i = 0; i < module->be.kernel_count; i++)
        if (same_but_for_spaces(module->be.kernels[i].name, name))
            return &module->be.kernels[i];
    return NULL;
}

struct evgpu_kernel *evgpu_module_kernel(struct evgpu_module *module, const char *name)
{
    if (!module) {
        refuse_null("the module");
        return NULL;
    }

    struct be_kernel *kernel = name ? find_kernel(module, name) : NULL;
    struct evgpu *gpu = module->dev->gpu;

    if (kernel && kernel->handle)
        return (struct evgpu_kernel *)kernel;
    (void)snprintf(gpu->missing_kernel, sizeof gpu->missing_kernel, "%s", name ? name : "");
    if (kernel)
        evg_fail(device_why(module->dev), EVGPU_EINVAL,
                 "the module's code for %s has no kernel \"%.200s\"", module->dev->be->name, name);
    else
        explain_missing(module, name ? name : "(NULL)");
    return NULL;
}

void evgpu_module_free(struct evgpu_module *module)
{
    if (module && !forked(&module->dev->gpu->loop.fork))
        module_unref(module);
}
