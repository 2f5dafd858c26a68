/* The JSON of OpenAI's embeddings: the request and the reply. Any thread. */
#ifndef OPENAI_H
#define OPENAI_H

#include "api.h"

enum { MAX_INPUTS = 2048 };

struct question {
    json_t *texts; /* a list of 1 to MAX_INPUTS strings */
    json_t *model; /* a string, or NULL */
    bool base64;
};

/* The caller releases texts and model, after a failure too. It may change body. */
bool openai_parse(struct question *question, char *body, size_t size, uint32_t dimensions,
                  struct why *why);

/* A reply is its entries in order, and then the end. Each returns false for want of memory. The
 * vector must be finite. */
bool openai_add_entry(struct evbuffer *out, size_t index, const float *vector, size_t dimensions,
                      bool base64);
bool openai_add_end(struct evbuffer *out, const json_t *model, uint64_t tokens);

#endif
