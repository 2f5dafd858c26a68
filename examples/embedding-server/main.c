/* embedding-server: a BERT sentence model behind OpenAI's POST /v1/embeddings.
 *
 *     embedding-server --model all-MiniLM-L6-v2 &
 *     curl -d '{"input": "a text"}' localhost:8080/v1/embeddings
 *
 * Loop 0 loads the model, at the start and on SIGHUP, and the other loops import its weights. */
#include "embeddings.h"
#include "loader.h"
#include "openai.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

/* On a CPU, 512 rows amortise reading the weights; a GPU needs far more. */
enum { CPU_BATCH_TOKENS = 512, GPU_BATCH_TOKENS = 8192 };

static const char *folder, *precision;
static uint64_t batch_tokens;

/* ---- Loading ---- */

static void report(struct loop *loop, const char *cause)
{
    struct service *service = loop->state;

    service->failed_loads++;
    warnx("%s: %s%s", folder, cause, service->encoder ? "; keeping the model that was loaded" : "");
}

static bool adopt(struct loop *loop, struct model *model, struct evgpu_buf *weights)
{
    struct service *service = loop->state;
    struct why why;
    struct encoder *encoder = encoder_new(&service->products, &service->kernels, model, weights,
                                          service->batch_tokens, &why);

    if (!encoder) {
        report(loop, why.text);
        return false;
    }
    encoder_unref(service->encoder);
    service->encoder = encoder;
    service->loads++;
    return true;
}

/* On each other loop. arg is loop 0's encoder, which it keeps meanwhile. */
static void import(struct loop *loop, void *arg)
{
    struct evgpu_buf *weights = NULL;

    if (evgpu_buf_import(loop->device, encoder_weights(arg), &weights))
        report(loop, evgpu_last_error(loop->gpu));
    else
        adopt(loop, encoder_model(arg), weights);
    evgpu_buf_unref(weights);
}

static void load(struct loop *loop);

static void end_load(struct loop *loop)
{
    struct service *service = loop->state;

    loop->loading = false;
    if (service->load_again)
        load(loop);
}

static void on_imported(struct loop *loop, void *arg)
{
    (void)arg;
    warnx("reloaded %s", folder);
    end_load(loop);
}

static void on_loaded(struct model *model, struct evgpu_buf *weights, const char *cause, void *arg)
{
    struct loop *loop = arg;
    struct service *service = loop->state;
    bool serving = service->encoder != NULL;

    if (!service->batcher) /* the loop has stopped */
        return;
    if (!model)
        report(loop, cause);
    else if (adopt(loop, model, weights) && serving &&
             loop_tour(loop, import, on_imported, service->encoder))
        return;
    end_load(loop);
}

/* A signal during a load may be for newer files, so another load follows. */
static void load(struct loop *loop)
{
    struct service *service = loop->state;

    service->load_again = loop->loading;
    if (loop->loading)
        return;
    loop->loading = true;
    load_model(&service->products, folder, on_loaded, loop);
}

/* ---- Starting and stopping ---- */

static bool open_products(struct loop *loop)
{
    struct service *service = loop->state;
    bool half = strcasecmp(precision, "half") == 0;
    struct why why;

    if (!half && strcasecmp(precision, "single") != 0)
        warnx("--precision takes single or half, not \"%s\"", precision);
    else if (!products_open(&service->products, loop->gpu, loop->device, half, &why))
        warnx("cannot run on %s: %s", evgpu_device_name(loop->device), why.text);
    else
        return true;
    return false;
}

static bool open_loop(struct loop *loop, struct loop *first)
{
    struct service *service = loop->state;
    bool cpu = strcmp(evgpu_device_name(loop->device), "cpu") == 0;
    uint32_t tokens = cpu ? CPU_BATCH_TOKENS : GPU_BATCH_TOKENS;

    service->batch_tokens = batch_tokens ? (uint32_t)batch_tokens : tokens;
    loop->round = 2 * SLOTS * (uint64_t)service->batch_tokens; /* a batch ready for each slot */

    struct evgpu_batcher_opts opts = {.size = sizeof(opts),
                                      .slots = SLOTS,
                                      .max_items = service->batch_tokens / LEAST_COST,
                                      .max_queued = (uint32_t)loop->options->max_requests *
                                                    MAX_INPUTS, /* so never reached */
                                      .max_cost = service->batch_tokens};

    if (!open_products(loop))
        return false;
    if (kernels_load(&service->kernels, loop->device) ||
        evgpu_batcher_new(loop->gpu, &opts, encoder_build, NULL, &service->batcher)) {
        warnx("cannot run on %s: %s", evgpu_device_name(loop->device), evgpu_last_error(loop->gpu));
        return false;
    }
    if (loop == first) {
        load(loop);
        event_base_dispatch(loop->base);
    } else {
        import(loop, ((struct service *)first->state)->encoder);
    }
    return service->encoder != NULL;
}

static void stop_loop(struct loop *loop)
{
    struct service *service = loop->state;

    evgpu_batcher_free(service->batcher);
    encoder_unref(service->encoder);
    *service = (struct service){0};
}

/* ---- Metrics ---- */

static const struct series series[] = {
    {"tokens_total", NULL, "Tokens of the requests that were answered."},
    {"texts_total", NULL, "Texts that joined a batch."},
    {"batches_total", NULL, "Batches made; each is one graph."},
    {"queue_microseconds_total", NULL, "Time that those texts waited for their batch."},
    {"texts_waiting", NULL, "Texts that wait for a batch."},
    {"loads_total", "outcome=\"loaded\"", "Loads of the model, the first included."},
    {"loads_total", "outcome=\"failed\"", NULL},
    {0}};

static void sample(struct loop *loop, uint64_t *values)
{
    const struct service *service = loop->state;
    struct evgpu_batcher_stats stats = {.size = sizeof(stats)};

    evgpu_batcher_stats(service->batcher, &stats);

    const uint64_t all[] = {service->tokens,      stats.items_batched,
                            stats.batches,        stats.queue_nanoseconds / 1000,
                            stats.items_queued,   service->loads,
                            service->failed_loads};

    memcpy(values, all, sizeof(all));
}

int main(int argc, char **argv)
{
    static const struct setting settings[] = {
        {"model", "DIR", NULL, "a sentence-transformers folder of an uncased BERT", .text = &folder,
         .required = true},
        {"batch-tokens", "N", NULL, "in one batch [512 on the CPU, else 8192]",
         .number = &batch_tokens, .least = LEAST_COST, .most = 65536},
        {"precision", "NAME", "single", "of the matrix products; half needs CUDA",
         .text = &precision},
        {0}};
    static const struct preset presets[] = {
        {"max-requests", "256"}, {"max-memory", "8G"}, {"deadline-ms", "120000"}, {0}};
    static const struct app app = {.name = "embedding",
                                   .summary = "Serves POST /v1/embeddings, and GET /v1/models, "
                                              "/healthz and /metrics.\nSIGHUP reloads DIR.",
                                   .routes = embeddings_routes,
                                   .state_size = sizeof(struct service),
                                   .settings = settings,
                                   .presets = presets,
                                   .longest_chain_ms = 10000,
                                   .open = open_loop,
                                   .stop = stop_loop,
                                   .reload = load,
                                   .series = series,
                                   .sample = sample,
                                   .format_error = api_error};

    json_object_seed(0); /* before there are threads */
    return server_main(&app, argc, argv);
}
