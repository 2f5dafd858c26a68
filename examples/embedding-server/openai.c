/* Jansson reads the request and writes every string. The vectors are written here, since a reply
 * can hold a million numbers. */
#include "openai.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WANTED "input must be a string, or a list of 1 to 2048 strings"
#define NO_TOKENS "token numbers belong to another model's vocabulary, so send the text"

/* ---- The request ---- */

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
    const json_t *format = api_member(root, "encoding_format"),
                 *asked = api_member(root, "dimensions");

    if (!api_take_model(&question->model, root, why))
        return false;
    if (format && !api_is_word(format, "float") && !api_is_word(format, "base64"))
        return FAIL(why, "encoding_format must be \"float\" or \"base64\"");
    if (asked && json_number_value(asked) != dimensions)
        return FAIL(why, "dimensions must be %u for this model, or be left out", dimensions);
    question->base64 = api_is_word(format, "base64");
    return take_texts(question, api_member(root, "input"), why);
}

bool openai_parse(struct question *question, char *body, size_t size, uint32_t dimensions,
                  struct why *why)
{
    static const struct api_limits limits = {"{\"input\": \"a text\"}", 2 * MAX_INPUTS,
                                             "; " WANTED ", not token numbers"};
    json_t *root = api_parse(body, size, &limits, why);

    *question = (struct question){0};

    bool taken = root && take(question, root, dimensions, why);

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
