/* The model as work for evgpu-bench. A request is one of the texts, in turn:
 *
 *     evgpu-bench sweep --p99 100000 --work .libs/work.so MODEL TEXT ... */
#include "encoder.h"
#include "loader.h"

#include <evgpu/bench.h>
#include <string.h>
#include <sys/param.h>

static struct products products;
static struct kernels kernels;
static struct encoder *encoder;

static void prepare(void *request, uint64_t number, struct evgpu_item_opts *opts, void *arg)
{
    const struct evgpu_bench *bench = arg;
    const struct model *model = encoder_model(encoder);
    const char *text = bench->args[1 + number % (bench->arg_count - 1)];
    struct input *input = request;

    *input = (struct input){.encoder = encoder, .ids = (uint32_t *)(input + 1)};
    input->length = tokenize(&model->tokenizer, text, strlen(text), input->ids, model->max_length);
    opts->cost = MIN(MAX(input->length, LEAST_COST), bench->batcher->max_cost);
}

static void on_loaded(struct model *model, struct evgpu_buf *weights, const char *cause, void *arg)
{
    struct evgpu_bench *bench = arg;
    uint32_t tokens = strcmp(evgpu_device_name(bench->device), "cpu") == 0 ? 512 : 8192;
    struct why why;

    if (!model || !(encoder = encoder_new(&products, &kernels, model, weights, tokens, &why)))
        bench->fail(model ? why.text : cause);
    bench->batcher->slots = SLOTS;
    bench->batcher->max_items = tokens / LEAST_COST;
    bench->batcher->max_cost = tokens;
}

int evgpu_bench_open(struct evgpu_bench *bench)
{
    struct why why;

    if (bench->arg_count < 2)
        bench->fail("give a model's folder, and one or more texts");
    if (!products_open(&products, bench->gpu, bench->device, false, &why))
        bench->fail(why.text);
    bench->arg = bench;
    bench->request_size = sizeof(struct input) + MAX_TEXT_TOKENS * sizeof(uint32_t);
    bench->prepare_item = prepare;
    bench->build_batch = encoder_build;
    load_model(&products, bench->args[0], on_loaded, bench);
    return kernels_load(&kernels, bench->device);
}
