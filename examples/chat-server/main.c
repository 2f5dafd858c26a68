/* chat-server: a Llama-style model behind OpenAI's POST /v1/chat/completions.
 *
 *     chat-server --model SmolLM2-135M-Instruct &
 *     curl -d '{"messages": [{"role": "user", "content": "Hello"}]}' \
 *         localhost:8080/v1/chat/completions
 */
#include "api.h"
#include "completions.h"
#include "launch.h"
#include "weights.h"

#include <err.h>
#include <inttypes.h>
#include <string.h>

/* On a CPU, 128 rows amortise reading the weights, and more only keep the answers waiting. */
enum { CPU_BATCH_TOKENS = 128, GPU_BATCH_TOKENS = 2048 };

static const char *folder;
static uint64_t batch_tokens, cache_bytes;

/* ---- Starting ---- */

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static bool open_decoder(struct loop *loop, struct evgpu_buf *weights, struct why *why)
{
    const struct model *model = &service.model;
    bool cpu = strcmp(evgpu_device_name(loop->device), "cpu") == 0;
    uint64_t rows = batch_tokens ? batch_tokens : cpu ? CPU_BATCH_TOKENS : GPU_BATCH_TOKENS;
    uint64_t requests = loop->options->max_requests;
    uint64_t page_bytes = PAGE_FLOATS(model->shape) * sizeof(float);
    uint64_t pages = least(cache_bytes / page_bytes, requests * blocks_for(model->context, PAGE));

    if (pages == 0)
        return FAIL(why, "--cache is less than one page of this model, %" PRIu64 " bytes",
                    page_bytes);
    service.context = (uint32_t)least(model->context, pages * PAGE);
    return decoder_open(
        &service.decoder, model, &service.products, weights,
        (struct limits){(uint32_t)rows, (uint32_t)least(rows, requests), (uint32_t)pages}, why);
}

struct loaded {
    struct evgpu_buf *weights;
    struct why *why;
};

static void on_weights(struct evgpu_buf *weights, const char *cause, void *arg)
{
    struct loaded *loaded = arg;

    if (weights)
        loaded->weights = evgpu_buf_ref(weights);
    else
        explain(loaded->why, "%s", cause);
}

static bool open_loop(struct loop *loop, struct loop *first)
{
    struct why why;
    struct loaded loaded = {NULL, &why};
    struct plan plan;

    (void)first;
    if (loop->options->threads > 1) {
        warnx("--threads must be 1: a second loop would only halve the batches");
        return false;
    }
    if (!products_open(&service.products, loop->gpu, loop->device, false, &why)) {
        warnx("cannot run on %s: %s", evgpu_device_name(loop->device), why.text);
        return false;
    }
    if (model_read(&service.model, folder, service.products.layout, &plan, &why)) {
        weights_load(&service.products, &plan, on_weights, &loaded);
        event_base_dispatch(loop->base);
    }

    bool opened = loaded.weights && open_decoder(loop, loaded.weights, &why);

    if (!opened)
        warnx("%s: %s", folder, why.text);
    evgpu_buf_unref(loaded.weights);
    return opened;
}

/* ---- Metrics ---- */

static const struct series series[] = {
    {"tokens_total", "kind=\"prompt\"", "Tokens of prompts that were accepted, and of answers."},
    {"tokens_total", "kind=\"answer\"", NULL},
    {"steps_total", NULL, "Steps built."},
    {"steps_ahead_total", NULL, "Those that were built before the last one's tokens had arrived."},
    {"rows_total", NULL, "Tokens that went into them, again after an eviction."},
    {"evictions_total", NULL, "Times that a sequence gave up its pages to another."},
    {"pages", "state=\"used\"", "Pages of the cache."},
    {"pages", "state=\"free\"", NULL},
    {"streams_paused", NULL, "Streams whose clients are behind."},
    {0}};

static void sample(struct loop *loop, uint64_t *values)
{
    const struct decoder *decoder = &service.decoder;
    const struct cache *cache = &decoder->cache;
    const uint64_t all[] = {service.prompt_tokens,
                            service.answer_tokens,
                            decoder->steps,
                            decoder->steps_ahead,
                            decoder->rows,
                            cache->evictions,
                            cache->page_count - cache->free_count,
                            cache->free_count,
                            service.paused};

    (void)loop;
    memcpy(values, all, sizeof(all));
}

int main(int argc, char **argv)
{
    static const struct setting settings[] = {
        {"model", "DIR", NULL, "a Hugging Face folder of a Llama with a ChatML template",
         .text = &folder, .required = true},
        {"cache", "SIZE", "2G", "bytes of keys and values", .number = &cache_bytes, .least = 1,
         .most = UINT64_C(1) << 40},
        {"batch-tokens", "N", NULL, "in one step [128 on the CPU, else 2048]",
         .number = &batch_tokens, .least = 1, .most = MAX_ROWS},
        {0}};
    static const struct preset presets[] = {
        {"max-requests", "256"}, {"max-memory", "64G"}, {"deadline-ms", "3600000"}, {0}};
    static const struct app app = {
        .name = "chat",
        .summary = "Serves POST /v1/chat/completions, and GET /v1/models, /healthz and /metrics.",
        .routes = completions_routes,
        .settings = settings,
        .presets = presets,
        .longest_chain_ms = 60000,
        .open = open_loop,
        .series = series,
        .sample = sample,
        .format_error = api_error};

    json_object_seed(0); /* before there are threads */

    int status = server_main(&app, argc, argv);

    decoder_close(&service.decoder);
    model_free(&service.model);
    return status;
}
