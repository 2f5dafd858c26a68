/* A request's stages: parse and tokenize, then add its texts to the batcher, then reply. Big
 * bodies and lists wait for their turns, so that a short request finds little ahead of it. */
#include "embeddings.h"

#include "openai.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { QUICK_BYTES = 2048 }; /* a body up to this is read on the loop, faster than a hop */

struct entry {
    struct input input; /* first: the batcher's item */
    struct job *job;
    struct evbuffer *json; /* from its vector's arrival until those before it have theirs */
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

    size_t body_size;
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
    size_t size = job->body_size;
    char *body = (char *)evbuffer_pullup(job->request.body, -1);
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

/* Copied and not moved, so that the reply's segments are full and it takes only its own size. */
static void join_entries(struct job *job)
{
    while (job->written < job->count && job->entries[job->written].json && !job->request.over) {
        struct entry *entry = &job->entries[job->written++];

        if (evbuffer_add(job->request.reply, evbuffer_pullup(entry->json, -1),
                         evbuffer_get_length(entry->json)))
            request_fail(&job->request, 503, "out of memory");
        evbuffer_free(entry->json);
        entry->json = NULL;
    }
}

/* A text of more tokens than a batch has gets one to itself. */
static uint64_t cost_of(const struct entry *entry)
{
    const struct service *service = entry->job->request.loop->state;
    uint32_t tokens = entry->input.length < LEAST_COST ? LEAST_COST : entry->input.length;

    return tokens < service->batch_tokens ? tokens : service->batch_tokens;
}

static void on_vector(int status, void *arg)
{
    struct entry *entry = arg;
    struct job *job = entry->job;

    if (!status && !job->request.over) {
        write_entry(job, entry);
        join_entries(job);
        request_end_turn(&job->request, cost_of(entry));
    }
    request_done(status, job);
}

static void on_all_vectors(struct request *request)
{
    struct job *job = (struct job *)request;
    struct service *service = request->loop->state;

    service->tokens += job->tokens;
    if (openai_add_end(request->reply, job->name ? job->name : encoder_model(job->encoder)->name,
                       job->tokens))
        request_reply(request, "application/json");
}

static uint64_t add_texts(struct request *request, uint64_t room)
{
    struct job *job = (struct job *)request;
    struct service *service = request->loop->state;
    uint64_t cost = 0;

    while (job->added < job->count && cost < room && !request->over) {
        struct entry *entry = &job->entries[job->added++];
        struct evgpu_item_opts opts = {
            .size = sizeof(opts), .key = (uintptr_t)job->encoder, .cost = cost_of(entry)};

        cost += opts.cost;
        request_await(request, evgpu_batcher_add(service->batcher, &opts, on_vector, entry),
                      on_all_vectors);
    }
    return cost;
}

static void on_tokens(struct request *request)
{
    struct job *job = (struct job *)request;
    uint64_t cost = 0;

    request_end_turn(request, job->body_size);
    for (size_t i = 0; i < job->count; i++)
        cost += cost_of(&job->entries[i]);
    if (job->count == 1) /* the batcher's own line judges it */
        add_texts(request, cost);
    else
        request_await_turns(request, cost, add_texts);
}

static void on_worker(struct request *request)
{
    struct evgpu_chain *chain = evgpu_chain_new(request->loop->device);

    evgpu_chain_set_label(chain, "tokenize");
    evgpu_offload(chain, NULL, 0, read_body, request);
    request_await(request, evgpu_submit(chain, request_done, request), on_tokens);
}

static void on_request(struct request *request)
{
    struct job *job = (struct job *)request;
    struct service *service = request->loop->state;

    job->encoder = encoder_ref(service->encoder);
    job->body_size = evbuffer_get_length(request->body);
    if (job->body_size > QUICK_BYTES) {
        request_await_worker(request, job->body_size, on_worker);
        return;
    }

    int status = read_body(NULL, job);

    if (status)
        request_fail_with(request, status);
    else
        on_tokens(request);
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

static void list_models(struct request *request)
{
    const struct model *model = encoder_model(((struct service *)request->loop->state)->encoder);

    if (api_add_models(request->reply, model->name, model->saved_at))
        request_reply(request, "application/json");
}

const struct route embeddings_routes[] = {
    {"/v1/embeddings", sizeof(struct job), on_request, release, false},
    {"/v1/models", sizeof(struct request), list_models, NULL, true},
    {0}};
