/* A request's stages: parse and tokenize, then add its texts to the batcher, then reply. A long
 * list goes in rounds, so that other requests get in between. */
#include "embeddings.h"

#include "openai.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    QUICK_BYTES = 2048, /* a body up to this is read on the loop, in less time than a hop takes */
    ROUND_BATCHES = 2 * SLOTS
};

struct entry {
    struct input input; /* first: the batcher's item */
    struct job *job;
    struct evbuffer *json;
};

struct job {
    struct request request;
    struct encoder *encoder;
    /* read_body() writes these, perhaps on a worker, before the next stage reads them. */
    json_t *name;
    bool base64;
    struct entry *entries;
    size_t count;
    uint64_t tokens;

    size_t added, written; /* entries given to the batcher, and moved to the reply */
};

static int tokenize_all(struct job *job, const json_t *texts)
{
    const struct model *model = encoder_model(job->encoder);
    uint32_t ids[MAX_TEXT_TOKENS];

    job->entries = calloc(json_array_size(texts), sizeof(*job->entries));
    while (job->entries && job->count < json_array_size(texts) && !job->request.over) {
        const json_t *text = json_array_get(texts, job->count);
        uint32_t length = tokenize(&model->tokenizer, json_string_value(text),
                                   json_string_length(text), ids, model->max_length);
        uint32_t *copy = malloc(length * sizeof(ids[0]));

        if (!copy)
            break;
        memcpy(copy, ids, length * sizeof(ids[0]));
        job->entries[job->count++] = (struct entry){{job->encoder, copy, length, NULL}, job, NULL};
        job->tokens += length;
    }
    if (job->count < json_array_size(texts))
        return request_refuse(&job->request, 503, "out of memory");
    return 0;
}

static int read_body(void *const *args, void *arg)
{
    struct job *job = arg;
    size_t size = evbuffer_get_length(job->request.body);
    const char *body = (const char *)evbuffer_pullup(job->request.body, -1);
    struct question question;
    struct why why;
    int status;

    (void)args;
    if (size && !body)
        return request_refuse(&job->request, 503, "out of memory");
    if (openai_parse(&question, body, size, encoder_model(job->encoder)->shape.hidden, &why))
        status = tokenize_all(job, question.texts);
    else
        status = request_refuse(&job->request, 400, "%s", why.text);
    job->name = question.model;
    job->base64 = question.base64;
    json_decref(question.texts);
    evbuffer_drain(job->request.body, size);
    return status;
}

static void write_entry(struct job *job, struct entry *entry)
{
    size_t dimensions = encoder_model(job->encoder)->shape.hidden;
    bool finite = true;

    for (size_t i = 0; i < dimensions; i++)
        finite &= isfinite(entry->input.vector[i]) != 0;
    if (!finite)
        request_fail(&job->request, 500, "the model's weights gave a vector that is not finite");
    else if (!(entry->json = evbuffer_new()) ||
             !openai_add_entry(entry->json, (size_t)(entry - job->entries), entry->input.vector,
                               dimensions, job->base64))
        request_fail(&job->request, 503, "out of memory");
}

static void on_vector(int status, void *arg)
{
    struct entry *entry = arg;

    if (!status && !entry->job->request.over)
        write_entry(entry->job, entry);
    request_done(status, entry->job);
}

static void next_round(struct request *request)
{
    struct job *job = (struct job *)request;
    struct service *service = request->loop->state;
    uint64_t cost = 0;

    for (; job->written < job->added; job->written++)
        evbuffer_add_buffer(request->reply, job->entries[job->written].json);
    if (job->written == job->count) {
        service->tokens += job->tokens;
        if (openai_add_end(request->reply, job->name ? job->name : service->name, job->tokens))
            request_reply(request, "application/json");
        return;
    }
    while (job->added < job->count && cost < ROUND_BATCHES * service->batch_tokens &&
           !request->over) {
        struct entry *entry = &job->entries[job->added++];
        struct evgpu_item_opts opts = {
            .size = sizeof(opts), .key = (uintptr_t)job->encoder, .cost = entry->input.length};

        if (opts.cost < LEAST_COST)
            opts.cost = LEAST_COST;
        if (opts.cost > service->batch_tokens) /* it gets a batch to itself */
            opts.cost = service->batch_tokens;
        cost += opts.cost;
        request_await(request, evgpu_batcher_add(service->batcher, &opts, on_vector, entry),
                      next_round);
    }
}

static void on_request(struct request *request)
{
    struct job *job = (struct job *)request;
    struct service *service = request->loop->state;

    job->encoder = encoder_ref(service->encoder);
    if (evbuffer_get_length(request->body) > QUICK_BYTES) {
        struct evgpu_chain *chain = evgpu_chain_new(request->loop->device);

        evgpu_chain_set_label(chain, "tokenize");
        evgpu_offload(chain, NULL, 0, read_body, job);
        request_await(request, evgpu_submit(chain, request_done, request), next_round);
        return;
    }

    int status = read_body(NULL, job);

    if (status)
        request_fail_with(request, status);
    else
        next_round(request);
}

static void release(struct request *request)
{
    struct job *job = (struct job *)request;

    for (size_t i = 0; i < job->count; i++) {
        free(job->entries[i].input.ids);
        if (job->entries[i].json)
            evbuffer_free(job->entries[i].json);
    }
    free(job->entries);
    json_decref(job->name);
    encoder_unref(job->encoder);
}

const struct route embeddings_routes[] = {
    {"/v1/embeddings", sizeof(struct job), on_request, release}, {0}};
