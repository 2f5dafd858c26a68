/* evgpu_cuda_module_buf(): a module's variable as a buffer. Loop only. */
#include "object/buffer.h"
#include "object/device_loss.h"
#include "object/module.h"

#include <string.h>

/* The variable's buffer has lost its last reference and its last claim. */
static void let_go(int status, void *arg)
{
    struct evgpu_module *module = arg;
    struct evgpu *gpu = module->dev->gpu;

    (void)status;
    module_unref(module);
    handle_unref(gpu);
}

static struct evgpu_buf *use_again(struct evgpu_module *module, struct evgpu_buf *buf)
{
    if (!buf->refs && !buf->claims) {
        module->refs++;
        module->dev->gpu->refs++;
    }
    buf->refs++;
    return buf;
}

/* Blocks. A status, with an error message. */
static int look_up(struct evgpu_module *module, const char *name, void **address, size_t *size)
{
    struct evgpu_device *dev = module->dev;
    struct be_visit visit;
    struct be_result result = be_enter(dev->be, &visit);

    if (!result.status)
        result = dev->be->backend->module_variable(&module->be, name, address, size);
    be_leave(dev->be, &visit);
    if (result.status == EVGPU_EINVAL)
        return evg_fail(device_why(dev), EVGPU_EINVAL,
                        "the module has no variable \"%.200s\"; one in a "
                        "namespace has a mangled name",
                        name);
    if (engine_note(&dev->engine, result).status)
        return evg_fail_backend(device_why(dev), dev->be, "cannot find a variable", result);
    return 0;
}

static int add_variable(struct evgpu_module *module, const char *name, struct evgpu_buf **out)
{
    void *address = NULL;
    size_t size = 0, name_size = strlen(name) + 1;
    int status = look_up(module, name, &address, &size);

    if (status)
        return status;

    struct module_variable *variable = malloc(sizeof *variable + name_size);

    if (!variable)
        return evg_fail(device_why(module->dev), EVGPU_ENOMEM, "no memory for a variable");
    status = evg_buf_wrap(module->dev, EVGPU_BUF_DEVICE | BUF_VARIABLE, address, size, let_go,
                          module, out);
    if (status) {
        free(variable);
        return status;
    }
    variable->next = module->variables;
    variable->buf = *out;
    memcpy(variable->name, name, name_size);
    module->variables = variable;
    module->refs++;
    return 0;
}

int evgpu_cuda_module_buf(struct evgpu_module *module, const char *name, struct evgpu_buf **out)
{
    if (out)
        *out = NULL;
    if (!module)
        return refuse_null("the module");

    struct evgpu_device *dev = module->dev;
    int status = BEGIN_MAKING(dev, out);

    if (status)
        return status;
    if (!dev->be->backend->cuda_handles)
        return evg_fail(device_why(dev), EVGPU_ENOTSUP, "%s is not a CUDA device", dev->be->name);
    if (!name || !*name)
        return evg_fail(device_why(dev), EVGPU_EINVAL, "the variable's name is %s",
                        name ? "empty" : "NULL");
    for (struct module_variable *known = module->variables; known; known = known->next) {
        if (strcmp(known->name, name) == 0) {
            *out = use_again(module, known->buf);
            return 0;
        }
    }
    return add_variable(module, name, out);
}
