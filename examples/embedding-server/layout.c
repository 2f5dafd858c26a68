/* Finds BERT's tensors in the file, and gives each its place in the one buffer of weights. */
#include "model.h"

struct plan {
    struct model *model;
    const struct safetensors *file;
    char prefix[64]; /* of the tensors being placed */
    bool failed;     /* the first failure is kept, and the rest is skipped */
    struct why *why;
};

static struct extent reserve(struct plan *plan, size_t floats)
{
    struct extent extent = {plan->model->floats, floats};

    plan->model->floats += (floats + PANEL - 1) / PANEL * PANEL;
    return extent;
}

static bool has(const struct plan *plan, const char *part, const char *kind)
{
    char name[160];

    snprintf(name, sizeof(name), "%s%s.%s", plan->prefix, part, kind);
    return safetensors_has(plan->file, name);
}

static void place(struct plan *plan, const char *part, const char *kind, uint32_t rows,
                  uint32_t columns, struct extent extent, size_t panel_floats)
{
    struct placement *placement = &plan->model->placements[plan->model->placement_count++];
    char name[160];

    snprintf(name, sizeof(name), "%s%s.%s", plan->prefix, part, kind);
    *placement = (struct placement){.extent = extent, .panel_floats = (uint32_t)panel_floats};
    plan->failed = plan->failed || !safetensors_find(plan->file, name, rows, columns,
                                                     &placement->tensor, plan->why);
}

static struct extent place_table(struct plan *plan, const char *part, uint32_t rows)
{
    struct extent extent = reserve(plan, (size_t)rows * plan->model->shape.hidden);

    place(plan, part, "weight", rows, plan->model->shape.hidden, extent, 0);
    return extent;
}

static struct norm place_norm(struct plan *plan, const char *part)
{
    uint32_t hidden = plan->model->shape.hidden;
    bool old = has(plan, part, "gamma"); /* as the first BERTs named them */
    struct norm norm;

    norm.gain = reserve(plan, hidden);
    norm.bias = reserve(plan, hidden);
    place(plan, part, old ? "gamma" : "weight", hidden, 0, norm.gain, 0);
    place(plan, part, old ? "beta" : "bias", hidden, 0, norm.bias, 0);
    return norm;
}

static struct dense place_dense(struct plan *plan, const char *part, uint32_t inputs,
                                uint32_t outputs)
{
    struct extent all = reserve(plan, whole_panels(outputs) / PANEL * PANEL_FLOATS(inputs));
    struct extent below_biases = {all.offset + PANEL, all.size - PANEL};

    place(plan, part, "bias", outputs, 0, all, PANEL_FLOATS(inputs));
    place(plan, part, "weight", outputs, inputs, below_biases, PANEL_FLOATS(inputs));
    return (struct dense){all, inputs, whole_panels(outputs)};
}

static void place_layer(struct plan *plan, struct layer *layer)
{
    uint32_t hidden = plan->model->shape.hidden, inner = plan->model->inner;

    /* The three lie side by side, so they make one product. */
    layer->qkv = place_dense(plan, "attention.self.query", hidden, hidden);
    place_dense(plan, "attention.self.key", hidden, hidden);
    place_dense(plan, "attention.self.value", hidden, hidden);
    layer->qkv.panels.size *= 3;
    layer->qkv.outputs *= 3;
    layer->mix = place_dense(plan, "attention.output.dense", hidden, hidden);
    layer->after_attention = place_norm(plan, "attention.output.LayerNorm");
    layer->up = place_dense(plan, "intermediate.dense", hidden, inner);
    layer->down = place_dense(plan, "output.dense", inner, hidden);
    layer->after_feed = place_norm(plan, "output.LayerNorm");
}

bool model_lay_out(struct model *model, const struct safetensors *file, struct why *why)
{
    struct plan plan = {.model = model, .file = file, .why = why};
    /* A model that was saved with a task's head has its encoder under "bert". */
    const char *top = has(&plan, "bert.embeddings.word_embeddings", "weight") ? "bert." : "";

    snprintf(plan.prefix, sizeof(plan.prefix), "%sembeddings.", top);
    model->words = place_table(&plan, "word_embeddings", model->vocab_size);
    model->positions = place_table(&plan, "position_embeddings", model->position_count);
    model->types = place_table(&plan, "token_type_embeddings", model->type_count);
    model->first_norm = place_norm(&plan, "LayerNorm");
    for (uint32_t i = 0; i < model->layer_count; i++) {
        snprintf(plan.prefix, sizeof(plan.prefix), "%sencoder.layer.%u.", top, i);
        place_layer(&plan, &model->layers[i]);
    }
    snprintf(plan.prefix, sizeof(plan.prefix), "%sencoder.layer.%u.", top, model->layer_count);
    if (!plan.failed && has(&plan, "output.dense", "weight"))
        return FAIL(why, SAFETENSORS ": it has more layers than config.json's %u",
                    model->layer_count);
    return !plan.failed;
}
