/* Finds and runs the host code for a module's kernels: the first *.twin.so that has them all, among
 * the files and folders of $EVGPU_STANDIN_KERNELS and then beside the running program. */
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "driver.h"
#include "twin.h"

/* Never unloaded. Each load of a module that has variables takes a copy of the library for itself.
 */
struct twin {
    struct twin *next;
    const struct twin_exports *original, *own;
    bool taken;
};

static struct twin *twins;
static __thread const struct CUctx_st *running_on __attribute__((tls_model("initial-exec")));

static bool is_lost(void)
{
    return __atomic_load_n(&running_on->fault, __ATOMIC_RELAXED) != CUDA_SUCCESS;
}

static const struct evgpu_kernel_desc *kernel_in(const struct evgpu_module_desc *module,
                                                 CUfunction function)
{
    for (uint32_t i = 0; i < module->kernel_count; i++) {
        const struct evgpu_kernel_desc *kernel = &module->kernels[i];
        const char *symbol = kernel->origin ? kernel->origin->cuda_symbol : NULL;

        if (!strcmp(symbol ? symbol : kernel->name, function->name))
            return kernel;
    }
    return NULL;
}

/* Its cpu is NULL if the kernel has no CPU form, or other parameters than in the PTX. */
static struct form form_in(const struct evgpu_module_desc *module, CUfunction function)
{
    const struct evgpu_kernel_desc *kernel = kernel_in(module, function);

    for (uint32_t i = 0; kernel && i < module->signature_count; i++) {
        const struct evgpu_signature *signature = &module->signatures[i];
        bool same = !strcmp(signature->name, kernel->name) &&
                    signature->param_count == function->param_count;

        for (size_t at = 0; same && at < function->param_count; at++)
            same = signature->params[at].size == function->params[at].size;
        if (same)
            return (struct form){kernel->cpu, signature, module->cpu_runtime};
    }
    return (struct form){NULL, NULL, NULL};
}

/* A twin that was made without nvcc may not know each C++ kernel of the image. */
static bool has_all(const struct evgpu_module_desc *module, CUfunction functions)
{
    bool has_one = false;

    for (CUfunction function = functions; function; function = function->next) {
        const struct evgpu_kernel_desc *kernel = kernel_in(module, function);

        if (form_in(module, function).cpu)
            has_one = true;
        else if (kernel ? kernel->cpu != NULL : strncmp(function->name, "_Z", 2) != 0)
            return false;
    }
    return has_one;
}

/* The loader has a lock of its own, which it holds around EXPORT_SINCE's resolvers. */
static struct twin_exports *open_twin(const char *path)
{
    pthread_mutex_unlock(&lock);

    void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    struct twin_exports *exports = library ? dlsym(library, "standin_twin") : NULL;

    if (!exports)
        undefined("cannot load the twin %s", dlerror());
    dlclose(library);
    pthread_mutex_lock(&lock);
    if (!exports->lost)
        exports->lost = is_lost;
    return exports;
}

static struct twin_exports *open_copy(const char *path)
{
    static unsigned copies; /* the loader goes by name, so none may come twice */
    char name[64];
    int from = open(path, O_RDONLY | O_CLOEXEC), to;
    ssize_t copied;

    snprintf(name, sizeof name, "/tmp/standin-twin-%u-XXXXXX", copies++);
    to = mkostemp(name, O_CLOEXEC);
    while ((copied = sendfile(to, from, NULL, INT_MAX)) > 0)
        continue;
    if (copied)
        undefined("cannot copy the twin %s to %s", path, name);
    close(from);
    close(to);

    struct twin_exports *exports = open_twin(name);

    unlink(name);
    return exports;
}

static struct twin *take(const char *path, const struct twin_exports *original, bool alone)
{
    struct twin *twin;
    bool in_use = false;

    for (twin = twins; twin; twin = twin->next) {
        if (twin->original == original && !twin->taken)
            break;
        in_use |= twin->original == original;
    }
    if (!twin) {
        twin = zeroed(sizeof *twin);
        *twin = (struct twin){twins, original, original, alone};
        twins = twin;
        if (in_use) {
            twin->taken = true;
            twin->own = open_copy(path);
        }
    }
    twin->taken = alone;
    return twin;
}

static struct twin *bind_file(const char *path, CUfunction functions)
{
    const struct twin_exports *original = open_twin(path);

    if (!has_all(original->module, functions))
        return NULL;

    struct twin *twin = take(path, original, functions->has_variables);
    const struct evgpu_module_desc *module = twin->own->module;

    for (CUfunction function = functions; function; function = function->next)
        function->form = form_in(module, function);
    return twin;
}

static struct twin *bind_place(const char *place, int length, CUfunction functions)
{
    bool is_file = length > 3 && !strncmp(place + length - 3, ".so", 3);
    struct twin *twin = NULL;
    char pattern[PATH_MAX + 16];
    glob_t found;

    snprintf(pattern, sizeof pattern, "%.*s%s", length, place, is_file ? "" : "/*.twin.so");
    if (is_file)
        return bind_file(pattern, functions);
    if (!length || glob(pattern, 0, NULL, &found))
        return NULL;
    for (size_t i = 0; i < found.gl_pathc && !twin; i++)
        twin = bind_file(found.gl_pathv[i], functions);
    globfree(&found);
    return twin;
}

/* A module without one still loads; only launching from it aborts. */
struct twin *twin_bind(CUfunction functions)
{
    const char *places = getenv("EVGPU_STANDIN_KERNELS");
    char program[PATH_MAX] = "", *end;

    while (places && *places) {
        size_t length = strcspn(places, ":");
        struct twin *twin = bind_place(places, (int)length, functions);

        if (twin)
            return twin;
        places += length + (places[length] == ':');
    }
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return NULL;
    end = strstr(program, "/.libs/");
    end = end ? end : strrchr(program, '/');
    return end ? bind_place(program, (int)(end - program), functions) : NULL;
}

const struct evgpu_cpu_runtime *twin_runtime(const struct twin *twin)
{
    return twin->own->module->cpu_runtime;
}

void twin_give_back(struct twin *twin)
{
    twin->taken = false;
}

bool twin_run(const struct launch *launch)
{
    const uint32_t *blocks = launch->grid.blocks;
    uint32_t block[3];

    running_on = launch->device;
    for (block[2] = 0; block[2] < blocks[2]; block[2]++)
        for (block[1] = 0; block[1] < blocks[1]; block[1]++)
            for (block[0] = 0; block[0] < blocks[0]; block[0]++) {
                if (!launch->form.cpu(&launch->grid, block, launch->args))
                    continue;

                const char *cause = launch->form.runtime->fault();

                /* A GPU's driver has no way to say this, but a test's author needs it. */
                if (cause && !is_lost() && !strstr(cause, "__trap()"))
                    fprintf(stderr, "stand-in driver: kernel %s faults: %s\n",
                            launch->form.signature->name, cause);
                return true;
            }
    return false;
}
