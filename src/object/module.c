/* Loads and unloads modules, on the loop where the call says "Blocks" and else on a worker. */
#include "object/module.h"

#include "loop/op.h"
#include "object/device_loss.h"
#include "object/wraps.h"

#include <string.h>

struct load {
    struct op op;
    struct job job;
    struct mail ended;
    bool working; /* the worker has it */
    struct evgpu_device *dev;
    struct evgpu_module_desc desc;
    struct evgpu_module **out;
    /* The worker writes these before it posts ended. */
    struct evgpu_module *module;
    int status;
    struct why why;
};

/* Any thread. */
void evg_module_unload(struct evgpu_module *module)
{
    struct be_device *be = module->dev->be;
    struct be_visit visit;

    if (!module->loaded)
        return;
    be_enter(be, &visit);
    be->backend->module_free(be, &module->be);
    be_leave(be, &visit);
    module->loaded = false;
}

void evg_module_destroy(struct evgpu_module *module)
{
    for (struct module_variable *variable; (variable = module->variables); free(variable)) {
        module->variables = variable->next;
        evg_wraps_remove(variable->buf);
        buf_forget(variable->buf);
    }
    for (uint32_t i = 0; i < module->be.kernel_count; i++)
        free(module->be.kernels[i].params);
    free(module->be.kernels);
    list_remove(&module->link);
    free(module);
}

static void unload_in_background(struct job *job)
{
    struct evgpu_module *module = CONTAINER_OF(job, struct evgpu_module, unload);

    evg_module_unload(module);
    mailbox_post(&module->dev->gpu->loop.mailbox, &module->unloaded);
}

static void open_unloaded(struct mail *mail)
{
    evg_module_destroy(CONTAINER_OF(mail, struct evgpu_module, unloaded));
}

void evg_module_dismiss(struct evgpu_module *module)
{
    if (!module->dev->gpu->loop.closed)
        evg_workers_post(&module->dev->reaper, &module->unload, 0);
}

/* It searches from the kernel's index on, which is where the signature usually is. */
static const struct evgpu_signature *signature_of(const struct evgpu_module_desc *desc,
                                                  uint32_t index)
{
    for (uint32_t i = 0; i < desc->signature_count; i++) {
        const struct evgpu_signature *each = &desc->signatures[(index + i) % desc->signature_count];

        if (strcmp(each->name, desc->kernels[index].name) == 0)
            return each;
    }
    return NULL;
}

/* Merges a signature into what the driver has said of the kernel; where both give a size, the
 * driver's wins. False if there is no memory. */
static bool take_signature(struct be_kernel *kernel, const struct evgpu_signature *signature)
{
    if (signature->max_threads)
        kernel->max_threads = (uint32_t)min_u64(kernel->max_threads, signature->max_threads);
    if (kernel->param_count < 0) {
        kernel->params = calloc((size_t)signature->param_count + 1, sizeof *kernel->params);
        if (!kernel->params)
            return false;
        kernel->param_count = (int)signature->param_count;
    }
    for (int i = 0; i < kernel->param_count && kernel->param_count == (int)signature->param_count;
         i++) {
        kernel->params[i].kind = signature->params[i].kind;
        if (!kernel->params[i].size)
            kernel->params[i].size = signature->params[i].size;
    }
    return true;
}

static int take_signatures(struct be_module *module, const struct evgpu_module_desc *desc,
                           struct why *why)
{
    for (uint32_t i = 0; i < module->kernel_count; i++)
        if (module->kernels[i].has_signature &&
            !take_signature(&module->kernels[i], signature_of(desc, i)))
            return evg_fail(why, EVGPU_ENOMEM, "no memory for the module");
    return 0;
}

/* The kernels and their names get an allocation of their own, away from refs, which the loop
 * writes. */
static struct evgpu_module *new_module(struct evgpu_device *dev,
                                       const struct evgpu_module_desc *desc)
{
    size_t size = desc->kernel_count * sizeof(struct be_kernel) + 1;

    for (uint32_t i = 0; i < desc->kernel_count; i++)
        size += strlen(desc->kernels[i].name) + 1;

    struct evgpu_module *module = malloc(sizeof *module);
    struct be_kernel *kernels = malloc(size);

    if (!module || !kernels) {
        free(kernels);
        free(module);
        return NULL;
    }
    *module = (struct evgpu_module){.be = {.kernel_count = desc->kernel_count, .kernels = kernels},
                                    .dev = dev,
                                    .refs = 1,
                                    .unload.run = unload_in_background,
                                    .unloaded.open = open_unloaded};
    list_init(&module->link);

    char *names = (char *)(kernels + desc->kernel_count);

    for (uint32_t i = 0; i < desc->kernel_count; i++) {
        kernels[i] = (struct be_kernel){.module = &module->be,
                                        .name = names,
                                        .cpu = desc->kernels[i].cpu,
                                        .param_count = -1,
                                        .has_signature = signature_of(desc, i) != NULL};
        names = stpcpy(names, desc->kernels[i].name) + 1;
    }
    return module;
}

static const char *name_given_twice(const struct evgpu_module_desc *desc)
{
    for (uint32_t i = 0; i < desc->kernel_count; i++)
        for (uint32_t earlier = 0; earlier < i; earlier++)
            if (strcmp(desc->kernels[earlier].name, desc->kernels[i].name) == 0)
                return desc->kernels[i].name;
    return NULL;
}

/* Any thread. */
static int load_module(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                       struct evgpu_module **out, struct why *why)
{
    const char *twice = name_given_twice(desc); /* here, since it is too slow for the loop */

    if (twice)
        return evg_fail(why, EVGPU_EINVAL, "kernel \"%.200s\" is named twice", twice);

    struct evgpu_module *module = new_module(dev, desc);
    struct be_visit visit;

    if (!module)
        return evg_fail(why, EVGPU_ENOMEM, "no memory for the module");

    struct be_result result = be_enter(dev->be, &visit);

    module->loaded = !result.status;
    if (module->loaded)
        result = dev->be->backend->module_load(dev->be, desc, &module->be, why);
    else
        evg_fail_backend(why, dev->be, "cannot load a module", result);
    be_leave(dev->be, &visit);
    if (!result.status)
        result.status = take_signatures(&module->be, desc, why);
    if (engine_note(&dev->engine, result).status) {
        evg_module_unload(module);
        evg_module_destroy(module);
    } else {
        *out = module;
    }
    return result.status;
}

int evg_module_load(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                    struct evgpu_module **out)
{
    int status = load_module(dev, desc, out, device_why(dev));

    if (!status)
        list_append(&dev->modules, &(*out)->link);
    return status;
}

static void load_in_background(struct job *job)
{
    struct load *load = CONTAINER_OF(job, struct load, job);

    load->status = load_module(load->dev, &load->desc, &load->module, &load->why);
    mailbox_post(&load->dev->gpu->loop.mailbox, &load->ended);
}

static void end_load(struct load *load)
{
    load->working = false;
    op_make_due(device_loop(load->dev), &load->op);
}

static void open_ended(struct mail *mail)
{
    end_load(CONTAINER_OF(mail, struct load, ended));
}

static void deliver_load(struct loop *loop, struct op *op)
{
    struct load *load = CONTAINER_OF(op, struct load, op);
    int status = op->verdict ? op->verdict : load->status;

    if (!status && load->dev->loss.seen)
        status = evg_explain_loss(load->dev, &loop->why);
    else if (status && !op->verdict)
        loop->why = load->why;
    if (load->module) {
        list_append(&load->dev->modules, &load->module->link);
        if (status)
            module_unref(load->module);
        else
            *load->out = load->module;
    }
    evg_op_finish(loop, op, status);
    free(load);
}

/* A load that has begun is still reading the caller's desc, so done has to wait for it. */
static void cancel_load(struct loop *loop, struct op *op)
{
    struct load *load = CONTAINER_OF(op, struct load, op);

    (void)loop;
    if (load->working && evg_workers_cancel(&load->dev->loader, &load->job))
        end_load(load);
}

static bool load_has_ended(const struct op *op)
{
    return !CONTAINER_OF(op, struct load, op)->working;
}

evgpu_id evg_module_load_async(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                               struct evgpu_module **out, evgpu_cb done, void *arg)
{
    static const struct op_type load_type = {
        .deliver = deliver_load, .cancel = cancel_load, .has_ended = load_has_ended};
    struct load *load = malloc(sizeof *load);

    if (!load)
        return evg_fail(device_why(dev), EVGPU_ENOMEM, "no memory to load a module");
    *load = (struct load){.op = {.type = &load_type, .done = done, .arg = arg},
                          .job.run = load_in_background,
                          .ended.open = open_ended,
                          .working = true,
                          .dev = dev,
                          .desc = *desc,
                          .out = out};

    evgpu_id id = op_begin(device_loop(dev), &load->op);

    if (id < 0) {
        free(load);
        return id;
    }

    int error = evg_workers_post(&dev->loader, &load->job, 0);

    if (error) {
        load->status = evg_fail_system(&load->why, "cannot start a thread to load a module", error);
        end_load(load);
    }
    return id;
}
