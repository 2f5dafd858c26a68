/* POST /v1/embeddings, and what each loop keeps for it. */
#ifndef EMBEDDINGS_H
#define EMBEDDINGS_H

#include "encoder.h"
#include "server.h"

/* A loop's state. */
struct service {
    struct kernels kernels;
    struct evgpu_batcher *batcher;
    struct encoder *encoder; /* for new requests; each keeps the one that it began with */
    json_t *name;            /* of the model, for a request that gives none */
    uint32_t batch_tokens;
    uint64_t tokens, loads, failed_loads; /* totals */
    bool loading, load_again;             /* on loop 0 */
};

extern const struct route embeddings_routes[];

#endif
