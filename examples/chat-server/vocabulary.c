/* Reads tokenizer.json, and refuses what would make Hugging Face's tokenizers give other ids. */
#include "tokenizer.h"

#include <stdlib.h>
#include <string.h>

/* GPT-2's pattern, which a ByteLevel step stands for. PCRE2's own \s would take U+180E too. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define WORDS                                                                                      \
    "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^" SPACE "\\p{L}\\p{N}]+|[" SPACE "]+(?![^" SPACE \
    "])|[" SPACE "]+"

static bool is_type(const json_t *step, const char *type)
{
    const char *given = json_string_value(json_object_get(step, "type"));

    return given && strcmp(given, type) == 0;
}

static bool add_pattern(struct tokenizer *tokenizer, const char *pattern, struct why *why)
{
    PCRE2_SIZE offset;
    int error;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error, &offset, NULL);

    tokenizer->patterns[tokenizer->pattern_count++] = code;
    return code || FAIL(why, "PCRE2 cannot compile the tokenizer's pattern: error %d", error);
}

static bool read_steps(struct tokenizer *tokenizer, const struct settings *file, struct why *why)
{
    static const struct expected plain[] = {{"normalizer", "null"}, {0}};
    static const struct expected byte_level[] = {
        {"add_prefix_space", "false"}, {"use_regex", "true"}, {0}};
    json_t *last = json_object_get(file->root, "pre_tokenizer"), *digits = NULL;
    const json_t *steps = json_object_get(last, "pretokenizers");

    if (is_type(last, "Sequence") && json_array_size(steps) <= MAX_PATTERNS) {
        digits = json_array_size(steps) == 2 ? json_array_get(steps, 0) : NULL;
        last = json_array_get(steps, digits ? 1 : 0);
    }
    if (!is_type(last, "ByteLevel") || (digits && !is_type(digits, "Digits")))
        return FAIL(why, "%s: the pre_tokenizer must be ByteLevel, alone or after Digits",
                    file->name);
    if (!is_type(json_object_get(file->root, "decoder"), "ByteLevel"))
        return FAIL(why, "%s: the decoder must be ByteLevel", file->name);

    bool each = json_is_true(json_object_get(digits, "individual_digits"));

    return settings_expect(file, plain, why) &&
           settings_expect(&(struct settings){file->name, last}, byte_level, why) &&
           (!digits || add_pattern(tokenizer, each ? "\\p{N}" : "\\p{N}+", why)) &&
           add_pattern(tokenizer, WORDS, why);
}

/* ---- Tokens ---- */

static bool is_printable(unsigned byte)
{
    return (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
}

/* The file spells a printable byte as the character of that number, and the 68 others, in order,
 * from U+0100 on. Returns how many bytes the name stands for, or 0 if it is not spelt so. */
static uint32_t unspell(char *out, const char *name)
{
    uint32_t size = 0;

    for (const uint8_t *at = (const uint8_t *)name; *at; at++) {
        unsigned code = *at;

        if (code >= 0xe0)
            return 0;
        if (code >= 0x80)
            code = (code & 31) << 6 | (*++at & 63);
        if (code < 0x100 ? !is_printable(code) : code >= 0x100 + 68)
            return 0;
        if (code >= 0x100)
            code = code <= 0x120 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7f : 0xad;
        out[size++] = (char)code;
    }
    return size;
}

static bool read_controls(struct tokenizer *tokenizer, const struct settings *file,
                          uint32_t id_count, struct why *why)
{
    const json_t *added;
    size_t index;
    uint64_t id;

    json_array_foreach (json_object_get(file->root, "added_tokens"), index, added) {
        const char *name = json_string_value(json_object_get(added, "content"));

        if (!name || !json_whole(json_object_get(added, "id"), id_count - 1, &id))
            return FAIL(why, "%s: added token %zu needs a content, and an id below vocab_size, %u",
                        file->name, index, id_count);
        if (!json_is_true(json_object_get(added, "special")) ||
            json_is_true(json_object_get(added, "lstrip")) ||
            json_is_true(json_object_get(added, "rstrip")))
            return FAIL(why, "%s: the added token %.100s must be special, and strip no spaces",
                        file->name, name);
        if (json_object_set(tokenizer->controls, name, json_object_get(added, "id")))
            return FAIL(why, "out of memory");
        tokenizer->pieces[id].offset = NO_ID; /* taken */
    }
    return true;
}

static bool read_pieces(struct tokenizer *tokenizer, const char *file, json_t *vocabulary,
                        uint32_t id_count, struct why *why)
{
    size_t room = 1;
    uint32_t used = 0;
    const json_t *number;
    const char *name;
    uint64_t id;

    json_object_foreach (vocabulary, name, number)
        room += strlen(name);
    if (!(tokenizer->bytes = malloc(room)))
        return FAIL(why, "out of memory");
    json_object_foreach (vocabulary, name, number) {
        if (!json_whole(number, id_count - 1, &id))
            return FAIL(why, "%s: the id of %.100s is not below vocab_size, %u", file, name,
                        id_count);
        if (tokenizer_control(tokenizer, name) == id)
            continue;

        struct piece *piece = &tokenizer->pieces[id];

        if (piece->size || piece->offset)
            return FAIL(why, "%s: two tokens have the id %u", file, (uint32_t)id);
        *piece = (struct piece){used, unspell(tokenizer->bytes + used, name)};
        if (!piece->size || piece->size > MAX_PIECE)
            return FAIL(why, "%s: the token %.100s is not 1 to %d bytes in ByteLevel's spelling",
                        file, name, MAX_PIECE);
        if (piece->size == 1)
            tokenizer->byte_ids[(uint8_t)tokenizer->bytes[used]] = (uint32_t)id;
        if (piece->size > tokenizer->longest_piece)
            tokenizer->longest_piece = piece->size;
        used += piece->size;
    }
    return tokenizer->longest_piece || FAIL(why, "%s: the vocab is missing", file);
}

/* ---- Merges ---- */

static bool find_id(const json_t *vocabulary, const char *name, uint32_t *id)
{
    const json_t *number = json_object_get(vocabulary, name);

    *id = (uint32_t)json_number_value(number);
    return number != NULL;
}

/* Older files have "left right", and newer ones ["left", "right"]. */
static bool read_merge(struct merge *merge, const json_t *entry, const json_t *vocabulary)
{
    const char *left = json_string_value(json_is_array(entry) ? json_array_get(entry, 0) : entry);
    const char *right = json_string_value(json_array_get(entry, 1));
    size_t size = left ? strcspn(left, " ") : 0;
    char name[2 * MAX_PIECE + 1];

    if (size && left[size] && !right)
        right = left + size + 1;
    if (!left || !right || size + strlen(right) >= sizeof(name))
        return false;
    *(char *)mempcpy(name, left, size) = '\0';
    if (!find_id(vocabulary, name, &merge->left) || !find_id(vocabulary, right, &merge->right))
        return false;
    memcpy(name + size, right, strlen(right) + 1);
    return find_id(vocabulary, name, &merge->result);
}

static int compare_merges(const void *merge, const void *other)
{
    const struct merge *a = merge, *b = other;
    int order = compare_pairs(a, b);

    return order ? order : (a->rank < b->rank) - (a->rank > b->rank);
}

static bool read_merges(struct tokenizer *tokenizer, const char *file, const json_t *model,
                        struct why *why)
{
    const json_t *list = json_object_get(model, "merges"), *entry;
    struct merge *merges = calloc(json_array_size(list) + 1, sizeof(*merges));
    size_t index, count = 0;

    if (!(tokenizer->merges = merges))
        return FAIL(why, "out of memory");
    if (!json_is_array(list))
        return FAIL(why, "%s: the merges are missing", file);
    json_array_foreach (list, index, entry) {
        if (!read_merge(&merges[count], entry, json_object_get(model, "vocab")))
            return FAIL(why, "%s: merge %zu is not two tokens of the vocab that make a third", file,
                        index);
        merges[count].rank = (uint32_t)index;
        count += tokenizer->pieces[merges[count].result].size > 0; /* else it is a control token */
    }
    qsort(merges, count, sizeof(*merges), compare_merges);
    for (size_t i = 0; i < count; i++) /* of a pair that is listed twice, the last counts */
        if (i == 0 || compare_pairs(&merges[i], &merges[i - 1]))
            merges[tokenizer->merge_count++] = merges[i];
    return true;
}

bool tokenizer_read(struct tokenizer *tokenizer, const struct settings *file, uint32_t id_count,
                    struct why *why)
{
    static const struct expected plain[] = {{"type", "\"BPE\""},
                                            {"dropout", "0.0"},
                                            {"unk_token", "null"},
                                            {"continuing_subword_prefix", "\"\""},
                                            {"end_of_word_suffix", "\"\""},
                                            {"byte_fallback", "false"},
                                            {"ignore_merges", "false"},
                                            {0}};
    json_t *model = json_object_get(file->root, "model");

    *tokenizer = (struct tokenizer){.pieces = calloc(id_count, sizeof(struct piece)),
                                    .controls = json_object()};
    memset(tokenizer->byte_ids, 0xff, sizeof(tokenizer->byte_ids));
    if (!tokenizer->pieces || !tokenizer->controls)
        return FAIL(why, "out of memory");
    return settings_expect(&(struct settings){file->name, model}, plain, why) &&
           read_steps(tokenizer, file, why) && read_controls(tokenizer, file, id_count, why) &&
           read_pieces(tokenizer, file->name, json_object_get(model, "vocab"), id_count, why) &&
           read_merges(tokenizer, file->name, model, why);
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    for (size_t i = 0; i < tokenizer->pattern_count; i++)
        pcre2_code_free(tokenizer->patterns[i]);
    free(tokenizer->merges);
    free(tokenizer->pieces);
    free(tokenizer->bytes);
    json_decref(tokenizer->controls);
}

uint32_t tokenizer_control(const struct tokenizer *tokenizer, const char *name)
{
    uint32_t id;

    return find_id(tokenizer->controls, name, &id) ? id : NO_ID;
}
