/* The JSON of OpenAI's chat completions: the request, and the reply whole or in chunks. Any
 * thread. */
#ifndef PROTOCOL_H
#define PROTOCOL_H

#include "why.h"

#include <event2/buffer.h>
#include <jansson.h>
#include <stdint.h>

enum { MAX_STOPS = 16, MAX_STOP_BYTES = 256 };

struct question {
    json_t *messages; /* 1 or more strings, each a role, a newline and the content */
    json_t *stops;    /* a list of strings that are not empty */
    json_t *model;    /* a string, or NULL */
    uint64_t max_tokens, seed;
    float temperature, top_p;
    bool seeded, stream, stream_usage;
};

/* It may change body. Free the question after a failure too. */
bool question_parse(struct question *question, char *body, size_t size, struct why *why);
void question_free(struct question *question);

/* What each part of a reply repeats. */
struct heading {
    uint64_t id;
    int64_t created;
    json_t *model;
};

/* Each of these adds a line of JSON, and returns false for want of memory. They take content, a
 * string, for which NULL is that want too. reason is "stop" or "length", or NULL before the end. */
bool reply_whole(struct evbuffer *out, const struct heading *heading, json_t *content,
                 const char *reason, uint32_t prompt_tokens, uint32_t answer_tokens);
bool reply_chunk(struct evbuffer *out, const struct heading *heading, json_t *content, bool first,
                 const char *reason);
bool reply_usage(struct evbuffer *out, const struct heading *heading, uint32_t prompt_tokens,
                 uint32_t answer_tokens);

#endif
