/* Records the forward pass. A graph's sizes are fixed and cuBLAS multiplies all of its rows, so
 * there is one for each power of two, and a step takes the smallest that holds it. Steps follow one
 * another anyway, so all share one set of buffers. */
#include "forward.h"

#include "forms.h"
#include "launch.h"
#include "tuned.h"

extern const struct evgpu_module_desc llama_module;

/* ---- The forward pass ---- */

struct pass {
    const struct forward *forward;
    struct evgpu_chain *chain;
    uint32_t rows;
    uint32_t of_samples; /* whether those are the step's samples, and not its rows */
};

static struct evgpu_grid by_rows(const struct pass *pass)
{
    return (struct evgpu_grid){.blocks = {pass->rows}, .threads = {THREADS}};
}

static void add_product(const struct pass *pass, struct evgpu_buf *y, enum product_kind kind,
                        struct evgpu_buf *x, struct matrix matrix)
{
    const struct forward *f = pass->forward;
    size_t count = pass->of_samples ? offsetof(struct step, samples) : offsetof(struct step, rows);

    product_add(pass->chain, f->products,
                &(struct product){.matrix = matrix, .rows = pass->rows, .kind = kind},
                &(struct operands){EVGPU_OUT(y), EVGPU_IN(x), f->weights, f->workspace,
                                   EVGPU_RANGE(EVGPU_ARG_READ, f->step, count, sizeof(uint32_t))});
}

static void add_norm(const struct pass *pass, struct extent gain)
{
    const struct forward *f = pass->forward;
    struct evgpu_grid grid = by_rows(pass);

    LAUNCH(pass->chain, f->normalize, grid, EVGPU_IN(f->step), EVGPU_OUT(f->narrow), EVGPU_IN(f->x),
           EXTENT(f->weights, gain), EVGPU_VALUE(f->model->shape), EVGPU_VALUE(pass->of_samples));
}

/* How many warps share a head's tokens. A GPU is idle but for them while it decodes a few rows. */
static uint32_t attention_shares(const struct model *model)
{
    uint32_t most = MAX_WARPS / (model->shape.heads / model->shape.kv_heads);
    uint32_t useful = (model->context + 2 * WARP - 1) / (2 * WARP);

    return useful < most ? useful : most;
}

static void add_layer(const struct pass *pass, uint32_t index)
{
    const struct forward *f = pass->forward;
    const struct layer *layer = &f->model->layers[index];
    const struct shape shape = f->model->shape;
    struct evgpu_grid rows = by_rows(pass);
    struct evgpu_grid heads = {
        .blocks = {pass->rows, shape.kv_heads},
        .threads = {WARP, shape.heads / shape.kv_heads, attention_shares(f->model)}};

    add_norm(pass, layer->attention_gain);
    add_product(pass, f->wide, PRODUCT_STORE, f->narrow, layer->qkv);
    LAUNCH(pass->chain, f->rotate, rows, EVGPU_IN(f->step), EVGPU_INOUT(f->wide),
           EVGPU_ADDRESS(f->cache), EVGPU_IN(f->turns), EVGPU_VALUE(shape), EVGPU_VALUE(index));
    LAUNCH(pass->chain, f->attend, heads, EVGPU_IN(f->step), EVGPU_OUT(f->narrow),
           EVGPU_IN(f->wide), EVGPU_ADDRESS(f->cache), EVGPU_VALUE(shape), EVGPU_VALUE(index));
    add_product(pass, f->x, PRODUCT_ADD, f->narrow, layer->mix);

    add_norm(pass, layer->feed_gain);
    add_product(pass, f->wide, PRODUCT_STORE, f->narrow, layer->gate_and_up);
    LAUNCH(pass->chain, f->gate, rows, EVGPU_IN(f->step), EVGPU_OUT(f->narrow), EVGPU_IN(f->wide),
           EVGPU_VALUE(shape));
    add_product(pass, f->x, PRODUCT_ADD, f->narrow, layer->down);
}

static int record_body(const struct forward *f, uint32_t rows, struct evgpu_graph **graph)
{
    struct pass pass = {f, evgpu_chain_new(f->products->device), rows, false};
    struct evgpu_grid grid = by_rows(&pass);

    evgpu_chain_set_label(pass.chain, "layers");
    LAUNCH(pass.chain, f->embed, grid, EVGPU_IN(f->step), EVGPU_OUT(f->x), EVGPU_OUT(f->turns),
           EXTENT(f->weights, f->model->words), EVGPU_IN(f->sampled), EVGPU_VALUE(f->model->shape));
    for (uint32_t i = 0; i < f->model->shape.layers; i++)
        add_layer(&pass, i);
    return evgpu_graph_new(pass.chain, graph);
}

static int record_head(const struct forward *f, uint32_t samples, struct evgpu_graph **graph)
{
    struct pass pass = {f, evgpu_chain_new(f->products->device), samples, true};
    struct evgpu_grid grid = by_rows(&pass);

    evgpu_chain_set_label(pass.chain, "sampling");
    add_norm(&pass, f->model->last_gain);
    add_product(&pass, f->logits, PRODUCT_STORE, f->narrow, f->model->head);
    LAUNCH(pass.chain, f->sample, grid, EVGPU_IN(f->step), EVGPU_OUT(f->sampled),
           EVGPU_INOUT(f->logits), EVGPU_VALUE(f->model->shape));
    return evgpu_graph_new(pass.chain, graph);
}

/* ---- Steps ---- */

static size_t size_for(uint32_t rows)
{
    size_t size = 0;

    while (1u << size < rows)
        size++;
    return size;
}

void forward_add(struct evgpu_chain *chain, const struct forward *forward, struct evgpu_buf *step,
                 const struct evgpu_arg *uses, size_t use_count, struct evgpu_buf *tokens)
{
    const struct step *counts = evgpu_buf_data(step);
    bool pending = false;

    for (uint32_t i = 0; i < counts->rows; i++)
        pending |= STEP_ROWS(counts)[i].token >= PENDING;
    /* Without the discards, one step that failed would spoil all that follow. */
    if (!pending)
        evgpu_discard(chain, forward->sampled);
    evgpu_discard(chain, forward->step);
    evgpu_copy_range(chain, forward->step, 0, step, 0, evgpu_buf_size(step));
    evgpu_launch_graph(chain, forward->bodies[size_for(counts->rows)], uses, use_count);
    if (counts->samples) {
        evgpu_launch_graph(chain, forward->heads[size_for(counts->samples)], NULL, 0);
        evgpu_copy_range(chain, tokens, 0, forward->sampled, 0, evgpu_buf_size(tokens));
    }
}

/* ---- Opening ---- */

static int load_kernels(struct forward *f)
{
    const struct tuned_forms *tuned = BEST_FORMS(tuned_);
    const struct wanted_kernel all[] = {{"embed", &f->embed, NULL},
                                        {"normalize", &f->normalize, tuned->normalize},
                                        {"rotate", &f->rotate, tuned->rotate},
                                        {"attend", &f->attend, tuned->attend},
                                        {"gate", &f->gate, tuned->gate},
                                        {"sample", &f->sample, tuned->sample},
                                        {0}};

    return forms_load(f->products->device, &llama_module, all);
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* No kernel reads what has not been written, so nothing is cleared: not a page for its next owner
 * either. */
static int make_buffers(struct forward *f, struct limits limits)
{
    const struct shape shape = f->model->shape;
    size_t column = limits.rows * sizeof(float), page = PAGE_FLOATS(shape) * sizeof(float);
    size_t narrow =
        larger(larger(shape.hidden, shape.inner), (size_t)shape.heads * shape.head_size);
    const struct {
        struct evgpu_buf **buf;
        size_t size;
    } all[] = {{&f->cache, limits.pages * page},
               {&f->step, step_bytes(limits.rows, limits.sequences, limits.pages)},
               {&f->sampled, limits.sequences * sizeof(uint32_t)},
               {&f->x, shape.hidden * column},
               {&f->turns, shape.head_size * column},
               {&f->narrow, narrow * column},
               {&f->wide, larger(QKV_FLOATS(shape), 2 * (size_t)shape.inner) * column},
               {&f->logits, (size_t)limits.sequences * shape.vocabulary * sizeof(float)}};
    int status = products_workspace(f->products, limits.rows, (uint32_t)narrow, &f->workspace);

    for (size_t i = 0; i < sizeof(all) / sizeof(all[0]) && !status; i++)
        status = evgpu_buf_new(f->products->device, EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED,
                               all[i].size, all[i].buf);
    return status ? status : evgpu_buf_partition(f->cache, page);
}

int forward_open(struct forward *forward, const struct model *model,
                 const struct products *products, struct evgpu_buf *weights, struct limits limits)
{
    *forward =
        (struct forward){.model = model, .products = products, .weights = evgpu_buf_ref(weights)};

    int status = load_kernels(forward);

    if (!status)
        status = make_buffers(forward, limits);
    for (size_t i = 0; i <= size_for(limits.rows) && !status; i++)
        status = record_body(forward, 1u << i < limits.rows ? 1u << i : limits.rows,
                             &forward->bodies[i]);
    for (size_t i = 0; i <= size_for(limits.sequences) && !status; i++)
        status = record_head(forward, 1u << i < limits.sequences ? 1u << i : limits.sequences,
                             &forward->heads[i]);
    return status;
}

void forward_close(struct forward *f)
{
    struct evgpu_buf *all[] = {f->weights, f->workspace, f->cache,  f->step, f->sampled,
                               f->x,       f->turns,     f->narrow, f->wide, f->logits};

    for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); i++)
        evgpu_buf_unref(all[i]);
}
