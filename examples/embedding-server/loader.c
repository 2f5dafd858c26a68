/* A worker reads the folder's small files, and then the weights are brought to the device. */
#include "loader.h"

#include "weights.h"

#include <stdlib.h>

struct load {
    struct products products;
    const char *folder;
    loaded_fn done;
    void *arg;
    /* The worker writes these three, and the loop reads them in its chain's done. */
    struct model *model;
    struct plan plan;
    struct why why;
};

enum { REFUSED = 1 }; /* the worker's status; the cause is in why */

static void finish(struct evgpu_buf *weights, const char *cause, void *arg)
{
    struct load *load = arg;

    load->done(weights ? load->model : NULL, weights, cause, load->arg);
    model_unref(load->model);
    free(load);
}

static void on_folder(int status, void *arg)
{
    struct load *load = arg;

    if (!status) {
        weights_load(&load->products, &load->plan, finish, load);
        return;
    }
    if (load->model)
        plan_close(&load->plan);
    finish(NULL, status == REFUSED ? load->why.text : evgpu_last_error(load->products.gpu), load);
}

/* On a worker. */
static int read_folder(void *const *args, void *arg)
{
    struct load *load = arg;

    (void)args;
    load->model = model_read(load->folder, load->products.layout, &load->plan, &load->why);
    return load->model ? 0 : REFUSED;
}

void load_model(const struct products *products, const char *folder, loaded_fn done, void *arg)
{
    struct load *load = malloc(sizeof(*load));

    if (!load) {
        done(NULL, NULL, "out of memory", arg);
        return;
    }
    *load = (struct load){.products = *products, .folder = folder, .done = done, .arg = arg};

    struct evgpu_chain *chain = evgpu_chain_new(products->device);

    evgpu_chain_set_label(chain, "load");
    evgpu_offload(chain, NULL, 0, read_folder, load);

    evgpu_id id = evgpu_submit(chain, on_folder, load);

    if (id < 0)
        on_folder((int)id, load);
}
