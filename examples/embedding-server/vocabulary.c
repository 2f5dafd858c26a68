/* Loads the tokenizer: from tokenizer.json or, as Hugging Face does without one, from vocab.txt. */
#include "tokenizer.h"

#include "folder.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { UNKNOWN, FIRST, LAST, PAD, MASK, ROLES };

static const struct {
    const char *key, *usual;
} roles[ROLES] = {{"unk_token", "[UNK]"},
                  {"cls_token", "[CLS]"},
                  {"sep_token", "[SEP]"},
                  {"pad_token", "[PAD]"},
                  {"mask_token", "[MASK]"}};

static const struct expected uncased[] = {
    {"do_lower_case", "true"},          {"strip_accents", "true"},
    {"tokenize_chinese_chars", "true"}, {"truncation_side", "\"right\""},
    {"split_special_tokens", "false"},  {0}};

static const struct {
    const char *key;
    struct expected expected[6];
} sections[] = {
    {"normalizer",
     {{"type", "\"BertNormalizer\""},
      {"lowercase", "true"},
      {"strip_accents", "true"},
      {"clean_text", "true"},
      {"handle_chinese_chars", "true"}}},
    {"pre_tokenizer", {{"type", "\"BertPreTokenizer\""}}},
    {"model",
     {{"type", "\"WordPiece\""},
      {"continuing_subword_prefix", "\"##\""},
      {"max_input_chars_per_word", "100.0"}}},
};

static bool take_json(struct tokenizer *tokenizer, const struct settings *file, struct why *why)
{
    static const struct expected literal[] = {
        {"normalized", "false"}, {"single_word", "false"}, {0}};
    const json_t *added;
    size_t index;

    for (size_t i = 0; i < sizeof(sections) / sizeof(sections[0]); i++) {
        struct settings section = {file->name, json_object_get(file->root, sections[i].key)};

        if (!json_is_object(section.root))
            return FAIL(why, "%s: %s is missing", file->name, sections[i].key);
        if (!settings_expect(&section, sections[i].expected, why))
            return false;
    }
    json_array_foreach (json_object_get(file->root, "added_tokens"), index, added) {
        const char *content = json_string_value(json_object_get(added, "content"));
        struct settings token = {"tokenizer.json: an added token", (json_t *)added};

        if (!settings_expect(&token, literal, why))
            return false;
        if (json_object_set(tokenizer->specials, content, json_object_get(added, "id")))
            return FAIL(why, "%s lacks its content or id", token.name);
    }
    if (json_object_update(tokenizer->pieces,
                           json_object_get(json_object_get(file->root, "model"), "vocab")))
        return FAIL(why, "%s: the model has no vocab", file->name);
    return true;
}

static bool read_json(struct tokenizer *tokenizer, const char *folder, struct why *why)
{
    struct settings file;
    bool read = settings_read(&file, folder, "tokenizer.json", JSON_OBJECT, why) &&
                take_json(tokenizer, &file, why);

    json_decref(file.root);
    return read;
}

/* A piece's id is the number of its line. Only their count shows that the file is whole. */
static bool read_lines(struct tokenizer *tokenizer, const char *folder, uint32_t vocab_size,
                       struct why *why)
{
    FILE *file = folder_open_text(folder, "vocab.txt", why);
    char *line = NULL;
    size_t room = 0;
    uint32_t count = 0;
    bool read = file != NULL;

    for (ssize_t size; read && (size = getline(&line, &room, file)) >= 0;) {
        while (size > 0 && isspace((uint8_t)line[size - 1]))
            line[--size] = '\0';
        if (size == 0 && count >= vocab_size)
            continue;
        if (json_object_set_new(tokenizer->pieces, line, json_integer(count++)))
            read = FAIL(why, "vocab.txt: line %u is not UTF-8", count);
    }
    if (read && count != vocab_size)
        read =
            FAIL(why, "vocab.txt: %u lines, but config.json's vocab_size is %u", count, vocab_size);
    free(line);
    if (file)
        fclose(file);
    return read;
}

static bool check_ids(json_t *table, const char *file, uint32_t vocab_size, struct why *why)
{
    const char *token;
    const json_t *id;
    uint64_t unused;

    json_object_foreach (table, token, id) {
        if (!json_whole(id, vocab_size - 1, &unused))
            return FAIL(why, "%s: the id of \"%.100s\" is not below config.json's vocab_size, %u",
                        file, token, vocab_size);
    }
    return true;
}

static bool find_roles(struct tokenizer *tokenizer, const struct settings *config, const char *file,
                       struct why *why)
{
    uint32_t ids[ROLES] = {0};

    for (size_t i = 0; i < ROLES; i++) {
        const json_t *named = json_object_get(config->root, roles[i].key);
        const char *token =
            json_string_value(json_is_object(named) ? json_object_get(named, "content") : named);
        json_t *id;

        token = token ? token : roles[i].usual;
        id = json_object_get(tokenizer->specials, token);
        id = id ? id : json_object_get(tokenizer->pieces, token);
        if (!id && i <= LAST)
            return FAIL(why, "%s: the vocabulary lacks %.100s", file, token);
        if (id && json_object_set(tokenizer->specials, token, id))
            return FAIL(why, "%s: out of memory", file);
        ids[i] = (uint32_t)json_number_value(id);
    }
    tokenizer->unknown = ids[UNKNOWN];
    tokenizer->first = ids[FIRST];
    tokenizer->last = ids[LAST];
    return true;
}

static void index_tables(struct tokenizer *tokenizer)
{
    const char *token;
    const json_t *id;

    json_object_foreach (tokenizer->specials, token, id)
        tokenizer->starts_special[(uint8_t)*token] = true;
    json_object_foreach (tokenizer->pieces, token, id)
        if (strlen(token) > tokenizer->longest_piece)
            tokenizer->longest_piece = strlen(token);
}

static bool load(struct tokenizer *tokenizer, const struct settings *config, const char *folder,
                 uint32_t vocab_size, struct why *why)
{
    const char *class = json_string_value(json_object_get(config->root, "tokenizer_class"));
    bool plain = !folder_has(folder, "tokenizer.json") && folder_has(folder, "vocab.txt");
    const char *file = plain ? "vocab.txt" : "tokenizer.json";
    uint64_t length;

    if (plain && class && strcmp(class, "BertTokenizer") != 0 &&
        strcmp(class, "BertTokenizerFast") != 0)
        return FAIL(why, "%s: tokenizer_class is %.100s, and only BertTokenizer is supported",
                    config->name, class);
    if (plain && folder_has(folder, "added_tokens.json"))
        return FAIL(why, "tokenizer.json: a model with an added_tokens.json needs this file");
    if (!settings_expect(config, uncased, why) ||
        !(plain ? read_lines(tokenizer, folder, vocab_size, why)
                : read_json(tokenizer, folder, why)) ||
        !check_ids(tokenizer->pieces, file, vocab_size, why) ||
        !check_ids(tokenizer->specials, file, vocab_size, why) ||
        !find_roles(tokenizer, config, file, why))
        return false;
    index_tables(tokenizer);
    if (json_whole(json_object_get(config->root, "model_max_length"), UINT32_MAX, &length))
        tokenizer->max_length = (uint32_t)length;
    return true;
}

bool tokenizer_load(struct tokenizer *tokenizer, const char *folder, uint32_t vocab_size,
                    struct why *why)
{
    struct settings config;

    *tokenizer = (struct tokenizer){
        .pieces = json_object(), .specials = json_object(), .max_length = UINT32_MAX};

    bool loaded = settings_read(&config, folder, "tokenizer_config.json", JSON_OBJECT, why) &&
                  load(tokenizer, &config, folder, vocab_size, why);

    json_decref(config.root);
    return loaded;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    json_decref(tokenizer->pieces);
    json_decref(tokenizer->specials);
}
