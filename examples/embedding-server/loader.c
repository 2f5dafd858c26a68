/* Two chains. In the first a worker reads the folder's small files. The second copies each tensor
 * from the file to the device, where a kernel lays it out; the process never maps the file. */
#include "loader.h"

#include <stdlib.h>
#include <unistd.h>

struct load {
    struct evgpu *gpu;
    struct evgpu_device *device;
    const struct kernels *kernels;
    const char *folder;
    loaded_fn done;
    void *arg;
    /* The workers write these three, and the loop reads them in their chain's done. */
    struct model *model;
    struct weights_file file;
    struct why why;
    struct evgpu_buf *source, *weights;
};

enum { REFUSED = 1 }; /* a worker's status; the cause is in why */

static void free_load(int status, void *arg)
{
    struct load *load = arg;

    (void)status;
    if (load->model)
        close(load->file.fd);
    model_unref(load->model);
    free(load);
}

static void finish(int status, void *arg)
{
    struct load *load = arg;

    status = status ? status : evgpu_buf_freeze(load->weights);
    if (status && status != REFUSED)
        explain(&load->why, SAFETENSORS ": %s", evgpu_last_error(load->gpu));
    if (status)
        load->done(NULL, NULL, load->why.text, load->arg);
    else
        load->done(load->model, load->weights, NULL, load->arg);
    evgpu_buf_unref(load->weights);
    if (load->source)
        evgpu_buf_unref(load->source); /* its release frees the load, once no copy needs the file */
    else
        free_load(0, load);
}

static void add_tensor(struct evgpu_chain *chain, const struct load *load,
                       const struct placement *to)
{
    const struct tensor *tensor = &to->tensor;

    if (!to->panel_floats && tensor->format == FORMAT_F32) {
        evgpu_copy_range(chain, load->weights, to->extent.offset * sizeof(float), load->source,
                         tensor->offset, tensor->size);
        return;
    }

    struct evgpu_buf *raw = evgpu_scratch(chain, EVGPU_BUF_DEVICE, tensor->size);
    struct evgpu_arg out = FLOATS(EVGPU_ARG_WRITE, load->weights, to->extent);

    evgpu_copy_range(chain, raw, 0, load->source, tensor->offset, tensor->size);
    if (to->panel_floats) {
        struct evgpu_grid grid = {.blocks = {blocks_for(tensor->rows, PANEL),
                                             blocks_for(tensor->columns, THREADS / PANEL)},
                                  .threads = {THREADS}};

        LAUNCH(chain, load->kernels->pack, grid, out, EVGPU_IN(raw), EVGPU_VALUE(tensor->format),
               EVGPU_VALUE(tensor->rows), EVGPU_VALUE(tensor->columns),
               EVGPU_VALUE(to->panel_floats));
    } else {
        uint32_t count = tensor->rows * tensor->columns;
        struct evgpu_grid grid = {.blocks = {blocks_for(count, THREADS)}, .threads = {THREADS}};

        LAUNCH(chain, load->kernels->widen, grid, out, EVGPU_IN(raw), EVGPU_VALUE(tensor->format),
               EVGPU_VALUE(count));
    }
}

/* On a worker. A file that was overwritten meanwhile may have given half of each version. */
static int check_unchanged(void *const *args, void *arg)
{
    struct load *load = arg;
    const struct stat *before = &load->file.status;
    struct stat now;

    (void)args;
    if (fstat(load->file.fd, &now) == 0 && now.st_size == before->st_size &&
        now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == before->st_mtim.tv_nsec)
        return 0;
    explain(&load->why, SAFETENSORS ": the file changed while it was being read");
    return REFUSED;
}

static void submit(struct load *load, struct evgpu_chain *chain, evgpu_cb next)
{
    evgpu_chain_set_label(chain, "load");

    evgpu_id id = evgpu_submit(chain, next, load);

    if (id < 0)
        finish((int)id, load);
}

static void copy_weights(int status, void *arg)
{
    struct load *load = arg;

    if (!status)
        status = evgpu_buf_new(load->device, EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE,
                               load->model->floats * sizeof(float), &load->weights);
    if (!status)
        status =
            evgpu_buf_from_fd(load->device, EVGPU_BUF_READONLY, load->file.fd, 0,
                              (size_t)load->file.status.st_size, free_load, load, &load->source);
    if (status) {
        finish(status, load);
        return;
    }

    struct evgpu_chain *chain = evgpu_chain_new(load->device);

    for (size_t i = 0; i < load->model->placement_count; i++)
        add_tensor(chain, load, &load->model->placements[i]);
    evgpu_offload(chain, NULL, 0, check_unchanged, load);
    submit(load, chain, finish);
}

/* On a worker. */
static int read_folder(void *const *args, void *arg)
{
    struct load *load = arg;

    (void)args;
    load->model = model_read(load->folder, &load->file, &load->why);
    return load->model ? 0 : REFUSED;
}

void load_model(struct evgpu *gpu, struct evgpu_device *device, const struct kernels *kernels,
                const char *folder, loaded_fn done, void *arg)
{
    struct load *load = malloc(sizeof(*load));

    if (!load) {
        done(NULL, NULL, "out of memory", arg);
        return;
    }
    *load = (struct load){.gpu = gpu,
                          .device = device,
                          .kernels = kernels,
                          .folder = folder,
                          .done = done,
                          .arg = arg};

    struct evgpu_chain *chain = evgpu_chain_new(device);

    evgpu_offload(chain, NULL, 0, read_folder, load);
    submit(load, chain, copy_weights);
}
