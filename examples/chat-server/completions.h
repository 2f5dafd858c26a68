/* POST /v1/chat/completions and GET /v1/models. */
#ifndef COMPLETIONS_H
#define COMPLETIONS_H

#include "decoder.h"
#include "server.h"

/* The process has one, since it has one loop. It outlives that loop's handle. */
struct service {
    struct model model;
    struct products products;
    struct decoder decoder;
    uint32_t context; /* the model's, or what the cache holds if that is less */
    uint64_t prompt_tokens, answer_tokens, paused;
};

extern struct service service;
extern const struct route completions_routes[];

#endif
