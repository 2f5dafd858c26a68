/* Jansson reads the request and writes every string. The vectors are written here, since a reply
 * can hold a million numbers. */
#include "openai.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32, MAX_VALUES = 2 * MAX_INPUTS, MAX_NAME = 1024 };

#define WANTED "input must be a string, or a list of 1 to 2048 strings"
#define NO_TOKENS "token numbers belong to another model's vocabulary, so send the text"

/* ---- The request ---- */

/* Whether at has the escape of a surrogate whose second digit is one of these. */
static bool is_surrogate(const char *at, size_t left, const char *digits)
{
    return left >= 6 && at[0] == '\\' && at[1] == 'u' && (at[2] == 'd' || at[2] == 'D') && at[3] &&
           strchr(digits, at[3]) && isxdigit((uint8_t)at[4]) && isxdigit((uint8_t)at[5]);
}

/* A client that cuts a text by its length in UTF-16 can leave half of a pair, which Jansson
 * refuses. It becomes U+FFFD, as when that client writes UTF-8. Returns the bytes to skip. */
static size_t mend_escape(char *at, size_t left)
{
    if (is_surrogate(at, left, "89abAB") && is_surrogate(at + 6, left - 6, "cdefCDEF"))
        return 11;
    if (is_surrogate(at, left, "89abcdefABCDEF"))
        memcpy(at + 2, (const char[]){'f', 'f', 'f', 'd'}, 4);
    return 1;
}

/* Before Jansson, which would spend hundreds of bytes on each {} of a large body. */
static bool check_outline(char *body, size_t size, struct why *why)
{
    size_t values = 0;
    long depth = 0;
    bool quoted = false;

    for (size_t i = 0; i < size; i++) {
        char c = body[i];

        if (quoted) {
            i += c == '\\' ? mend_escape(body + i, size - i) : 0;
            quoted = c != '"';
            continue;
        }
        quoted = c == '"';
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        values += c == '[' || c == '{' || c == ',';
        if (depth > MAX_DEPTH)
            return FAIL(why, "the body is nested more than %d deep", MAX_DEPTH);
        if (values > MAX_VALUES)
            return FAIL(why, "the body has more than %d values; " WANTED ", not token numbers",
                        MAX_VALUES);
    }
    return true;
}

/* NULL for a null too, which clients send for "the default". */
static json_t *member(const json_t *root, const char *key)
{
    json_t *value = json_object_get(root, key);

    return json_is_null(value) ? NULL : value;
}

static bool is_word(const json_t *value, const char *word)
{
    return json_string_length(value) == strlen(word) && strcmp(json_string_value(value), word) == 0;
}

static bool take_texts(struct question *question, json_t *input, struct why *why)
{
    const json_t *text;
    size_t index;

    question->texts = json_is_string(input) ? json_pack("[O]", input) : json_incref(input);
    json_array_foreach (question->texts, index, text) {
        if (json_is_number(text) || json_is_number(json_array_get(text, 0)))
            return FAIL(why, WANTED "; " NO_TOKENS);
        if (!json_is_string(text))
            return FAIL(why, WANTED "; input[%zu] is not a string", index);
    }
    if (json_is_array(input) && (index == 0 || index > MAX_INPUTS))
        return FAIL(why, WANTED "; this list has %zu", index);
    return index > 0 || FAIL(why, WANTED "%s", input ? "" : "; it is missing");
}

static bool take(struct question *question, const json_t *root, uint32_t dimensions,
                 struct why *why)
{
    const json_t *format = member(root, "encoding_format"), *asked = member(root, "dimensions");
    json_t *model = member(root, "model");

    if (!json_is_object(root))
        return FAIL(why, "the body must be a JSON object, such as {\"input\": \"a text\"}");
    if (model && (!json_is_string(model) || json_string_length(model) > MAX_NAME))
        return FAIL(why, "model must be a string of at most %d bytes", MAX_NAME);
    if (format && !is_word(format, "float") && !is_word(format, "base64"))
        return FAIL(why, "encoding_format must be \"float\" or \"base64\"");
    if (asked && json_number_value(asked) != dimensions)
        return FAIL(why, "dimensions must be %u for this model, or be left out", dimensions);
    question->model = json_incref(model);
    question->base64 = is_word(format, "base64");
    return take_texts(question, member(root, "input"), why);
}

bool openai_parse(struct question *question, char *body, size_t size, uint32_t dimensions,
                  struct why *why)
{
    size_t mark = size >= 3 && memcmp(body, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;

    *question = (struct question){0};
    if (size == 0)
        return FAIL(why, "the body is empty; send JSON such as {\"input\": \"a text\"}");
    if (!check_outline(body, size, why))
        return false;

    json_t *root = json_loadb(body + mark, size - mark,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    bool taken = root ? take(question, root, dimensions, why)
                      : FAIL(why, "the body is not JSON in UTF-8: at byte %d, %s", error.position,
                             error.text);

    json_decref(root);
    return taken;
}

/* ---- The reply ---- */

enum { NUMBER_BYTES = sizeof("-1.23456789e-38,") - 1 };

/* Nine digits, which give the same float back, at a tenth of printf's cost. */
static char *put_number(char *to, float number)
{
    double size = fabs((double)number);
    int exponent = 0;

    if (signbit(number))
        *to++ = '-';
    for (; size >= 10; exponent++)
        size /= 10;
    for (; size < 1 && size > 0; exponent--)
        size *= 10;

    uint32_t digits = (uint32_t)(size * 1e8 + 0.5);

    digits -= digits == 1000000000;
    for (int i = 9; i > 1; i--, digits /= 10)
        to[i] = (char)('0' + digits % 10);
    to[0] = (char)('0' + digits);
    to[1] = '.';
    to[10] = 'e';
    to[11] = exponent < 0 ? '-' : '+';
    to[12] = (char)('0' + abs(exponent) / 10);
    to[13] = (char)('0' + abs(exponent) % 10);
    return to + 14;
}

static char *put_numbers(char *to, const float *vector, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        *to++ = i ? ',' : '[';
        to = put_number(to, vector[i]);
    }
    *to++ = ']';
    return to;
}

static char *put_base64(char *to, const uint8_t *bytes, size_t size)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";

    *to++ = '"';
    for (size_t i = 0; i < size; i += 3) {
        size_t left = size - i;
        int bits =
            bytes[i] << 16 | (left > 1 ? bytes[i + 1] << 8 : 0) | (left > 2 ? bytes[i + 2] : 0);

        for (size_t k = 0; k < 4; k++)
            *to++ = alphabet[k <= left ? bits >> (18 - 6 * k) & 63 : 64];
    }
    *to++ = '"';
    return to;
}

bool openai_add_entry(struct evbuffer *out, size_t index, const float *vector, size_t dimensions,
                      bool base64)
{
    enum { FRAME_BYTES = 128 };
    size_t room = FRAME_BYTES + dimensions * (base64 ? 6 : NUMBER_BYTES);
    struct evbuffer_iovec space;

    if (evbuffer_reserve_space(out, (ev_ssize_t)room, &space, 1) != 1)
        return false;

    char *to = space.iov_base;

    to += snprintf(to, room, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":",
                   index ? "," : "{\"object\":\"list\",\"data\":[", index);
    to = base64 ? put_base64(to, (const uint8_t *)vector, dimensions * sizeof(float))
                : put_numbers(to, vector, dimensions);
    *to++ = '}';
    space.iov_len = (size_t)(to - (char *)space.iov_base);
    return evbuffer_commit_space(out, &space, 1) == 0;
}

bool openai_add_end(struct evbuffer *out, const json_t *model, uint64_t tokens)
{
    char *name = json_dumps(model, JSON_ENCODE_ANY);
    bool added = name && evbuffer_add_printf(out,
                                             "],\"model\":%s,\"usage\":{\"prompt_tokens\":%" PRIu64
                                             ",\"total_tokens\":%" PRIu64 "}}\n",
                                             name, tokens, tokens) > 0;

    free(name);
    return added;
}

bool openai_add_models(struct evbuffer *out, const json_t *model, int64_t created)
{
    char *name = json_dumps(model, JSON_ENCODE_ANY);
    bool added =
        name && evbuffer_add_printf(out,
                                    "{\"object\":\"list\",\"data\":[{\"id\":%s,\"object\":"
                                    "\"model\",\"created\":%" PRId64 ",\"owned_by\":\"evgpu\"}]}\n",
                                    name, created) > 0;

    free(name);
    return added;
}

const char *openai_error(struct evbuffer *body, int http_status, const char *cause)
{
    char plain[sizeof(struct why)];

    /* A cause may quote the client's bytes, which need not be UTF-8. */
    snprintf(plain, sizeof(plain), "%s", cause);
    for (char *c = plain; *c; c++)
        if (*c & 0x80)
            *c = '?';

    json_t *error =
        json_pack("{s:{s:s,s:s,s:n,s:n}}", "error", "message", plain, "type",
                  http_status < 500 ? "invalid_request_error" : "server_error", "param", "code");
    char *text = json_dumps(error, JSON_COMPACT);

    evbuffer_add_printf(body, "%s\n", text ? text : "{}");
    free(text);
    json_decref(error);
    return "application/json";
}
