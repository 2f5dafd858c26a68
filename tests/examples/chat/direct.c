/* direct FOLDER [ROUNDS]: what evgpu and the decoder add to a step on the CPU device.
 *
 * In each round the decoder makes some answers. Then the same CPU forms run for the same steps,
 * with nothing between them but a barrier at which one thread a core spins. The linker's --wrap
 * shows what those are. Both ways have to give the same tokens. */
#include "decoder.h"
#include "weights.h"

#include <err.h>
#include <event2/event.h>
#include <evgpu/libevent.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PROMPT = 4, MOST_STREAMS = 32, MOST_ARGS = 8, MOST_LAUNCHES = 32768, MOST_STEPS = 64 };

struct launch {
    evgpu_cpu_fn form;
    struct evgpu_grid grid;
    struct evgpu_arg given[MOST_ARGS];
    void *args[MOST_ARGS];
    _Alignas(16) char values[MOST_ARGS][64];
};

static struct {
    struct evgpu_kernel *kernel;
    evgpu_cpu_fn form;
} kernels[32];
static struct graph {
    struct evgpu_graph *graph;
    struct launch *first, *end;
} graphs[2 * SIZES];
static struct run {
    char step[4096];
    size_t size, graph_count;
    struct graph *graphs[2];
} runs[MOST_STEPS];
static struct launch launches[MOST_LAUNCHES], *recorded = launches, *next_launch = launches;
static size_t kernel_count, graph_count, run_count;

static struct event_base *base;
static struct model model;
static struct products products;
static struct decoder decoder;
static struct evgpu_buf *weights;

/* ---- Listening in ---- */

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name;
WRAP(evgpu_module_load)
WRAP(evgpu_launch)
WRAP(evgpu_graph_new)
WRAP(evgpu_launch_graph)
WRAP(evgpu_copy_range)

int __wrap_evgpu_module_load(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                             struct evgpu_module **out)
{
    int status = __real_evgpu_module_load(dev, desc, out);

    for (size_t i = 0; i < desc->kernel_count && !status; i++, kernel_count++) {
        kernels[kernel_count].kernel = evgpu_module_kernel(*out, desc->kernels[i].name);
        kernels[kernel_count].form = desc->kernels[i].cpu;
    }
    return status;
}

void __wrap_evgpu_launch(struct evgpu_chain *chain, struct evgpu_kernel *kernel,
                         const struct evgpu_grid *grid, const struct evgpu_arg *args, size_t count)
{
    __real_evgpu_launch(chain, kernel, grid, args, count);
    if (!weights) /* they are being loaded */
        return;

    struct launch *launch = next_launch++;

    launch->grid = *grid;
    for (size_t axis = 1; axis < 3; axis++) {
        launch->grid.blocks[axis] += !grid->blocks[axis];
        launch->grid.threads[axis] += !grid->threads[axis];
    }
    for (size_t i = 0; i < kernel_count; i++)
        if (kernels[i].kernel == kernel)
            launch->form = kernels[i].form;
    for (size_t i = 0; i < count; i++) {
        launch->given[i] = args[i];
        if (!args[i].buf)
            launch->args[i] = memcpy(launch->values[i], args[i].value, args[i].size);
    }
}

int __wrap_evgpu_graph_new(struct evgpu_chain *chain, struct evgpu_graph **out)
{
    int status = __real_evgpu_graph_new(chain, out);

    graphs[graph_count++] = (struct graph){*out, recorded, next_launch};
    recorded = next_launch;
    return status;
}

void __wrap_evgpu_copy_range(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_offset,
                             struct evgpu_buf *src, size_t src_offset, size_t size)
{
    __real_evgpu_copy_range(chain, dst, dst_offset, src, src_offset, size);
    if (dst == decoder.forward.step) {
        runs[run_count] = (struct run){.size = size};
        memcpy(runs[run_count++].step, evgpu_buf_data(src), size);
    }
}

void __wrap_evgpu_launch_graph(struct evgpu_chain *chain, struct evgpu_graph *graph,
                               const struct evgpu_arg *args, size_t count)
{
    struct run *run = &runs[run_count - 1];

    __real_evgpu_launch_graph(chain, graph, args, count);
    for (size_t i = 0; i < graph_count; i++)
        if (graphs[i].graph == graph)
            run->graphs[run->graph_count++] = &graphs[i];
}

static int note_address(void *const *args, void *out)
{
    *(void **)out = args[0];
    return 0;
}

/* A graph's buffers keep their memory. */
static void find_address(struct evgpu_chain *chain, struct evgpu_buf *buf, size_t offset,
                         void **out)
{
    evgpu_call(chain, &EVGPU_RANGE(EVGPU_ARG_READ, buf, offset, 1), 1, note_address, out);
}

/* ---- Directly ---- */

static void *step_bytes_at, *sampled_at;
static uint32_t cores, last_tokens[MOST_STREAMS];
static _Alignas(64) atomic_uint next_block, arrived, passed;

static void barrier(void)
{
    unsigned before = passed;

    if (++arrived == cores) {
        arrived = next_block = 0;
        passed++;
    }
    for (unsigned spins = 1; passed == before; spins++)
        if (spins % 65536 == 0) /* for a machine that is busy with other tests */
            sched_yield();
}

/* Shares start long and get shorter, so that the threads end together. */
static void take_blocks(const struct launch *launch)
{
    uint32_t across = launch->grid.blocks[0], all = across * launch->grid.blocks[1];

    for (uint32_t first; (first = next_block) < all;) {
        uint32_t count = (all - first) / (2 * cores) + 1;

        first = atomic_fetch_add(&next_block, count);
        for (uint32_t i = first; i < first + count && i < all; i++)
            launch->form(&launch->grid, (uint32_t[]){i % across, i / across, 0}, launch->args);
    }
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void replay(bool leads)
{
    for (const struct run *run = runs; run < runs + run_count; run++) {
        if (leads)
            memcpy(step_bytes_at, run->step, run->size);
        barrier();
        for (size_t i = 0; i < run->graph_count; i++) {
            for (struct launch *at = run->graphs[i]->first; at < run->graphs[i]->end; at++) {
                take_blocks(at);
                barrier();
            }
        }
    }
}

/* The threads last, since oneDNN prepares its code in each. They sleep between rounds. */
static pthread_barrier_t round_begins;

static void *help(void *unused)
{
    for (;;) {
        pthread_barrier_wait(&round_begins);
        if (!run_count)
            return unused;
        replay(false);
        pthread_barrier_wait(&round_begins);
    }
}

static double directly(uint32_t streams)
{
    memset(sampled_at, 0xff, streams * sizeof(uint32_t));

    double start = now();

    pthread_barrier_wait(&round_begins);
    replay(true);
    pthread_barrier_wait(&round_begins);
    if (memcmp(sampled_at, last_tokens, streams * sizeof(uint32_t)) != 0)
        errx(1, "the two ways give different tokens");
    return now() - start;
}

/* ---- Through evgpu ---- */

static struct sequence sequences[MOST_STREAMS];

static void on_token(struct sequence *sequence, uint32_t token)
{
    last_tokens[sequence - sequences] = token;
}

static void on_done(int status, void *sequence)
{
    if (status)
        errx(1, "%s", evgpu_last_error(products.gpu));
    if (sequence)
        decoder_remove(&decoder, sequence);
}

static double through_evgpu(uint32_t streams, uint32_t steps)
{
    static uint32_t ids[MOST_STREAMS][PROMPT + MOST_STEPS];
    double start = now();

    run_count = 0;
    for (uint32_t i = 0; i < streams; i++) {
        for (uint32_t k = 0; k < PROMPT; k++)
            ids[i][k] = (uint32_t)lrand48() % model.shape.vocabulary;
        sequences[i] =
            (struct sequence){.tokens = {ids[i], PROMPT, PROMPT + steps}, .on_token = on_token};
        decoder_add(&decoder, &sequences[i], on_done);
    }
    event_base_dispatch(base);
    return now() - start;
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(uint32_t streams, uint32_t steps, int rounds)
{
    double ratios[rounds], direct = 0;

    for (int round = -1; round < rounds; round++) { /* the first only warms up */
        double ours = through_evgpu(streams, steps), theirs = directly(streams);

        if (round >= 0) {
            ratios[round] = ours / theirs;
            direct += theirs;
        }
    }
    qsort(ratios, (size_t)rounds, sizeof(double), by_size);
    printf("cpu, %2u at once: %.1f ms a step directly; ratio through evgpu %.3f [%.3f to %.3f]\n",
           streams, 1000 * direct / rounds / steps, ratios[rounds / 2], ratios[0],
           ratios[rounds - 1]);
}

static void on_weights(struct evgpu_buf *loaded, const char *cause, void *unused)
{
    (void)unused;
    if (!loaded)
        errx(1, "%s", cause);
    weights = evgpu_buf_ref(loaded);
}

static void open_all(const char *folder)
{
    struct limits limits = {PROMPT * MOST_STREAMS, MOST_STREAMS, 4 * MOST_STREAMS};
    struct evgpu_device *device;
    struct evgpu *gpu;
    struct plan plan;
    struct why why;

    if (!(base = event_base_new()) || evgpu_new(NULL, &gpu) || evgpu_event_attach(gpu, base) ||
        evgpu_device_open(gpu, "cpu", NULL, &device))
        errx(1, "cannot open the device");
    if (!products_open(&products, gpu, device, false, &why) ||
        !model_read(&model, folder, products.layout, &plan, &why))
        errx(1, "%s", why.text);
    weights_load(&products, &plan, on_weights, NULL);
    event_base_dispatch(base);
    if (!decoder_open(&decoder, &model, &products, weights, limits, &why))
        errx(1, "%s", why.text);

    struct evgpu_chain *chain = evgpu_chain_new(device);

    for (struct launch *launch = launches; launch < next_launch; launch++)
        for (size_t i = 0; i < MOST_ARGS; i++)
            if (launch->given[i].buf)
                find_address(chain, launch->given[i].buf, launch->given[i].offset,
                             &launch->args[i]);
    find_address(chain, decoder.forward.step, 0, &step_bytes_at);
    find_address(chain, decoder.forward.sampled, 0, &sampled_at);
    evgpu_submit(chain, on_done, NULL);
    event_base_dispatch(base);
}

int main(int argc, char **argv)
{
    int rounds = argc == 3 ? atoi(argv[2]) : 15;
    cpu_set_t set;

    if (argc < 2 || argc > 3 || rounds < 1 || rounds > 1000)
        errx(2, "usage: direct FOLDER [ROUNDS]");
    open_all(argv[1]);
    cores = sched_getaffinity(0, sizeof(set), &set) ? 1 : (uint32_t)CPU_COUNT(&set);

    pthread_t threads[cores];

    pthread_barrier_init(&round_begins, NULL, cores);
    for (uint32_t i = 1; i < cores; i++)
        pthread_create(&threads[i], NULL, help, NULL);
    measure(1, 16, rounds);
    measure(MOST_STREAMS, 8, rounds);

    run_count = 0;
    pthread_barrier_wait(&round_begins);
    for (uint32_t i = 1; i < cores; i++)
        pthread_join(threads[i], NULL);
    evgpu_free(products.gpu);
    event_base_free(base);
    return 0;
}
