/* Jansson reads a body once its outline has been checked, and writes every string. */
#include "api.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32, MAX_NAME = 1024 };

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
static bool check_outline(char *body, size_t size, const struct api_limits *limits, struct why *why)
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
        if (values > limits->max_values)
            return FAIL(why, "the body has more than %zu values%s", limits->max_values,
                        limits->after_max_values);
    }
    return true;
}

json_t *api_parse(char *body, size_t size, const struct api_limits *limits, struct why *why)
{
    size_t mark = size >= 3 && memcmp(body, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;

    if (size == 0)
        explain(why, "the body is empty; send JSON such as %s", limits->example);
    if (size == 0 || !check_outline(body, size, limits, why))
        return NULL;

    json_t *root = json_loadb(body + mark, size - mark,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);

    if (json_is_object(root))
        return root;
    if (root)
        explain(why, "the body must be a JSON object, such as %s", limits->example);
    else
        explain(why, "the body is not JSON in UTF-8: at byte %d, %s", error.position, error.text);
    json_decref(root);
    return NULL;
}

json_t *api_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);

    return json_is_null(value) ? NULL : value;
}

bool api_is_word(const json_t *value, const char *word)
{
    return json_string_length(value) == strlen(word) && strcmp(json_string_value(value), word) == 0;
}

bool api_take_model(json_t **model, const json_t *root, struct why *why)
{
    json_t *name = api_member(root, "model");

    if (name && (!json_is_string(name) || json_string_length(name) > MAX_NAME))
        return FAIL(why, "model must be a string of at most %d bytes", MAX_NAME);
    *model = json_incref(name);
    return true;
}

bool api_add_models(struct evbuffer *out, const json_t *model, int64_t created)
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

const char *api_error(struct evbuffer *body, int http_status, const char *cause)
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
