/* Reads a sentence-transformers folder. Whatever would change the vectors and is not built here is
 * refused, never ignored. */
#include "model.h"

#include "folder.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HIDDEN = 4096, MAX_INNER = 16384, MAX_VOCAB = 1000000, MAX_POSITIONS = 65536 };

typedef bool (*reader)(struct model *model, const struct settings *file, struct why *why);

static bool take_config(struct model *model, const struct settings *file, struct why *why)
{
    static const struct expected bert[] = {{"model_type", "\"bert\""},
                                           {"hidden_act", "\"gelu\""},
                                           {"position_embedding_type", "\"absolute\""},
                                           {"is_decoder", "false"},
                                           {"is_causal", "false"},
                                           {"auto_map", "null"},
                                           {"quantization_config", "null"},
                                           {"transformers_weights", "\"" SAFETENSORS "\""},
                                           {0}};
    const json_t *epsilon = json_object_get(file->root, "layer_norm_eps");
    struct shape *shape = &model->shape;

    model->type_count = 2;
    if (!settings_expect(file, bert, why) ||
        !settings_count(file, "hidden_size", 1, MAX_HIDDEN, &shape->hidden, why) ||
        !settings_count(file, "num_attention_heads", 1, shape->hidden, &model->heads, why) ||
        !settings_count(file, "intermediate_size", 1, MAX_INNER, &model->inner, why) ||
        !settings_count(file, "num_hidden_layers", 1, MAX_LAYERS, &model->layer_count, why) ||
        !settings_count(file, "vocab_size", 1, MAX_VOCAB, &model->vocab_size, why) ||
        !settings_count(file, "max_position_embeddings", 2, MAX_POSITIONS, &model->position_count,
                        why) ||
        (json_object_get(file->root, "type_vocab_size") &&
         !settings_count(file, "type_vocab_size", 1, MAX_POSITIONS, &model->type_count, why)))
        return false;
    if (epsilon && !(json_number_value(epsilon) > 0 && json_number_value(epsilon) < 1))
        return FAIL(why, "%s: layer_norm_eps must be a number between 0 and 1", file->name);
    shape->epsilon = epsilon ? (float)json_number_value(epsilon) : 1e-12f;
    shape->head_size = shape->hidden / model->heads;
    if (shape->hidden % model->heads || shape->head_size > MAX_HEAD_SIZE)
        return FAIL(why, "%s: num_attention_heads must divide hidden_size into heads of at most %d",
                    file->name, MAX_HEAD_SIZE);
    return true;
}

/* tokenizer.json has a limit too, which sentence-transformers overrides. */
static bool take_length(struct model *model, const struct settings *file, struct why *why)
{
    static const struct expected plain[] = {
        {"max_seq_length", NULL},
        {"do_lower_case", NULL}, /* the tokenizer does so anyway */
        {"unpad_inputs", NULL},
        {"transformer_task", "\"feature-extraction\""},
        {"modality_config",
         "{\"text\": {\"method\": \"forward\", \"method_output_name\": \"last_hidden_state\"}}"},
        {"module_output_name", "\"token_embeddings\""},
        {0}};
    const json_t *given = json_object_get(file->root, "max_seq_length");
    uint32_t most =
        model->position_count < MAX_TEXT_TOKENS ? model->position_count : MAX_TEXT_TOKENS;

    if (!settings_expect_only(file, plain, why))
        return false;
    if (given && !json_is_null(given))
        return settings_count(file, "max_seq_length", 2, most, &model->max_length, why);
    model->max_length = model->tokenizer.max_length < model->position_count
                            ? model->tokenizer.max_length
                            : model->position_count;
    if (model->max_length < 2 || model->max_length > most)
        return FAIL(why, "%s: give a max_seq_length from 2 to %u", file->name, most);
    return true;
}

/* Older files have a flag for each mode, and newer ones the mode's name. */
static bool take_pooling(struct model *model, const struct settings *file, struct why *why)
{
    static const struct {
        const char *name, *flag;
    } modes[] = {[POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
                 [POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
                 [POOL_MAX] = {"max", "pooling_mode_max_tokens"},
                 [POOL_MEAN_SQRT] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
                 {"weightedmean", "pooling_mode_weightedmean_tokens"},
                 {"lasttoken", "pooling_mode_lasttoken"}};
    enum { MODES = sizeof(modes) / sizeof(modes[0]) };
    struct expected known[MODES + 5] = {[MODES] = {"pooling_mode", NULL},
                                        {"word_embedding_dimension", NULL},
                                        {"embedding_dimension", NULL},
                                        {"include_prompt", NULL}}; /* there is none */
    const json_t *named = json_object_get(file->root, "pooling_mode");
    const char *name =
        json_string_value(json_array_size(named) == 1 ? json_array_get(named, 0) : named);
    unsigned chosen = 0;

    for (uint32_t i = 0; i < MODES; i++) {
        const json_t *flag = json_object_get(file->root, modes[i].flag);

        known[i].key = modes[i].flag;
        if (named && !json_is_null(named) ? name && strcmp(name, modes[i].name) == 0
                                          : json_is_true(flag) || json_number_value(flag) != 0) {
            model->pooling = i;
            chosen++;
        }
    }
    if (chosen != 1 || model->pooling >= POOLINGS)
        return FAIL(why, "%s: the pooling must be one of mean, cls, max and mean_sqrt_len_tokens",
                    file->name);
    return settings_expect_only(file, known, why);
}

static bool take_normalize(struct model *model, const struct settings *file, struct why *why)
{
    static const struct expected pooled[] = {{"module_input_name", "\"sentence_embedding\""},
                                             {"module_output_name", "\"sentence_embedding\""},
                                             {0}};

    (void)model;
    return settings_expect_only(file, pooled, why);
}

static bool take_defaults(struct model *model, const struct settings *file, struct why *why)
{
    static const struct expected none[] = {{"default_prompt_name", "null"},
                                           {"truncate_dim", "null"},
                                           {"model_type", "\"SentenceTransformer\""},
                                           {0}};

    (void)model;
    return settings_expect(file, none, why);
}

static bool read_file(struct model *model, const char *folder, const char *name, reader take,
                      struct why *why)
{
    struct settings file;
    bool taken = settings_read(&file, folder, name, JSON_OBJECT, why) && take(model, &file, why);

    json_decref(file.root);
    return taken;
}

static bool read_if_there(struct model *model, const char *folder, const char *name, reader take,
                          struct why *why)
{
    return !folder_has(folder, name) || read_file(model, folder, name, take, why);
}

/* Sets configs to the names of the Pooling's file and the Normalize's. */
static bool take_modules(struct model *model, const struct settings *file,
                         char configs[2][PATH_MAX], struct why *why)
{
    static const char package[] = "sentence_transformers."; /* any other is the model's own code */
    static const char *const order[] = {".Transformer", ".Pooling", ".Normalize"};
    const json_t *module;
    size_t index;

    json_array_foreach (file->root, index, module) {
        const char *type = json_string_value(json_object_get(module, "type"));
        const char *path = json_string_value(json_object_get(module, "path"));
        const char *class = type ? strrchr(type, '.') : NULL;

        if (!class || !path)
            return FAIL(why, "%s: module %zu lacks its type or path", file->name, index);
        if (index > 2 || strcmp(class, order[index]) != 0 ||
            strncmp(type, package, strlen(package)) != 0)
            return FAIL(why,
                        "%s: module %zu is %.100s, and only a Transformer, a Pooling and "
                        "perhaps a Normalize are supported",
                        file->name, index, type);
        if (index == 0 && *path)
            return FAIL(why, "%s: the Transformer's files must be in the folder itself",
                        file->name);
        if (index > 0)
            snprintf(configs[index - 1], PATH_MAX, "%s/config.json", path);
    }
    model->normalize = index == 3;
    return index >= 2 || FAIL(why, "%s: there is no Pooling module", file->name);
}

static bool read_settings(struct model *model, const char *folder, struct why *why)
{
    struct settings modules = {0};
    char configs[2][PATH_MAX];

    if (folder_has(folder, "adapter_config.json"))
        return FAIL(why, "adapter_config.json: merge the adapter into the weights, and remove it");
    if (folder_has(folder, "config.json") && !folder_has(folder, "modules.json"))
        return FAIL(why, "modules.json: No such file, so the pooling is not known; save the model "
                         "with sentence-transformers");

    bool read =
        read_file(model, folder, "config.json", take_config, why) &&
        settings_read(&modules, folder, "modules.json", JSON_ARRAY, why) &&
        take_modules(model, &modules, configs, why) &&
        read_file(model, folder, configs[0], take_pooling, why) &&
        (!model->normalize || read_if_there(model, folder, configs[1], take_normalize, why)) &&
        tokenizer_load(&model->tokenizer, folder, model->vocab_size, why) &&
        read_file(model, folder, "sentence_bert_config.json", take_length, why) &&
        read_if_there(model, folder, "config_sentence_transformers.json", take_defaults, why);

    json_decref(modules.root);
    return read;
}

static bool read_header(struct model *model, const char *folder, enum layout layout,
                        struct plan *plan, struct why *why)
{
    bool read = plan_open(plan, folder, layout, why) && model_lay_out(model, plan);

    model->saved_at = plan->status.st_mtime;
    if (!read)
        plan_close(plan);
    return read;
}

static void free_model(struct model *model)
{
    tokenizer_free(&model->tokenizer);
    json_decref(model->name);
    free(model);
}

struct model *model_read(const char *folder, enum layout layout, struct plan *plan, struct why *why)
{
    struct model *model = calloc(1, sizeof(*model));
    char path[PATH_MAX]; /* so that a link that is changed meanwhile mixes no two models */

    if (!model) {
        explain(why, "out of memory");
        return NULL;
    }
    model->references = 1;
    model->name = folder_find(path, folder, why);
    if (model->name && read_settings(model, path, why) &&
        read_header(model, path, layout, plan, why))
        return model;
    free_model(model);
    return NULL;
}

struct model *model_ref(struct model *model)
{
    model->references++;
    return model;
}

void model_unref(struct model *model)
{
    if (model && --model->references == 0)
        free_model(model);
}
