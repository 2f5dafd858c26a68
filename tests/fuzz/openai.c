/* embedding-server's JSON. A body is taken exactly when Jansson's own tree of it is a good request,
 * and any floats come back from a reply bit for bit. */
#include "fuzz.h"

#include "embedding-server/openai.h"

#include <math.h>
#include <string.h>

enum { DIMENSIONS = 4, MAX_DEPTH = 32 };

static size_t depth_of(json_t *value)
{
    const char *key;
    json_t *inner;
    size_t deepest = 0, index;

    json_object_foreach (value, key, inner) {
        size_t depth = depth_of(inner);
        deepest = depth > deepest ? depth : deepest;
    }
    json_array_foreach (value, index, inner) {
        size_t depth = depth_of(inner);
        deepest = depth > deepest ? depth : deepest;
    }
    return deepest + (json_is_object(value) || json_is_array(value));
}

static bool absent_or(json_t *root, const char *key, const char *one, const char *other)
{
    json_t *value = json_object_get(root, key);
    char *text = value ? json_dumps(value, JSON_ENCODE_ANY) : strdup("null");
    bool good = !strcmp(text, "null") || !strcmp(text, one) || !strcmp(text, other);

    free(text);
    return good;
}

static bool is_good(json_t *root)
{
    json_t *input = json_object_get(root, "input"), *model = json_object_get(root, "model");
    size_t strings = 0;

    while (json_is_string(json_array_get(input, strings)))
        strings++;
    return (json_is_string(input) || (strings && strings == json_array_size(input))) &&
           (!model || json_is_null(model) || json_is_string(model)) &&
           absent_or(root, "encoding_format", "\"float\"", "\"base64\"") &&
           absent_or(root, "dimensions", "4.0", "4.0") && depth_of(root) <= MAX_DEPTH;
}

static json_t *take_json(struct evbuffer *buffer)
{
    json_t *root = json_loadb((char *)evbuffer_pullup(buffer, -1), evbuffer_get_length(buffer),
                              JSON_ALLOW_NUL, NULL);

    CHECK(root);
    evbuffer_free(buffer);
    return root;
}

/* The second opinion on halves of surrogate pairs. */
static void replace_halves(char *text, size_t size)
{
    char *high = NULL; /* the digits of the last escape, if that awaits its other half */

    for (size_t i = 0; i <= size; i++) {
        char digits[5] = "", *at = text + i;

        if (i + 6 <= size && at[0] == '\\' && at[1] == 'u')
            memcpy(digits, at + 2, 4);
        long unit = strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
        bool low = unit >= 0xdc00 && unit < 0xe000;

        if (low != (high != NULL))
            memcpy(low ? at + 2 : high, (char[]){'F', 'F', 'F', 'D'}, 4);
        high = unit >= 0xd800 && unit < 0xdc00 ? at + 2 : NULL;
        i += unit >= 0 ? 5 : i < size && *at == '\\';
    }
}

static int check_request(const uint8_t *input, size_t size)
{
    char *body = memcpy(at_page_end(0, size), input, size), mended[MAX_INPUT];
    replace_halves(memcpy(mended, input, size), size);
    size_t mark = size > 2 && memcmp(body, "\357\273\277", 3) == 0 ? 3 : 0;
    json_t *root =
        json_loadb(mended + mark, size - mark, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    struct question question;
    struct why why;
    bool taken = openai_parse(&question, body, size, DIMENSIONS, &why);

    /* A repeated key can hide deep nesting from the tree. */
    CHECK(taken == is_good(root) || (!taken && strstr(why.text, "nested")));
    if (taken) {
        json_t *given = json_object_get(root, "input");

        CHECK(json_equal(json_is_array(given) ? question.texts : json_array_get(question.texts, 0),
                         given));
    } else {
        struct evbuffer *reply = evbuffer_new();

        api_error(reply, 400, why.text);
        json_t *error = take_json(reply);
        CHECK(json_string_length(json_object_get(json_object_get(error, "error"), "message")));
        json_decref(error);
    }
    json_decref(question.texts);
    json_decref(question.model);
    json_decref(root);
    return taken;
}

static struct sample sample_request(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("{\"input\":\"caf\303\251 \\u0000\\ud83d\\ude00 \\\"[\",\"model\":\"m\"}"),
        TEXT_SAMPLE("\357\273\277{\"input\":[\"a\\\\\",\"\"],\"encoding_format\":\"base64\"}"),
        TEXT_SAMPLE("{\"dimensions\":4,\"input\":[\"a\"],\"x\":[[{\"y\":[null,1e9]}]]}"),
        TEXT_SAMPLE("{\"input\":[\"\\uD83D\",\"\\ude00\\ud83d\\ud83d\\uDE00\\\\ud83d\"]}"),
        {0}};

    return samples[index];
}

const struct target request_target = {"openai-request", check_request, sample_request, 10};

static size_t decode_base64(uint8_t *out, const char *text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = 0;

    CHECK(strlen(text) % 4 == 0);
    for (unsigned bits = 0, held = 0; *text && *text != '='; text++) {
        bits = bits << 6 | (unsigned)(strchr(digits, *text) - digits);
        held += 6;
        if (held >= 8)
            out[size++] = bits >> (held -= 8);
    }
    return size;
}

static int check_reply(const uint8_t *input, size_t size)
{
    float floats[MAX_INPUT / 4], back[MAX_INPUT / 4 + 1];
    size_t count = size / 4;

    memcpy(floats, input, 4 * count);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(floats[i]))
            return 0;
    if (count == 0)
        return 0;

    struct evbuffer *out = evbuffer_new();
    CHECK(openai_add_entry(out, 0, floats, count, false) &&
          openai_add_entry(out, 1, floats, count, true) && openai_add_end(out, json_null(), 0));
    json_t *reply = take_json(out), *numbers, *text;

    CHECK(!json_unpack(reply, "{s:[{s:o},{s:o}]}", "data", "embedding", &numbers, "embedding",
                       &text));
    CHECK(json_array_size(numbers) == count);
    for (size_t i = 0; i < count; i++)
        back[i] = (float)json_real_value(json_array_get(numbers, i));
    CHECK(memcmp((void *)back, input, 4 * count) == 0);
    memset(back, 0xff, sizeof back);
    CHECK(decode_base64((uint8_t *)back, json_string_value(text)) == 4 * count);
    CHECK(memcmp((void *)back, input, 4 * count) == 0);
    json_decref(reply);
    return 1;
}

static struct sample sample_reply(size_t index)
{
    static const float usual[] = {0.0676f, -0.99999994f, 1, 10, 1e-5f};
    static const float edges[] = {0, -0.f, 1e-45f, -3.4028235e38f, 9.999999e-23f, 1e-23f};
    const struct sample samples[] = {{usual, sizeof usual}, {edges, sizeof edges}, {0}};

    return samples[index];
}

const struct target reply_target = {"openai-reply", check_reply, sample_reply, 10};
