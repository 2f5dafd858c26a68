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

static const struct expected uncased[] = {{"do_lower_case", "true"},
                                          {"strip_accents", "true"},
                                          {"tokenize_chinese_chars", "true"},
                                          {"truncation_side", "\"right\""},
                                          {"split_special_tokens", "false"},
                                          {"padding_side", "\"right\""},
                                          {"do_basic_tokenize", "true"},
                                          {"never_split", "null"},
                                          {"auto_map", "null"},
                                          {"fast_tokenizer_files", "null"},
                                          {0}};

static const struct expected literal[] = {{"normalized", "false"}, {"single_word", "false"}, {0}};

static const struct {
    const char *key;
    bool optional;
    struct expected expected[6];
} sections[] = {
    {"truncation", true, {{"direction", "\"Right\""}}},
    {"padding", true, {{"direction", "\"Right\""}}},
    {"normalizer",
     false,
     {{"type", "\"BertNormalizer\""},
      {"lowercase", "true"},
      {"strip_accents", "true"},
      {"clean_text", "true"},
      {"handle_chinese_chars", "true"}}},
    {"pre_tokenizer", false, {{"type", "\"BertPreTokenizer\""}}},
    {"model",
     false,
     {{"type", "\"WordPiece\""},
      {"continuing_subword_prefix", "\"##\""},
      {"max_input_chars_per_word", "100.0"}}},
};

static bool take_json(struct tokenizer *tokenizer, const struct settings *file, struct why *why)
{
    const json_t *added;
    size_t index;

    for (size_t i = 0; i < sizeof(sections) / sizeof(sections[0]); i++) {
        struct settings section = {file->name, json_object_get(file->root, sections[i].key)};

        if (!json_is_object(section.root) && !sections[i].optional)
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

/* ---- Tokens that the other files name ---- */

static const char *content_of(const json_t *named)
{
    return json_string_value(json_is_object(named) ? json_object_get(named, "content") : named);
}

/* Has the token matched in the raw text. Sets *id to its id, or to NULL if it has none. */
static bool make_special(struct tokenizer *tokenizer, const char *token, json_t **id)
{
    *id = json_object_get(tokenizer->specials, token);
    *id = *id ? *id : json_object_get(tokenizer->pieces, token);
    return *id && json_object_set(tokenizer->specials, token, *id) == 0;
}

/* named is a token or its description; given is the id that the file has for it, or below 0. */
static bool take_named(struct tokenizer *tokenizer, const char *file, const char *key,
                       json_t *named, double given, struct why *why)
{
    const char *token = content_of(named);
    char place[256];
    struct settings description = {place, named};
    json_t *id;

    if (!token)
        return true;
    snprintf(place, sizeof(place), "%s: %.100s", file, key);
    if ((given >= 0 || !json_object_get(tokenizer->specials, token)) &&
        !settings_expect(&description, literal, why))
        return false;
    if (!make_special(tokenizer, token, &id))
        return FAIL(why, "%s: the vocabulary lacks %.100s", place, token);
    return given < 0 || given == json_number_value(id) ||
           FAIL(why, "%s: %.100s has another id in the vocabulary", place, token);
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static bool take_all_named(struct tokenizer *tokenizer, const struct settings *file,
                           struct why *why)
{
    const char *key, *name;
    json_t *value, *named;
    size_t index;
    bool taken = true;

    json_object_foreach (file->root, key, value) {
        bool numbered = strcmp(key, "added_tokens_decoder") == 0;

        if (ends_with(key, "_token"))
            taken = taken && take_named(tokenizer, file->name, key, value, -1, why);
        if (!numbered && !ends_with(key, "_special_tokens"))
            continue;
        json_array_foreach (value, index, named)
            taken = taken && take_named(tokenizer, file->name, key, named, -1, why);
        json_object_foreach (value, name, named)
            taken = taken && take_named(tokenizer, file->name, key, named,
                                        numbered ? strtod(name, NULL) : -1, why);
    }
    return taken;
}

/* Hugging Face reads these two, which older versions saved, if config has no list of its own. The
 * map's names replace config's. */
static bool read_older_files(struct tokenizer *tokenizer, const struct settings *config,
                             const char *folder, struct why *why)
{
    static const char map_name[] = "special_tokens_map.json", added_name[] = "added_tokens.json";
    struct settings map = {0}, added = {0};
    const char *token;
    json_t *id;

    if (json_object_get(config->root, "added_tokens_decoder"))
        return true;

    bool read = (!folder_has(folder, map_name) ||
                 (settings_read(&map, folder, map_name, JSON_OBJECT, why) &&
                  take_all_named(tokenizer, &map, why))) &&
                (!folder_has(folder, added_name) ||
                 settings_read(&added, folder, added_name, JSON_OBJECT, why));

    json_object_update(config->root, map.root);
    json_object_foreach (added.root, token, id)
        if (read && !json_equal(id, json_object_get(tokenizer->specials, token)))
            read = FAIL(why, "%s: %.100s is not among tokenizer.json's added tokens", added_name,
                        token);
    json_decref(map.root);
    json_decref(added.root);
    return read;
}

/* Sets tokens to those that have the roles. */
static bool find_roles(struct tokenizer *tokenizer, const struct settings *config, const char *file,
                       const char *tokens[ROLES], struct why *why)
{
    uint32_t ids[ROLES] = {0};

    for (size_t i = 0; i < ROLES; i++) {
        const char *token = content_of(json_object_get(config->root, roles[i].key));
        json_t *id;

        tokens[i] = token ? token : roles[i].usual;
        if (!make_special(tokenizer, tokens[i], &id) && i <= LAST)
            return FAIL(why, "%s: the vocabulary lacks %.100s", file, tokens[i]);
        ids[i] = (uint32_t)json_number_value(id);
    }
    tokenizer->unknown = ids[UNKNOWN];
    tokenizer->first = ids[FIRST];
    tokenizer->last = ids[LAST];
    return true;
}

/* ---- tokenizer.json's own idea of the roles ---- */

static bool is_marker(json_t *processor, const char *name, double type, uint32_t wanted)
{
    double id;

    return type == 0 &&
           !json_unpack(processor, "{s:{s:{s:[F!]}}}", "special_tokens", name, "ids", &id) &&
           id == wanted;
}

static bool adds_markers(const struct tokenizer *tokenizer, json_t *processor)
{
    const char *kind, *first, *last;
    double first_id, last_id, types[3];

    if (!json_unpack(processor, "{s:s,s:[s,F],s:[s,F]}", "type", &kind, "cls", &first, &first_id,
                     "sep", &last, &last_id))
        return strcmp(kind, "BertProcessing") == 0 && first_id == tokenizer->first &&
               last_id == tokenizer->last;
    return !json_unpack(processor, "{s:[{s:{s:s,s:F}},{s:{s:F}},{s:{s:s,s:F}}!]}", "single",
                        "SpecialToken", "id", &first, "type_id", &types[0], "Sequence", "type_id",
                        &types[1], "SpecialToken", "id", &last, "type_id", &types[2]) &&
           is_marker(processor, first, types[0], tokenizer->first) && types[1] == 0 &&
           is_marker(processor, last, types[2], tokenizer->last);
}

static bool check_roles(const struct tokenizer *tokenizer, const struct settings *file,
                        const char *const tokens[ROLES], struct why *why)
{
    const char *unknown =
        json_string_value(json_object_get(json_object_get(file->root, "model"), "unk_token"));

    if (unknown && strcmp(unknown, tokens[UNKNOWN]) != 0)
        return FAIL(why, "%s: unk_token must be %.100s", file->name, tokens[UNKNOWN]);
    return adds_markers(tokenizer, json_object_get(file->root, "post_processor")) ||
           FAIL(why, "%s: post_processor must put %.100s before a text and %.100s after it",
                file->name, tokens[FIRST], tokens[LAST]);
}

/* ---- Loading ---- */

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

/* The first three are BERT's under other names. The rest follow tokenizer.json. */
static bool check_class(const struct settings *config, bool has_json, struct why *why)
{
    static const char *const classes[] = {"BertTokenizer", "DistilBertTokenizer",
                                          "ElectraTokenizer", "PreTrainedTokenizer",
                                          "TokenizersBackend"};
    const char *class = json_string_value(json_object_get(config->root, "tokenizer_class"));

    for (size_t i = 0; class && i < (has_json ? 5 : 3); i++) {
        size_t size = strlen(classes[i]);

        if (strncmp(class, classes[i], size) == 0 &&
            (!class[size] || strcmp(class + size, "Fast") == 0))
            return true;
    }
    return !class || FAIL(why, "%s: tokenizer_class is %.100s, and only BertTokenizer is supported",
                          config->name, class);
}

/* Reads tokenizer.json into json, if there is one. */
static bool load(struct tokenizer *tokenizer, const struct settings *config, struct settings *json,
                 const char *folder, uint32_t vocab_size, struct why *why)
{
    bool plain = !folder_has(folder, "tokenizer.json") && folder_has(folder, "vocab.txt");
    const char *file = plain ? "vocab.txt" : "tokenizer.json", *tokens[ROLES];
    const json_t *limit = json_object_get(config->root, "model_max_length");
    uint64_t length;

    if (json_whole(limit ? limit : json_object_get(config->root, "max_len"), UINT32_MAX, &length))
        tokenizer->max_length = (uint32_t)length;
    if (!check_class(config, !plain, why) || !settings_expect(config, uncased, why) ||
        !(plain ? read_lines(tokenizer, folder, vocab_size, why)
                : settings_read(json, folder, file, JSON_OBJECT, why) &&
                      take_json(tokenizer, json, why)) ||
        !check_ids(tokenizer->pieces, file, vocab_size, why) ||
        !check_ids(tokenizer->specials, file, vocab_size, why) ||
        !read_older_files(tokenizer, config, folder, why) ||
        !take_all_named(tokenizer, config, why) ||
        !find_roles(tokenizer, config, file, tokens, why) ||
        (!plain && !check_roles(tokenizer, json, tokens, why)))
        return false;
    index_tables(tokenizer);
    return true;
}

bool tokenizer_load(struct tokenizer *tokenizer, const char *folder, uint32_t vocab_size,
                    struct why *why)
{
    struct settings config, json = {0};

    *tokenizer = (struct tokenizer){
        .pieces = json_object(), .specials = json_object(), .max_length = UINT32_MAX};

    bool loaded = settings_read(&config, folder, "tokenizer_config.json", JSON_OBJECT, why) &&
                  load(tokenizer, &config, &json, folder, vocab_size, why);

    json_decref(json.root);
    json_decref(config.root);
    return loaded;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    json_decref(tokenizer->pieces);
    json_decref(tokenizer->specials);
}
