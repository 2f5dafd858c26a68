/* Names BERT's tensors, for the plan that gives each its place in the one buffer of weights. */
#include "model.h"

/* The tensors whose names start alike. */
struct scope {
    struct plan *plan;
    uint32_t hidden;
    char prefix[64];
};

static struct extent place(const struct scope *scope, const char *part, const char *kind,
                           uint32_t rows, uint32_t columns)
{
    plan_add(scope->plan, rows, columns, "%s%s.%s", scope->prefix, part, kind);
    return plan_floats(scope->plan);
}

static struct extent place_table(const struct scope *scope, const char *part, uint32_t rows)
{
    return place(scope, part, "weight", rows, scope->hidden);
}

static struct norm place_norm(const struct scope *scope, const char *part)
{
    /* As the first BERTs named them. */
    bool old = plan_has(scope->plan, "%s%s.gamma", scope->prefix, part);
    struct norm norm;

    norm.gain = place(scope, part, old ? "gamma" : "weight", scope->hidden, 0);
    norm.bias = place(scope, part, old ? "beta" : "bias", scope->hidden, 0);
    return norm;
}

/* Parts with the same input make one product. The list ends with NULL. */
static struct dense place_dense(const struct scope *scope, uint32_t inputs, uint32_t outputs,
                                const char *const *parts)
{
    struct dense dense;

    for (const char *const *part = parts; *part; part++)
        plan_add(scope->plan, outputs, 0, "%s%s.bias", scope->prefix, *part);
    dense.bias = plan_floats(scope->plan);
    for (const char *const *part = parts; *part; part++)
        plan_add(scope->plan, outputs, inputs, "%s%s.weight", scope->prefix, *part);
    dense.matrix = plan_matrix(scope->plan);
    return dense;
}

#define PARTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void place_layer(const struct scope *scope, uint32_t inner, struct layer *layer)
{
    uint32_t hidden = scope->hidden;

    layer->qkv =
        place_dense(scope, hidden, hidden,
                    PARTS("attention.self.query", "attention.self.key", "attention.self.value"));
    layer->mix = place_dense(scope, hidden, hidden, PARTS("attention.output.dense"));
    layer->after_attention = place_norm(scope, "attention.output.LayerNorm");
    layer->up = place_dense(scope, hidden, inner, PARTS("intermediate.dense"));
    layer->down = place_dense(scope, inner, hidden, PARTS("output.dense"));
    layer->after_feed = place_norm(scope, "output.LayerNorm");
}

bool model_lay_out(struct model *model, struct plan *plan)
{
    struct scope scope = {.plan = plan, .hidden = model->shape.hidden};
    /* A model that was saved with a task's head has its encoder under "bert". */
    const char *top = plan_has(plan, "bert.embeddings.word_embeddings.weight") ? "bert." : "";

    snprintf(scope.prefix, sizeof(scope.prefix), "%sembeddings.", top);
    model->words = place_table(&scope, "word_embeddings", model->vocab_size);
    model->positions = place_table(&scope, "position_embeddings", model->position_count);
    model->types = place_table(&scope, "token_type_embeddings", model->type_count);
    model->first_norm = place_norm(&scope, "LayerNorm");
    for (uint32_t i = 0; i < model->layer_count; i++) {
        snprintf(scope.prefix, sizeof(scope.prefix), "%sencoder.layer.%u.", top, i);
        place_layer(&scope, model->inner, &model->layers[i]);
    }
    if (!plan->failed &&
        plan_has(plan, "%sencoder.layer.%u.output.dense.weight", top, model->layer_count))
        return FAIL(plan->why, SAFETENSORS ": it has more layers than config.json's %u",
                    model->layer_count);
    return !plan->failed;
}
