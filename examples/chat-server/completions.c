/* A request's life: parse and tokenize, become a sequence of the decoder, and turn each token into
 * text. Runs on the loop, but for read_body(). */
#include "completions.h"

#include "answer.h"
#include "api.h"
#include "protocol.h"

#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

enum { QUICK_BYTES = 2048 }; /* a body up to this is read on the loop, faster than a hop */

struct service service;

struct job {
    struct request request;
    size_t body_size;
    /* read_body() writes these two, perhaps on a worker, before the next stage reads them. */
    struct question question;
    struct sequence sequence;
    uint32_t prompt_tokens;
    evgpu_id id;
    struct heading heading;
    struct answer answer;
    bool paused;
};

static struct job *job_of(struct sequence *sequence)
{
    return (struct job *)((char *)sequence - offsetof(struct job, sequence));
}

/* ---- The answer ---- */

static void set_paused(struct job *job, bool paused)
{
    if (job->paused == paused)
        return;

    int status = evgpu_batcher_pause(service.decoder.batcher, job->id, paused);

    job->paused = paused;
    service.paused += paused ? 1 : (uint64_t)-1;
    if (status == EVGPU_ENOMEM)
        request_fail_with(&job->request, status);
}

static void on_caught_up(struct request *request)
{
    set_paused((struct job *)request, false);
}

static uint32_t answer_tokens(const struct job *job)
{
    return job->sequence.tokens.count - job->prompt_tokens;
}

/* Each token makes an event, with no text if need be: only a write shows that a client has left.
 * These three return false for want of memory. */
static bool send_chunk(struct job *job, json_t *content, const char *reason)
{
    if (!reply_chunk(job->request.reply, &job->heading, content, answer_tokens(job) == 1 && !reason,
                     reason))
        return false;
    if (!request_send_event(&job->request, on_caught_up))
        set_paused(job, true);
    return true;
}

static bool end_stream(struct job *job, const char *reason)
{
    struct evbuffer *out = job->request.reply;

    if (!send_chunk(job, json_string(""), reason))
        return false;
    if (job->question.stream_usage) {
        if (!reply_usage(out, &job->heading, job->prompt_tokens, answer_tokens(job)))
            return false;
        request_send_event(&job->request, on_caught_up);
    }
    return evbuffer_add_printf(out, "[DONE]\n") > 0;
}

static bool add_to_answer(struct job *job, uint32_t token)
{
    const struct tokenizer *tokenizer = &service.model.tokenizer;
    const struct piece *piece = &tokenizer->pieces[token];
    struct answer *answer = &job->answer;
    bool ends = model_ends_at(&service.model, token);
    bool full = job->sequence.tokens.count == job->sequence.tokens.room;

    if (!ends && piece->size && !answer_add(answer, tokenizer->bytes + piece->offset, piece->size))
        return false;
    if ((ends || full) && !answer_end(answer))
        return false;
    if (job->question.stream && !send_chunk(job, answer_take(answer), NULL))
        return false;
    if (!answer->ended && !answer->stopped)
        return true;

    const char *reason = ends || answer->stopped ? "stop" : "length";

    if (job->question.stream ? !end_stream(job, reason)
                             : !reply_whole(job->request.reply, &job->heading, answer_take(answer),
                                            reason, job->prompt_tokens, answer_tokens(job)))
        return false;
    request_reply(&job->request, "application/json"); /* which cancels the sequence */
    return true;
}

static void on_token(struct sequence *sequence, uint32_t token)
{
    struct job *job = job_of(sequence);

    if (job->request.over)
        return;
    service.answer_tokens++;
    if (token == BAD_TOKEN)
        request_fail(&job->request, 500, "the model's weights gave logits that are not finite");
    else if (!add_to_answer(job, token))
        request_fail(&job->request, 503, "out of memory");
}

static void on_sequence_done(int status, void *sequence)
{
    struct job *job = job_of(sequence);

    service.paused -= job->paused;
    decoder_remove(&service.decoder, sequence);
    request_done(status, job);
}

/* ---- The question ---- */

static int read_body(void *const *args, void *arg)
{
    struct job *job = arg;
    struct tokens *tokens = &job->sequence.tokens;
    char *body = (char *)evbuffer_pullup(job->request.body, -1);
    struct why why;

    (void)args;
    *tokens = (struct tokens){malloc(service.context * sizeof(uint32_t)), 0, service.context - 1};
    if ((job->body_size && !body) || !tokens->ids)
        return request_refuse(&job->request, 503, "out of memory");
    if (!question_parse(&job->question, body, job->body_size, &why))
        return request_refuse(&job->request, 400, "%s", why.text);
    evbuffer_drain(job->request.body, job->body_size);

    enum tokenized result = chatml_prompt(&service.model.chatml, &service.model.tokenizer,
                                          job->question.messages, tokens);

    json_array_clear(job->question.messages);
    if (result == TOO_MANY_TOKENS)
        return request_refuse(&job->request, 400,
                              "this model's maximum context length is %u tokens%s, and the "
                              "messages leave none for an answer",
                              service.context,
                              service.context < service.model.context ? " with this --cache" : "");
    return result ? request_refuse(&job->request, 503, "out of memory") : 0;
}

static void on_prompt(struct request *request)
{
    struct job *job = (struct job *)request;
    const struct question *question = &job->question;
    struct sequence *sequence = &job->sequence;
    uint32_t left = service.context - sequence->tokens.count;
    uint64_t random[2] = {0};

    request_end_turn(request, job->body_size);
    if (getrandom(random, sizeof(random), 0) < 0)
        request_fail(request, 500, "the kernel gives no random numbers");
    service.prompt_tokens += job->prompt_tokens = sequence->tokens.count;
    job->heading = (struct heading){random[0], time(NULL),
                                    question->model ? question->model : service.model.name};
    job->answer.stops = question->stops;
    sequence->tokens.room =
        job->prompt_tokens + (question->max_tokens < left ? (uint32_t)question->max_tokens : left);
    sequence->temperature = question->temperature;
    sequence->top_p = question->top_p;
    sequence->seed = question->seeded ? question->seed : random[1];
    sequence->on_token = on_token;
    job->id = decoder_add(&service.decoder, sequence, on_sequence_done);
    request_await(request, job->id, NULL); /* the last token makes the reply, so no stage follows */
}

static void on_worker(struct request *request)
{
    struct evgpu_chain *chain = evgpu_chain_new(request->loop->device);

    evgpu_chain_set_label(chain, "tokenize");
    evgpu_offload(chain, NULL, 0, read_body, request);
    request_await(request, evgpu_submit(chain, request_done, request), on_prompt);
}

static void on_request(struct request *request)
{
    struct job *job = (struct job *)request;

    job->body_size = evbuffer_get_length(request->body);
    if (job->body_size > QUICK_BYTES) {
        request_await_worker(request, job->body_size, on_worker);
        return;
    }

    int status = read_body(NULL, job);

    if (status)
        request_fail_with(request, status);
    else
        on_prompt(request);
}

static void release(struct request *request)
{
    struct job *job = (struct job *)request;

    question_free(&job->question);
    free(job->sequence.tokens.ids);
    free(job->answer.text);
}

static void list_models(struct request *request)
{
    if (api_add_models(request->reply, service.model.name, service.model.saved_at))
        request_reply(request, "application/json");
}

const struct route completions_routes[] = {
    {"/v1/chat/completions", sizeof(struct job), on_request, release, false},
    {"/v1/models", sizeof(struct request), list_models, NULL, true},
    {0}};
