/* One chain copies each tensor from the file to the device, where a kernel converts it if need be.
 * The process never maps the file. */
#include "weights.h"

#include <stdlib.h>

struct load {
    struct evgpu *gpu;
    struct plan plan;
    struct evgpu_buf *file, *weights;
    weights_fn done;
    void *arg;
    struct why why; /* a worker may write it, before the chain's done reads it */
};

enum { REFUSED = 1 }; /* a status whose cause is in why */

static void free_load(int status, void *arg)
{
    struct load *load = arg;

    (void)status;
    plan_close(&load->plan);
    free(load);
}

static void finish(int status, void *arg)
{
    struct load *load = arg;

    status = status ? status : evgpu_buf_freeze(load->weights);
    if (status && status != REFUSED)
        explain(&load->why, SAFETENSORS ": %s", evgpu_last_error(load->gpu));
    load->done(status ? NULL : load->weights, status ? load->why.text : NULL, load->arg);
    evgpu_buf_unref(load->weights);
    if (load->file)
        evgpu_buf_unref(load->file); /* its release frees the load, once no copy needs the file */
    else
        free_load(0, load);
}

static bool is_as_in_file(const struct placement *placement)
{
    return placement->conversion.format == FORMAT_F32 &&
           placement->conversion.layout == LAYOUT_FLOATS;
}

static void add_tensors(struct evgpu_chain *chain, const struct products *products,
                        const struct load *load)
{
    const struct placement *first = load->plan.placements, *end = first + load->plan.count;
    size_t largest = 0;

    for (const struct placement *to = first; to < end; to++)
        if (!is_as_in_file(to) && to->tensor.size > largest)
            largest = to->tensor.size;

    struct evgpu_buf *raw = evgpu_scratch(chain, EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED, largest);

    for (const struct placement *to = first; to < end; to++) {
        size_t above = (size_t)to->conversion.first_row * to->conversion.columns * sizeof(float);

        if (is_as_in_file(to)) {
            evgpu_copy_range(chain, load->weights, to->extent.offset + above, load->file,
                             to->tensor.offset, to->tensor.size);
            continue;
        }
        evgpu_copy_range(chain, raw, 0, load->file, to->tensor.offset, to->tensor.size);
        products_convert(
            chain, products,
            EVGPU_RANGE(EVGPU_ARG_WRITE, load->weights, to->extent.offset, to->extent.size),
            EVGPU_IN(raw), to->tensor.rows, to->conversion);
    }
}

/* On a worker. A file that was overwritten meanwhile may have given half of each version. */
static int check_unchanged(void *const *args, void *arg)
{
    struct load *load = arg;
    const struct stat *before = &load->plan.status;
    struct stat now;

    (void)args;
    if (fstat(load->plan.fd, &now) == 0 && now.st_size == before->st_size &&
        now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == before->st_mtim.tv_nsec)
        return 0;
    explain(&load->why, SAFETENSORS ": the file changed while it was being read");
    return REFUSED;
}

void weights_load(const struct products *products, struct plan *plan, weights_fn done, void *arg)
{
    struct load *load = malloc(sizeof(*load));

    if (!load) {
        plan_close(plan);
        done(NULL, "out of memory", arg);
        return;
    }
    *load = (struct load){.gpu = products->gpu, .plan = *plan, .done = done, .arg = arg};
    *plan = (struct plan){.fd = -1};

    evgpu_id id = evgpu_buf_new(products->device, EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE,
                                load->plan.size, &load->weights);

    if (id == 0)
        id = evgpu_buf_from_fd(products->device, EVGPU_BUF_READONLY, load->plan.fd, 0,
                               (size_t)load->plan.status.st_size, free_load, load, &load->file);
    if (id == 0) {
        struct evgpu_chain *chain = evgpu_chain_new(products->device);

        evgpu_chain_set_label(chain, "load");
        products_start(chain, products);
        add_tensors(chain, products, load);
        evgpu_offload(chain, NULL, 0, check_unchanged, load);
        id = evgpu_submit(chain, finish, load);
    }
    if (id < 0)
        finish((int)id, load);
}
