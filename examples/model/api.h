/* What the routes of OpenAI's API have in common: a body of JSON, the list of models, and errors.
 * Any thread. */
#ifndef API_H
#define API_H

#include "why.h"

#include <event2/buffer.h>
#include <jansson.h>
#include <stdint.h>

/* Of one route's body. The texts go in error sentences. */
struct api_limits {
    const char *example;
    size_t max_values;
    const char *after_max_values;
};

/* Returns an object whose numbers are all reals, or NULL. It may change body. */
json_t *api_parse(char *body, size_t size, const struct api_limits *limits, struct why *why);
/* NULL for a null too, which clients send for "the default". */
json_t *api_member(const json_t *object, const char *key);
bool api_is_word(const json_t *value, const char *word);
/* Gives a reference to the name that the request has for its model, or NULL if it has none. */
bool api_take_model(json_t **model, const json_t *root, struct why *why);

/* The whole reply to GET /v1/models. False for want of memory. */
bool api_add_models(struct evbuffer *out, const json_t *model, int64_t created);
/* An app.format_error. */
const char *api_error(struct evbuffer *body, int http_status, const char *cause);

#endif
