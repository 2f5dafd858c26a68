/* POST /v1/embeddings and GET /v1/models, and what each loop keeps for them. */
#ifndef EMBEDDINGS_H
#define EMBEDDINGS_H

#include "encoder.h"
#include "server.h"

/* A loop's state. */
struct service {
    struct products products;
    struct kernels kernels;
    struct evgpu_batcher *batcher;
    struct encoder *encoder; /* for new requests; each keeps the one that it began with */
    uint32_t batch_tokens;
    uint64_t tokens, loads, failed_loads; /* totals */
    bool load_again;                      /* on loop 0 */
};

extern const struct route embeddings_routes[];

#endif
