/* Records the forward pass as graphs, and makes each batch a chain of three steps: upload the
 * tokens, run a graph, download the vectors.
 *
 * A graph's grids are fixed, and blocks with no rows still cost a little. So each slot has graphs
 * of a few sizes, and a batch takes the smallest that holds it. */
#include "encoder.h"

#include <stdlib.h>

enum { LEAST_ROWS = 64, GROWTH = 4, MAX_SIZES = 6 /* which reaches 65536 rows */ };

struct slot {
    struct evgpu_buf *batch, *vectors;
    struct evgpu_graph *graphs[MAX_SIZES];
};

struct encoder {
    size_t references;
    struct evgpu_device *device;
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
    const struct kernels *kernels;
    struct evgpu_buf *batch, *weights;
    struct evgpu_buf *x, *y, *wide; /* activations: the running sum, an addend, and a wide one */
    struct shape shape;
    uint32_t rows;
};

#define WEIGHTS(pass, extent) FLOATS(EVGPU_ARG_READ, (pass)->weights, extent)

static void add_norm(const struct pass *pass, struct evgpu_buf *addend, const struct norm *norm)
{
    struct evgpu_grid grid = {.blocks = {blocks_for(pass->rows, NORM_ROWS)}, .threads = {THREADS}};

    LAUNCH(pass->chain, pass->kernels->add_norm, grid, EVGPU_IN(pass->batch), EVGPU_INOUT(pass->x),
           EVGPU_IN(addend), WEIGHTS(pass, norm->gain), WEIGHTS(pass, norm->bias),
           EVGPU_VALUE(pass->shape));
}

static void add_linear(const struct pass *pass, struct evgpu_buf *out, struct evgpu_buf *in,
                       const struct dense *dense, bool gelu)
{
    struct evgpu_grid grid = {
        .blocks = {blocks_for(pass->rows, LINEAR_ROWS), dense->outputs / PANEL},
        .threads = {THREADS}};
    struct product product = {dense->inputs, whole_panels(dense->inputs), dense->outputs, gelu};

    LAUNCH(pass->chain, pass->kernels->linear, grid, EVGPU_IN(pass->batch), EVGPU_OUT(out),
           EVGPU_IN(in), WEIGHTS(pass, dense->panels), EVGPU_VALUE(product));
}

static void add_layer(const struct pass *pass, const struct layer *layer)
{
    struct evgpu_grid grid = {
        .blocks = {most_tiles(pass->rows), pass->shape.hidden / pass->shape.head_size},
        .threads = {THREADS},
        .shared_bytes = ATTEND_SHARED_FLOATS(pass->shape.head_size) * (uint32_t)sizeof(float)};

    add_linear(pass, pass->wide, pass->x, &layer->qkv, false);
    LAUNCH(pass->chain, pass->kernels->attend, grid, EVGPU_IN(pass->batch), EVGPU_OUT(pass->y),
           EVGPU_IN(pass->wide), EVGPU_VALUE(pass->shape));
    add_linear(pass, pass->wide, pass->y, &layer->mix, false);
    add_norm(pass, pass->wide, &layer->after_attention);
    add_linear(pass, pass->wide, pass->x, &layer->up, true);
    add_linear(pass, pass->y, pass->wide, &layer->down, false);
    add_norm(pass, pass->y, &layer->after_feed);
}

static void add_model(const struct pass *pass, const struct model *model, struct evgpu_buf *vectors)
{
    uint32_t texts = most_texts(pass->rows);
    struct evgpu_grid rows = {.blocks = {blocks_for(pass->rows, NORM_ROWS)}, .threads = {THREADS}};
    struct evgpu_grid columns = {.blocks = {texts, blocks_for(pass->shape.hidden, THREADS)},
                                 .threads = {THREADS}};
    struct evgpu_grid warps = {.blocks = {texts}, .threads = {WARP}};

    LAUNCH(pass->chain, pass->kernels->gather, rows, EVGPU_IN(pass->batch), EVGPU_OUT(pass->x),
           EVGPU_OUT(pass->y), WEIGHTS(pass, model->words), WEIGHTS(pass, model->types),
           WEIGHTS(pass, model->positions), EVGPU_VALUE(pass->shape));
    add_norm(pass, pass->y, &model->first_norm);
    for (uint32_t i = 0; i < model->layer_count; i++)
        add_layer(pass, &model->layers[i]);
    LAUNCH(pass->chain, pass->kernels->pool, columns, EVGPU_IN(pass->batch), EVGPU_OUT(vectors),
           EVGPU_IN(pass->x), EVGPU_VALUE(pass->shape), EVGPU_VALUE(model->pooling));
    if (model->normalize)
        LAUNCH(pass->chain, pass->kernels->normalize, warps, EVGPU_IN(pass->batch),
               EVGPU_INOUT(vectors), EVGPU_VALUE(pass->shape));
}

static int record(const struct encoder *encoder, const struct slot *slot, uint32_t rows,
                  struct evgpu_graph **graph)
{
    const struct model *model = encoder->model;
    const struct layer *layer = &model->layers[0];
    size_t column = rows * sizeof(float);
    size_t widest = layer->qkv.outputs > layer->up.outputs ? layer->qkv.outputs : layer->up.outputs;
    struct evgpu_chain *chain = evgpu_chain_new(encoder->device);
    struct pass pass = {.chain = chain,
                        .kernels = encoder->kernels,
                        .batch = slot->batch,
                        .weights = encoder->weights,
                        .x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, model->shape.width * column),
                        .y = evgpu_scratch(chain, EVGPU_BUF_DEVICE, model->shape.width * column),
                        .wide = evgpu_scratch(chain, EVGPU_BUF_DEVICE, widest * column),
                        .shape = model->shape,
                        .rows = rows};

    evgpu_chain_set_label(chain, "forward pass");
    add_model(&pass, model, slot->vectors);
    return evgpu_graph_new(chain, graph);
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

    struct evgpu_chain *chain = evgpu_chain_new(encoder->device);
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
    size_t vector_bytes = encoder->model->shape.hidden * sizeof(float);
    int status = evgpu_buf_new(encoder->device, EVGPU_BUF_DEVICE,
                               batch_bytes(rows, most_texts(rows), most_tiles(rows)), &slot->batch);

    if (!status)
        status = evgpu_buf_new(encoder->device, EVGPU_BUF_DEVICE, most_texts(rows) * vector_bytes,
                               &slot->vectors);
    for (size_t i = 0; i < encoder->size_count && !status; i++)
        status = record(encoder, slot, encoder->rows[i], &slot->graphs[i]);
    return status;
}

struct encoder *encoder_new(struct evgpu *gpu, struct evgpu_device *device,
                            const struct kernels *kernels, struct model *model,
                            struct evgpu_buf *weights, uint32_t batch_tokens, struct why *why)
{
    struct encoder *encoder = malloc(sizeof(*encoder));
    uint32_t most = batch_tokens > model->max_length ? batch_tokens : model->max_length;

    if (!encoder) {
        explain(why, "out of memory");
        return NULL;
    }
    *encoder = (struct encoder){.references = 1,
                                .device = device,
                                .kernels = kernels,
                                .model = model_ref(model),
                                .weights = evgpu_buf_ref(weights)};
    for (uint32_t rows = LEAST_ROWS; rows < most; rows *= GROWTH)
        encoder->rows[encoder->size_count++] = rows;
    encoder->rows[encoder->size_count++] = most;
    for (size_t i = 0; i < SLOTS; i++) {
        if (fill_slot(encoder, &encoder->slots[i])) {
            explain(why, "%s", evgpu_last_error(gpu));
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
