/* A user's work for evgpu-bench: each request sends its number to the device and back. The first
 * argument is "chain" or "batch", and a second names a twist. Closing prints what it saw. */
#include <evgpu/bench.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct request {
    uint64_t number;
    const uint64_t *result;
    bool pending;
};

static struct {
    struct evgpu_bench *bench;
    const char *twist;
    unsigned long made, served, timed_out, refused, most_items;
} state;

static bool twisted(const char *name)
{
    return !strcmp(state.twist, name);
}

static void expect(bool truth, const char *otherwise)
{
    if (!truth)
        state.bench->fail(otherwise);
}

static void begin(struct request *request, uint64_t number, void *arg)
{
    expect(arg == &state, "another arg");
    expect(number == state.made++, "a number out of turn");
    expect(!request->pending, "a request's bytes are in use");
    *request = (struct request){number, NULL, true};
    if (twisted("crash"))
        abort();
}

static int refuse(void *const *args, void *arg)
{
    (void)args;
    (void)arg;
    return evgpu_fail(7, "no such tensor");
}

static void keep_completion(struct evgpu_completion *completion, void *const *args, void *cell)
{
    (void)args;
    *(void **)cell = completion;
}

static void give_up(int status, void *cell)
{
    evgpu_complete(*(void **)cell, status);
}

static void free_cell(int status, void *cell)
{
    (void)status;
    free(cell);
}

static void add_endless_step(struct evgpu_chain *chain)
{
    void **cell = malloc(sizeof *cell);

    evgpu_call_async(chain, NULL, 0, keep_completion, give_up, cell);
    evgpu_on_release(chain, free_cell, cell);
}

static struct evgpu_chain *round_trip(void *const *requests, size_t count)
{
    struct evgpu_chain *chain = evgpu_chain_new(state.bench->device);
    size_t bytes = count * sizeof(uint64_t);
    struct evgpu_buf *in = evgpu_scratch(chain, EVGPU_BUF_HOST, bytes);
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, bytes);
    struct evgpu_buf *out = evgpu_scratch(chain, EVGPU_BUF_HOST, bytes);

    if (!in || !out)
        return chain;
    for (size_t i = 0; i < count; i++) {
        struct request *request = requests[i];

        ((uint64_t *)evgpu_buf_data(in))[i] = request->number + 1;
        request->result = (uint64_t *)evgpu_buf_data(out) + i;
    }
    evgpu_copy(chain, x, in);
    if (!twisted("wrong"))
        evgpu_copy(chain, out, x);
    if (twisted("step-fails"))
        evgpu_call(chain, NULL, 0, refuse, NULL);
    /* The first eight have no deadline. */
    if (twisted("stuck") && state.made > 8)
        add_endless_step(chain);
    return chain;
}

static struct evgpu_chain *build_chain(void *request, uint64_t number, void *arg)
{
    begin(request, number, arg);
    return round_trip(&request, 1);
}

static void prepare_item(void *request, uint64_t number, struct evgpu_item_opts *opts, void *arg)
{
    begin(request, number, arg);
    opts->cost = 2;
}

static struct evgpu_chain *build_batch(const struct evgpu_batch *batch, void *arg)
{
    expect(arg == &state, "another arg");
    if (batch->count > state.most_items)
        state.most_items = batch->count;
    return round_trip(batch->items, batch->count);
}

static void done(int status, void *bytes, void *arg)
{
    struct request *request = bytes;

    expect(arg == &state && request->pending, "a request ended twice");
    expect(status || *request->result == request->number + 1, "the number did not come back");
    request->pending = false;
    state.served += status == 0;
    state.timed_out += status == EVGPU_ETIMEDOUT;
    state.refused += status == EVGPU_EAGAIN;
}

static void close_work(void *arg)
{
    expect(arg == &state && !evgpu_pending(state.bench->gpu), "closed too soon");
    expect(state.made == state.served + state.timed_out + state.refused, "a request never ended");
    printf("closed on %s: %lu %lu %lu %lu\n", evgpu_device_name(state.bench->device), state.served,
           state.timed_out, state.refused, state.most_items);
}

/* As a model's loader does, this finishes the opening on the loop. */
static void on_loaded(int status, void *arg)
{
    struct evgpu_bench *bench = arg;

    expect(status == 0, "the loading failed");
    if (!strcmp(bench->args[0], "chain") || twisted("both"))
        bench->build_chain = build_chain;
    if (!strcmp(bench->args[0], "batch")) {
        bench->build_batch = build_batch;
        bench->prepare_item = prepare_item;
    }
}

int evgpu_bench_open(struct evgpu_bench *bench)
{
    struct evgpu_buf *buf;

    state.bench = bench;
    expect(bench->size == sizeof *bench && bench->arg_count > 0, "give chain or batch");
    state.twist = bench->arg_count > 1 ? bench->args[1] : "";
    if (twisted("open-fails"))
        return evgpu_buf_new(bench->device, 0, 1, &buf);
    if (twisted("tight")) {
        struct evgpu_device_opts opts = {.size = sizeof opts, .max_chains = 8};

        expect(!evgpu_device_open(bench->gpu, "cpu", &opts, &bench->device), "no second device");
    }
    bench->arg = &state;
    bench->request_size = twisted("huge") ? SIZE_MAX : sizeof(struct request);
    bench->done = done;
    bench->close = close_work;
    bench->batcher->max_items = 5;
    bench->batcher->max_cost = 6;
    bench->batcher->max_queued = 8;
    return evgpu_submit(evgpu_chain_new(bench->device), on_loaded, bench) < 0;
}
