/* Reads a Hugging Face folder of a Llama. A setting that would change the logits or the prompt is
 * applied or refused by name. */
#include "model.h"

#include <stdlib.h>

/* ---- config.json ---- */

/* These two leave *out alone if the key is absent or null. */
static bool optional_count(const struct settings *file, const char *key, uint32_t most,
                           uint32_t *out, struct why *why)
{
    const json_t *value = json_object_get(file->root, key);

    return !value || json_is_null(value) || settings_count(file, key, 1, most, out, why);
}

static bool optional_real(const struct settings *file, const char *key, float *out, struct why *why)
{
    const json_t *value = json_object_get(file->root, key);

    if (!value || json_is_null(value))
        return true;
    if (json_number_value(value) < 1e-30 || json_number_value(value) > 1e30)
        return FAIL(why, "%s: %s must be a number above 0", file->name, key);
    *out = (float)json_number_value(value);
    return true;
}

/* transformers 5 moved these from the top of the file into rope_parameters. */
static bool take_rope(struct shape *shape, const struct settings *file, struct why *why)
{
    static const struct expected plain[] = {{"rope_scaling", "null"},
                                            {"rope_type", "\"default\""},
                                            {"rope_interleaved", "false"},
                                            {"partial_rotary_factor", "1.0"},
                                            {0}};

    return settings_expect(file, plain, why) &&
           optional_real(file, "rope_theta", &shape->rope_theta, why);
}

static bool take_shape(struct model *model, const struct settings *file, struct why *why)
{
    static const struct expected llama[] = {
        {"model_type", "\"llama\""}, {"hidden_act", "\"silu\""},      {"attention_bias", "false"},
        {"mlp_bias", "false"},       {"quantization_config", "null"}, {0}};
    struct settings rope = {file->name, json_object_get(file->root, "rope_parameters")};
    struct shape *shape = &model->shape;

    if (!json_is_string(json_object_get(file->root, "model_type")))
        return FAIL(why, "%s: model_type is missing", file->name);
    if (!settings_expect(file, llama, why) ||
        !settings_count(file, "hidden_size", GRAIN, 16384, &shape->hidden, why) ||
        !settings_count(file, "intermediate_size", GRAIN, 65536, &shape->inner, why) ||
        !settings_count(file, "num_hidden_layers", 1, MAX_LAYERS, &shape->layers, why) ||
        !settings_count(file, "num_attention_heads", 1, 128, &shape->heads, why) ||
        !settings_count(file, "vocab_size", 1, 1 << 20, &shape->vocabulary, why) ||
        !settings_count(file, "max_position_embeddings", 2, 1 << 20, &model->context, why))
        return false;
    shape->kv_heads = shape->heads;
    shape->head_size = shape->hidden / shape->heads;
    shape->epsilon = 1e-6f;
    shape->rope_theta = 10000;
    if (!optional_count(file, "num_key_value_heads", shape->heads, &shape->kv_heads, why) ||
        !optional_count(file, "head_dim", MAX_HEAD_SIZE, &shape->head_size, why) ||
        !optional_real(file, "rms_norm_eps", &shape->epsilon, why) ||
        !take_rope(shape, file, why) || !take_rope(shape, &rope, why))
        return false;
    if (shape->hidden % GRAIN || shape->inner % GRAIN || shape->head_size % GRAIN ||
        !shape->head_size || shape->head_size > MAX_HEAD_SIZE)
        return FAIL(why,
                    "%s: hidden_size, intermediate_size and head_dim must be multiples of %d, and "
                    "the last at most %d",
                    file->name, GRAIN, MAX_HEAD_SIZE);
    if (shape->heads % shape->kv_heads || shape->heads / shape->kv_heads > MAX_GROUP)
        return FAIL(why, "%s: num_attention_heads must be 1 to %d times num_key_value_heads",
                    file->name, MAX_GROUP);
    return true;
}

static bool take_ends(struct model *model, const struct settings *file, struct why *why)
{
    const json_t *given = json_object_get(file->root, "eos_token_id");
    size_t count = json_is_array(given) ? json_array_size(given) : given && !json_is_null(given);
    uint64_t id;

    for (size_t i = 0; i < count; i++) {
        if (count >= MAX_ENDS / 2 ||
            !json_whole(json_is_array(given) ? json_array_get(given, i) : given,
                        model->shape.vocabulary - 1, &id))
            return FAIL(why, "%s: eos_token_id must be an id below vocab_size, or up to %d such",
                        file->name, MAX_ENDS / 2 - 1);
        model->ends[model->end_count++] = (uint32_t)id;
    }
    return true;
}

/* ---- The other files ---- */

static bool take_tokenizer(struct model *model, const struct settings *file, struct why *why)
{
    return tokenizer_read(&model->tokenizer, file, model->shape.vocabulary, why);
}

static bool take_template(struct model *model, const struct settings *file, struct why *why)
{
    const json_t *jinja = json_object_get(file->root, "chat_template");

    if (!json_is_string(jinja))
        return FAIL(why, "%s: it has no chat_template as a string; is this an instruct model?",
                    file->name);
    return chatml_read(&model->chatml, &model->tokenizer, file->name, json_string_value(jinja),
                       json_string_length(jinja), why);
}

static bool read_json(struct model *model, const char *folder, const char *name,
                      bool (*take)(struct model *, const struct settings *, struct why *),
                      struct why *why)
{
    struct settings file;
    bool taken = settings_read(&file, folder, name, JSON_OBJECT, why) && take(model, &file, why);

    json_decref(file.root);
    return taken;
}

/* Newer folders have the template in a file of its own, which comes first. */
static bool read_template(struct model *model, const char *folder, struct why *why)
{
    static const char name[] = "chat_template.jinja";
    char jinja[16384]; /* a longer one is cut, and then is no ChatML */

    if (!folder_has(folder, name))
        return read_json(model, folder, "tokenizer_config.json", take_template, why);

    FILE *file = folder_open_text(folder, name, why);
    size_t size = file ? fread(jinja, 1, sizeof(jinja), file) : 0;

    if (file)
        fclose(file);
    return file && chatml_read(&model->chatml, &model->tokenizer, name, jinja, size, why);
}

static void place_layer(struct layer *layer, struct plan *plan, struct shape shape, uint32_t i)
{
    uint32_t queries = shape.heads * shape.head_size, keys = shape.kv_heads * shape.head_size;

    plan_add(plan, shape.hidden, 0, "model.layers.%u.input_layernorm.weight", i);
    layer->attention_gain = plan_floats(plan);
    plan_add(plan, queries, shape.hidden, "model.layers.%u.self_attn.q_proj.weight", i);
    plan_add(plan, keys, shape.hidden, "model.layers.%u.self_attn.k_proj.weight", i);
    plan_add(plan, keys, shape.hidden, "model.layers.%u.self_attn.v_proj.weight", i);
    layer->qkv = plan_matrix(plan);
    plan_add(plan, shape.hidden, queries, "model.layers.%u.self_attn.o_proj.weight", i);
    layer->mix = plan_matrix(plan);
    plan_add(plan, shape.hidden, 0, "model.layers.%u.post_attention_layernorm.weight", i);
    layer->feed_gain = plan_floats(plan);
    plan_add(plan, shape.inner, shape.hidden, "model.layers.%u.mlp.gate_proj.weight", i);
    plan_add(plan, shape.inner, shape.hidden, "model.layers.%u.mlp.up_proj.weight", i);
    layer->gate_and_up = plan_matrix(plan);
    plan_add(plan, shape.hidden, shape.inner, "model.layers.%u.mlp.down_proj.weight", i);
    layer->down = plan_matrix(plan);
}

static bool place_weights(struct model *model, struct plan *plan, bool tied)
{
    struct shape shape = model->shape;

    plan_add(plan, shape.vocabulary, shape.hidden, "model.embed_tokens.weight");
    model->words = plan_floats(plan);
    for (uint32_t i = 0; i < shape.layers; i++)
        place_layer(&model->layers[i], plan, shape, i);
    plan_add(plan, shape.hidden, 0, "model.norm.weight");
    model->last_gain = plan_floats(plan);
    plan_add(plan, shape.vocabulary, shape.hidden, "%s.weight",
             tied ? "model.embed_tokens" : "lm_head");
    model->head = plan_matrix(plan);
    return !plan->failed;
}

bool model_read(struct model *model, const char *path, enum layout layout, struct plan *plan,
                struct why *why)
{
    static const char generation[] = "generation_config.json";
    char folder[PATH_MAX];
    struct settings config;

    *model = (struct model){.name = folder_find(folder, path, why)};
    *plan = (struct plan){.fd = -1};
    if (!model->name)
        return false;

    bool read =
        settings_read(&config, folder, "config.json", JSON_OBJECT, why) &&
        take_shape(model, &config, why) && take_ends(model, &config, why) &&
        (!folder_has(folder, generation) || read_json(model, folder, generation, take_ends, why)) &&
        read_json(model, folder, "tokenizer.json", take_tokenizer, why) &&
        read_template(model, folder, why) && plan_open(plan, folder, layout, why) &&
        place_weights(model, plan,
                      json_is_true(json_object_get(config.root, "tie_word_embeddings")));

    json_decref(config.root);
    model->ends[model->end_count++] = model->chatml.end;
    model->saved_at = plan->status.st_mtime;
    if (!read)
        plan_close(plan);
    return read;
}

void model_free(struct model *model)
{
    tokenizer_free(&model->tokenizer);
    json_decref(model->chatml.system);
    json_decref(model->name);
}

bool model_ends_at(const struct model *model, uint32_t token)
{
    for (uint32_t i = 0; i < model->end_count; i++)
        if (model->ends[i] == token)
            return true;
    return false;
}
