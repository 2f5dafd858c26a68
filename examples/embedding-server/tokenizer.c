/* Text to token ids, in one pass: clean, strip accents, lower, split into words, then into pieces.
 */
#include "tokenizer.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_WORD = 100 }; /* characters; a longer word is one unknown token */

struct range {
    int32_t first, last;
};

/* Each of these is a word of its own. */
static const struct range ideographs[] = {
    {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},   {0x20000, 0x2a6df},
    {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}, {0}};

/* Hugging Face's tables of categories are older than utf8proc's. To it, the marks, punctuation and
 * format characters that Unicode has since put in these ranges are letters. */
static const struct range newer[] = {
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8e2},     {0x9fd, 0x9fe},
    {0xa76, 0xa76},     {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},
    {0xc77, 0xc77},     {0xc84, 0xc84},     {0xd00, 0xd00},     {0xd3b, 0xd3c},
    {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},     {0x180f, 0x1886},
    {0x1abf, 0x1aeb},   {0x1b4e, 0x1b4f},   {0x1b7d, 0x1b7f},   {0x1df6, 0x1dfb},
    {0x2e43, 0x2e5d},   {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},
    {0xa9bd, 0xa9bd},   {0x10d24, 0x10d27}, {0x10d69, 0x10d6e}, {0x10eab, 0x10f89},
    {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111cf, 0x111cf}, {0x1123e, 0x11241},
    {0x1133b, 0x1133b}, {0x113bb, 0x113e2}, {0x11438, 0x1145e}, {0x11660, 0x1166c},
    {0x116b9, 0x116b9}, {0x1182f, 0x1183b}, {0x11938, 0x11fff}, {0x12ff1, 0x13455},
    {0x1611e, 0x1612f}, {0x16d6d, 0x16d6f}, {0x16e97, 0x16f4f}, {0x16fe2, 0x16fe4},
    {0x1cf00, 0x1cf46}, {0x1e000, 0x1e6f5}, {0x1e944, 0x1e95f}, {0}};

struct pass {
    const struct tokenizer *tokenizer;
    uint32_t *ids, count, limit;
    /* The word so far. Character i starts at word[starts[i]]. */
    size_t characters;
    uint16_t starts[MAX_WORD + 1];
    char word[4 * MAX_WORD];
};

static bool within(const struct range *ranges, int32_t c)
{
    for (; ranges->first && ranges->first <= c; ranges++)
        if (c <= ranges->last)
            return true;
    return false;
}

static utf8proc_category_t category(int32_t c)
{
    if (c == 0x166d || c == 0x111c9) /* these four have changed category */
        return UTF8PROC_CATEGORY_PO;
    if (c == 0x1734 || c == 0x1171e)
        return UTF8PROC_CATEGORY_MN;
    return within(newer, c) ? UTF8PROC_CATEGORY_LO : utf8proc_category(c);
}

/* Unicode 16 gave capitals to two old letters, which a vocabulary may have. */
static int32_t lower(int32_t c)
{
    return c == 0xa7cb ? 0x264 : c == 0xa7dc ? 0x19b : utf8proc_tolower(c);
}

static void emit(struct pass *pass, uint32_t id)
{
    if (pass->count < pass->limit)
        pass->ids[pass->count++] = id;
}

/* The longest piece of the word that starts at character *at, which it moves past the piece. */
static const json_t *take_piece(const struct pass *pass, size_t *at)
{
    char piece[sizeof("##") + sizeof(pass->word)] = "##";
    size_t prefix = *at ? 2 : 0, start = pass->starts[*at];

    memcpy(piece + prefix, pass->word + start, pass->starts[pass->characters] - start);
    for (size_t end = pass->characters; end > *at; end--) {
        size_t size = prefix + pass->starts[end] - start;

        if (size > pass->tokenizer->longest_piece)
            continue;
        piece[size] = '\0';

        const json_t *id = json_object_get(pass->tokenizer->pieces, piece);

        if (id) {
            *at = end;
            return id;
        }
    }
    return NULL;
}

static void end_word(struct pass *pass)
{
    uint32_t before = pass->count;

    for (size_t at = 0; at < pass->characters;) {
        const json_t *id = pass->characters <= MAX_WORD ? take_piece(pass, &at) : NULL;

        if (!id) {
            pass->count = before;
            emit(pass, pass->tokenizer->unknown);
            break;
        }
        emit(pass, (uint32_t)json_number_value(id));
    }
    pass->characters = 0;
}

static void add_to_word(struct pass *pass, int32_t c)
{
    size_t at = pass->characters++;

    if (at < MAX_WORD) {
        uint8_t *end = (uint8_t *)pass->word + pass->starts[at];

        pass->starts[at + 1] = (uint16_t)(pass->starts[at] + utf8proc_encode_char(c, end));
    }
}

static void add_decomposed(struct pass *pass, int32_t c)
{
    utf8proc_category_t kind = category(c);
    bool alone = (kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO) ||
                 (c < 128 && ispunct(c)) || within(ideographs, c);

    if (kind == UTF8PROC_CATEGORY_MN)
        return;
    if (alone)
        end_word(pass);
    add_to_word(pass, lower(c));
    if (alone)
        end_word(pass);
}

static void add_character(struct pass *pass, int32_t c)
{
    utf8proc_category_t kind = category(c);
    int32_t parts[4] = {c}; /* no canonical decomposition is longer */
    utf8proc_ssize_t count = 1;

    if (c == '\t' || c == '\n' || c == '\r' ||
        (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP)) {
        end_word(pass);
        return;
    }
    if (c == 0xfffd || kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
        kind == UTF8PROC_CATEGORY_CO)
        return;
    if (!within(newer, c))
        count = utf8proc_decompose_char(c, parts, 4, UTF8PROC_DECOMPOSE, NULL);
    for (utf8proc_ssize_t i = 0; i < count && i < 4; i++)
        add_decomposed(pass, parts[i]);
}

/* If text starts with a special token, emits the longest and returns its size. */
static size_t take_special(struct pass *pass, const char *text, size_t size)
{
    const json_t *id, *found = NULL;
    const char *token;
    size_t longest = 0;

    if (!pass->tokenizer->starts_special[(uint8_t)*text])
        return 0;
    json_object_foreach (pass->tokenizer->specials, token, id) {
        size_t length = strlen(token);

        if (length > longest && length <= size && memcmp(text, token, length) == 0) {
            longest = length;
            found = id;
        }
    }
    if (found) {
        end_word(pass);
        emit(pass, (uint32_t)json_number_value(found));
    }
    return longest;
}

uint32_t tokenize(const struct tokenizer *tokenizer, const char *text, size_t size, uint32_t *ids,
                  uint32_t limit)
{
    struct pass pass = {.tokenizer = tokenizer, .ids = ids, .limit = limit - 1};

    emit(&pass, tokenizer->first);
    for (size_t at = 0, used; at < size && pass.count < pass.limit; at += used) {
        int32_t c;

        used = take_special(&pass, text + at, size - at);
        if (used)
            continue;

        utf8proc_ssize_t length =
            utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(size - at), &c);

        used = length > 0 ? (size_t)length : 1;
        if (length > 0)
            add_character(&pass, c);
    }
    end_word(&pass);
    ids[pass.count] = tokenizer->last;
    return pass.count + 1;
}
