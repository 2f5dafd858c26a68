/* Those of OpenAI's members that would change the answer are applied, or refused by name. */
#include "protocol.h"

#include "api.h"
#include "folder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- The request ---- */

/* What a message's content has in it, as a list of strings. NULL if that is not only text. */
static json_t *texts_of(json_t *content)
{
    json_t *texts = json_is_string(content) ? json_pack("[O]", content) : json_array(), *part;
    size_t index;

    json_array_foreach (content, index, part)
        if (api_is_word(json_object_get(part, "type"), "text") &&
            json_is_string(json_object_get(part, "text")))
            json_array_append(texts, json_object_get(part, "text"));
    if (json_array_size(texts) && json_array_size(texts) >= json_array_size(content))
        return texts;
    json_decref(texts);
    return NULL;
}

/* The role and the texts, with a newline before each text. */
static json_t *join(const char *role, const json_t *texts)
{
    size_t size = strlen(role), index;
    const json_t *text;

    json_array_foreach (texts, index, text)
        size += 1 + json_string_length(text);

    char *all = malloc(size + 1), *to = all;

    if (!all)
        return NULL;
    to = stpcpy(to, role);
    json_array_foreach (texts, index, text) {
        *to++ = '\n';
        to = mempcpy(to, json_string_value(text), json_string_length(text));
    }

    json_t *joined = json_stringn_nocheck(all, size);

    free(all);
    return joined;
}

static bool take_message(struct question *question, const json_t *message, size_t index,
                         struct why *why)
{
    const json_t *role = json_object_get(message, "role");
    bool system = api_is_word(role, "system") || api_is_word(role, "developer");

    if (!system && !api_is_word(role, "user") && !api_is_word(role, "assistant"))
        return FAIL(why, "messages[%zu] needs a role: system, developer, user or assistant", index);
    if (json_array_size(json_object_get(message, "tool_calls")))
        return FAIL(why, "messages[%zu] has tool_calls, and tools are not supported", index);

    json_t *texts = texts_of(json_object_get(message, "content"));

    if (!texts)
        return FAIL(why, "messages[%zu] needs a content: a string, or a list of text parts", index);

    json_t *joined = join(system ? "system" : json_string_value(role), texts);

    json_decref(texts);
    return json_array_append_new(question->messages, joined) == 0 || FAIL(why, "out of memory");
}

static bool take_stops(struct question *question, json_t *given, struct why *why)
{
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;

    for (size_t i = 0; i < count; i++) {
        json_t *stop = json_is_array(given) ? json_array_get(given, i) : given;

        if (count > MAX_STOPS || !json_is_string(stop) || json_string_length(stop) > MAX_STOP_BYTES)
            return FAIL(why, "stop must be a string of up to %d bytes, or a list of up to %d such",
                        MAX_STOP_BYTES, MAX_STOPS);
        if (json_string_length(stop) && json_array_append(question->stops, stop))
            return FAIL(why, "out of memory");
    }
    return true;
}

static bool take_number(float *out, const json_t *root, const char *key, double most,
                        struct why *why)
{
    const json_t *value = api_member(root, key);
    double number = value ? json_number_value(value) : 1;

    if ((value && !json_is_number(value)) || number < 0 || number > most)
        return FAIL(why, "%s must be a number from 0 to %g", key, most);
    *out = (float)number;
    return true;
}

static bool take_limit(uint64_t *out, const json_t *root, const char *key, struct why *why)
{
    const json_t *value = api_member(root, key);

    return !value || (json_whole(value, UINT64_C(1) << 63, out) && *out) ||
           FAIL(why, "%s must be a whole number from 1 on", key);
}

static bool take_flag(bool *out, const json_t *root, const char *key, struct why *why)
{
    const json_t *value = api_member(root, key);

    *out = json_is_true(value);
    return !value || json_is_boolean(value) || FAIL(why, "%s must be true or false", key);
}

/* Numbers are read as reals, so seeds past 2^53 that lie close together are the same seed. */
static bool take_seed(struct question *question, const json_t *seed, struct why *why)
{
    double number = json_number_value(seed) + 0.0;

    question->seeded = seed != NULL;
    memcpy(&question->seed, &number, sizeof(number));
    return !seed || json_is_number(seed) || FAIL(why, "seed must be a number");
}

static bool take(struct question *question, json_t *root, struct why *why)
{
    static const struct expected plain[] = {{"n", "1.0"},
                                            {"frequency_penalty", "0.0"},
                                            {"presence_penalty", "0.0"},
                                            {"logit_bias", "null"},
                                            {"logprobs", "false"},
                                            {"tools", "null"},
                                            {"functions", "null"},
                                            {"response_format", "{\"type\": \"text\"}"},
                                            {"modalities", "[\"text\"]"},
                                            {0}};
    const json_t *messages = api_member(root, "messages"), *message;
    size_t index;

    if (json_array_size(messages) == 0)
        return FAIL(why, "messages must be a list of 1 or more");
    json_array_foreach (messages, index, message)
        if (!take_message(question, message, index, why))
            return false;
    return api_take_model(&question->model, root, why) &&
           settings_expect(&(struct settings){"the request", root}, plain, why) &&
           take_limit(&question->max_tokens, root, "max_tokens", why) &&
           take_limit(&question->max_tokens, root, "max_completion_tokens", why) &&
           take_number(&question->temperature, root, "temperature", 2, why) &&
           take_number(&question->top_p, root, "top_p", 1, why) &&
           take_seed(question, api_member(root, "seed"), why) &&
           take_stops(question, api_member(root, "stop"), why) &&
           take_flag(&question->stream, root, "stream", why) &&
           take_flag(&question->stream_usage, api_member(root, "stream_options"), "include_usage",
                     why);
}

bool question_parse(struct question *question, char *body, size_t size, struct why *why)
{
    static const struct api_limits limits = {
        "{\"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}]}", 65536, ""};
    json_t *root = api_parse(body, size, &limits, why);

    *question = (struct question){
        .messages = json_array(), .stops = json_array(), .max_tokens = UINT64_MAX};

    bool taken = root && take(question, root, why);

    json_decref(root);
    return taken;
}

void question_free(struct question *question)
{
    json_decref(question->messages);
    json_decref(question->stops);
    json_decref(question->model);
}

/* ---- The reply ---- */

static json_t *usage(uint32_t prompt, uint32_t answer)
{
    return json_pack("{s:I,s:I,s:I}", "prompt_tokens", (json_int_t)prompt, "completion_tokens",
                     (json_int_t)answer, "total_tokens", (json_int_t)prompt + answer);
}

/* Takes choices and counts. */
static bool add_line(struct evbuffer *out, const struct heading *heading, const char *object,
                     json_t *choices, json_t *counts)
{
    json_t *root = json_pack("{s:o,s:s,s:I,s:O,s:o,s:o}", "id",
                             json_sprintf("chatcmpl-%016" PRIx64, heading->id), "object", object,
                             "created", (json_int_t)heading->created, "model", heading->model,
                             "choices", choices, "usage", counts);
    char *text = json_dumps(root, JSON_COMPACT);
    bool added = text && evbuffer_add_printf(out, "%s\n", text) > 0;

    free(text);
    json_decref(root);
    return added;
}

static json_t *one_choice(const char *key, bool with_role, json_t *content, const char *reason)
{
    return json_pack("[{s:i,s:{s:s*,s:o},s:n,s:s?}]", "index", 0, key, "role",
                     with_role ? "assistant" : NULL, "content", content, "logprobs",
                     "finish_reason", reason);
}

bool reply_whole(struct evbuffer *out, const struct heading *heading, json_t *content,
                 const char *reason, uint32_t prompt_tokens, uint32_t answer_tokens)
{
    return add_line(out, heading, "chat.completion", one_choice("message", true, content, reason),
                    usage(prompt_tokens, answer_tokens));
}

bool reply_chunk(struct evbuffer *out, const struct heading *heading, json_t *content, bool first,
                 const char *reason)
{
    return add_line(out, heading, "chat.completion.chunk",
                    one_choice("delta", first, content, reason), json_null());
}

bool reply_usage(struct evbuffer *out, const struct heading *heading, uint32_t prompt_tokens,
                 uint32_t answer_tokens)
{
    return add_line(out, heading, "chat.completion.chunk", json_array(),
                    usage(prompt_tokens, answer_tokens));
}
