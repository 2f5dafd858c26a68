/* Records the forward pass as graphs, and makes each batch a chain of three steps: upload the
 * tokens, run a graph, download the vectors.
 *
 * A graph's sizes are fixed, and cuBLAS multiplies its spare rows too. So each slot has graphs of
 * several sizes, and a batch takes the smallest that holds it. */
#include "encoder.h"

#include "launch.h"

#include <stdlib.h>

enum { LEAST_ROWS = 64, GROWTH = 2, MAX_SIZES = 11 /* which reaches 65536 rows */ };

/* Its graphs share its buffers. Rows beyond a batch keep what they had, which reaches no vector. */
struct slot {
    struct evgpu_buf *batch, *vectors, *workspace;
    struct evgpu_buf *x, *attended, *wide; /* activations; x is the running sum */
    struct evgpu_graph *graphs[MAX_SIZES];
};

struct encoder {
    size_t references;
    const struct products *products;
    const struct kernels *kernels;
    struct model *model;
    struct evgpu_buf *weights;
    size_t size_count;
    uint32_t rows[MAX_SIZES];
    struct slot slots[SLOTS];
};

static uint32_t most_texts(uint32_t rows)
{
    return rows / LEAST_COST;
}

static uint32_t most_tiles(uint32_t rows)
{
    return most_texts(rows) + rows / QUERIES;
}

static size_t batch_bytes(size_t tokens, size_t texts, size_t tiles)
{
    return sizeof(struct batch) + tokens * sizeof(struct token) + texts * sizeof(struct text) +
           tiles * sizeof(struct tile);
}

/* ---- The forward pass ---- */

struct pass {
    struct evgpu_chain *chain;
    const struct encoder *encoder;
    const struct kernels *kernels;
    const struct slot *slot;
    struct shape shape;
    uint32_t rows;
};

#define WEIGHTS(pass, extent) EXTENT((pass)->encoder->weights, extent)

static void add_norm(const struct pass *pass, const struct norm *norm)
{
    struct evgpu_grid grid = {.blocks = {blocks_for(pass->rows, NORM_ROWS)}, .threads = {THREADS}};

    LAUNCH(pass->chain, pass->kernels->layer_norm, grid, EVGPU_IN(pass->slot->batch),
           EVGPU_INOUT(pass->slot->x), WEIGHTS(pass, norm->gain), WEIGHTS(pass, norm->bias),
           EVGPU_VALUE(pass->shape));
}

static void add_dense(const struct pass *pass, struct evgpu_buf *out, enum product_kind kind,
                      struct evgpu_buf *in, const struct dense *dense)
{
    struct product product = {dense->matrix, dense->bias, pass->rows, kind};
    struct operands operands = {.y = EVGPU_OUT(out),
                                .x = EVGPU_IN(in),
                                .weights = pass->encoder->weights,
                                .workspace = pass->slot->workspace,
                                .live_rows =
                                    EVGPU_RANGE(EVGPU_ARG_READ, pass->slot->batch,
                                                offsetof(struct batch, tokens), sizeof(uint32_t))};

    product_add(pass->chain, pass->encoder->products, &product, &operands);
}

static void add_layer(const struct pass *pass, const struct layer *layer)
{
    const struct slot *slot = pass->slot;
    struct evgpu_grid grid = {
        .blocks = {most_tiles(pass->rows), pass->shape.hidden / pass->shape.head_size},
        .threads = {THREADS},
        .shared_bytes = ATTEND_SHARED_FLOATS(pass->shape.head_size) * (uint32_t)sizeof(float)};

    add_dense(pass, slot->wide, PRODUCT_STORE, slot->x, &layer->qkv);
    LAUNCH(pass->chain, pass->kernels->attend, grid, EVGPU_IN(slot->batch),
           EVGPU_OUT(slot->attended), EVGPU_IN(slot->wide), EVGPU_VALUE(pass->shape));
    add_dense(pass, slot->x, PRODUCT_ADD, slot->attended, &layer->mix);
    add_norm(pass, &layer->after_attention);
    add_dense(pass, slot->wide, PRODUCT_GELU, slot->x, &layer->up);
    add_dense(pass, slot->x, PRODUCT_ADD, slot->wide, &layer->down);
    add_norm(pass, &layer->after_feed);
}

static void add_model(const struct pass *pass, const struct model *model)
{
    const struct slot *slot = pass->slot;
    uint32_t texts = most_texts(pass->rows);
    struct evgpu_grid rows = {.blocks = {blocks_for(pass->rows, NORM_ROWS)}, .threads = {THREADS}};
    struct evgpu_grid columns = {.blocks = {texts, blocks_for(pass->shape.hidden, THREADS)},
                                 .threads = {THREADS}};
    struct evgpu_grid warps = {.blocks = {texts}, .threads = {WARP}};

    LAUNCH(pass->chain, pass->kernels->gather, rows, EVGPU_IN(slot->batch), EVGPU_OUT(slot->x),
           WEIGHTS(pass, model->words), WEIGHTS(pass, model->types),
           WEIGHTS(pass, model->positions), EVGPU_VALUE(pass->shape));
    add_norm(pass, &model->first_norm);
    for (uint32_t i = 0; i < model->layer_count; i++)
        add_layer(pass, &model->layers[i]);
    LAUNCH(pass->chain, pass->kernels->pool, columns, EVGPU_IN(slot->batch),
           EVGPU_OUT(slot->vectors), EVGPU_IN(slot->x), EVGPU_VALUE(pass->shape),
           EVGPU_VALUE(model->pooling));
    if (model->normalize)
        LAUNCH(pass->chain, pass->kernels->normalize, warps, EVGPU_IN(slot->batch),
               EVGPU_INOUT(slot->vectors), EVGPU_VALUE(pass->shape));
}

static int record(const struct encoder *encoder, const struct slot *slot, uint32_t rows,
                  struct evgpu_graph **graph)
{
    struct pass pass = {.chain = evgpu_chain_new(encoder->products->device),
                        .encoder = encoder,
                        .kernels = encoder->kernels,
                        .slot = slot,
                        .shape = encoder->model->shape,
                        .rows = rows};

    evgpu_chain_set_label(pass.chain, "forward pass");
    add_model(&pass, encoder->model);
    return evgpu_graph_new(pass.chain, graph);
}

/* ---- Batches ---- */

static void write_batch(struct batch *out, struct input *const *inputs)
{
    struct token *token = BATCH_TOKENS(out);
    struct tile *tile = BATCH_TILES(out);

    for (uint32_t i = 0; i < out->texts; i++) {
        const struct input *input = inputs[i];

        BATCH_TEXTS(out)[i] = (struct text){(uint32_t)(token - BATCH_TOKENS(out)), input->length};
        for (uint32_t position = 0; position < input->length; position++)
            *token++ = (struct token){input->ids[position], position};
        for (uint32_t query = 0; query < input->length; query += QUERIES)
            *tile++ = (struct tile){i, query};
    }
}

struct evgpu_chain *encoder_build(const struct evgpu_batch *batch, void *unused)
{
    struct input *const *inputs = (struct input *const *)batch->items;
    const struct encoder *encoder = inputs[0]->encoder;
    const struct slot *slot = &encoder->slots[batch->slot];
    struct batch counts = {.texts = (uint32_t)batch->count};
    size_t hidden = encoder->model->shape.hidden, size = 0;

    (void)unused;
    for (size_t i = 0; i < batch->count; i++) {
        counts.tokens += inputs[i]->length;
        counts.tiles += blocks_for(inputs[i]->length, QUERIES);
    }
    while (encoder->rows[size] < counts.tokens || most_texts(encoder->rows[size]) < counts.texts)
        size++;

    struct evgpu_chain *chain = evgpu_chain_new(encoder->products->device);
    size_t in_bytes = batch_bytes(counts.tokens, counts.texts, counts.tiles);
    size_t out_bytes = batch->count * hidden * sizeof(float);
    struct evgpu_buf *in = evgpu_scratch(chain, EVGPU_BUF_HOST, in_bytes);
    struct evgpu_buf *out = evgpu_scratch(chain, EVGPU_BUF_HOST, out_bytes);

    if (!in || !out)
        return chain; /* which will be refused, with the cause */
    *(struct batch *)evgpu_buf_data(in) = counts;
    write_batch(evgpu_buf_data(in), inputs);
    for (size_t i = 0; i < batch->count; i++)
        inputs[i]->vector = (const float *)evgpu_buf_data(out) + i * hidden;

    evgpu_chain_set_label(chain, "batch");
    evgpu_discard(chain, slot->batch); /* or a batch that failed would spoil all that follow */
    evgpu_copy_range(chain, slot->batch, 0, in, 0, in_bytes);
    evgpu_launch_graph(chain, slot->graphs[size], NULL, 0);
    evgpu_copy_range(chain, out, 0, slot->vectors, 0, out_bytes);
    return chain;
}

/* ---- Making and freeing ---- */

static int fill_slot(const struct encoder *encoder, struct slot *slot)
{
    uint32_t rows = encoder->rows[encoder->size_count - 1];
    uint32_t hidden = encoder->model->shape.hidden, inner = encoder->model->inner;
    uint32_t widest = 3 * hidden > inner ? 3 * hidden : inner;
    const struct {
        struct evgpu_buf **buf;
        size_t size;
    } bufs[] = {{&slot->batch, batch_bytes(rows, most_texts(rows), most_tiles(rows))},
                {&slot->vectors, sizeof(float) * most_texts(rows) * hidden},
                {&slot->x, sizeof(float) * rows * hidden},
                {&slot->attended, sizeof(float) * rows * hidden},
                {&slot->wide, sizeof(float) * rows * widest}};
    int status = products_workspace(encoder->products, rows, widest, &slot->workspace);

    for (size_t i = 0; i < sizeof(bufs) / sizeof(bufs[0]) && !status; i++)
        status = evgpu_buf_new(encoder->products->device, EVGPU_BUF_DEVICE | EVGPU_BUF_UNCLEARED,
                               bufs[i].size, bufs[i].buf);
    for (size_t i = 0; i < encoder->size_count && !status; i++)
        status = record(encoder, slot, encoder->rows[i], &slot->graphs[i]);
    return status;
}

struct encoder *encoder_new(const struct products *products, const struct kernels *kernels,
                            struct model *model, struct evgpu_buf *weights, uint32_t batch_tokens,
                            struct why *why)
{
    struct encoder *encoder = malloc(sizeof(*encoder));
    uint32_t most = batch_tokens > model->max_length ? batch_tokens : model->max_length;

    if (!encoder) {
        explain(why, "out of memory");
        return NULL;
    }
    *encoder = (struct encoder){.references = 1,
                                .products = products,
                                .kernels = kernels,
                                .model = model_ref(model),
                                .weights = evgpu_buf_ref(weights)};
    for (uint32_t rows = LEAST_ROWS; rows < most; rows *= GROWTH)
        encoder->rows[encoder->size_count++] = rows;
    encoder->rows[encoder->size_count++] = most;
    for (size_t i = 0; i < SLOTS; i++) {
        if (fill_slot(encoder, &encoder->slots[i])) {
            explain(why, "%s", evgpu_last_error(products->gpu));
            encoder_unref(encoder);
            return NULL;
        }
    }
    return encoder;
}

struct encoder *encoder_ref(struct encoder *encoder)
{
    encoder->references++;
    return encoder;
}

void encoder_unref(struct encoder *encoder)
{
    if (!encoder || --encoder->references)
        return;
    for (struct slot *slot = encoder->slots; slot < encoder->slots + SLOTS; slot++) {
        for (size_t i = 0; i < encoder->size_count; i++)
            evgpu_graph_free(slot->graphs[i]);
        evgpu_buf_unref(slot->batch);
        evgpu_buf_unref(slot->vectors);
        evgpu_buf_unref(slot->workspace);
        evgpu_buf_unref(slot->x);
        evgpu_buf_unref(slot->attended);
        evgpu_buf_unref(slot->wide);
    }
    evgpu_buf_unref(encoder->weights);
    model_unref(encoder->model);
    free(encoder);
}

struct model *encoder_model(const struct encoder *encoder)
{
    return encoder->model;
}

struct evgpu_buf *encoder_weights(const struct encoder *encoder)
{
    return encoder->weights;
}
