/* The scenario of decoding: sequences that stay in the batcher, and read all of their pages in
 * every step. A step is a kernel that sleeps, with its rows in place in pinned memory, and a call.
 */
#include "workloads/scene.h"

#include <evgpu/batch.h>

enum { PAGE_BYTES = 256, PAGE_TOKENS = 16, WARM_STEPS = 8, CALIBRATING_KERNELS = 40 };

struct sequence {
    struct evgpu_buf *group;
    uint32_t tokens, delivered;
};

static struct sequence *sequences;
static struct evgpu_buf *cache, *turn;
static struct evgpu_arg *args;

/* The timed part runs from one step's call to another's. */
static struct {
    uint64_t steps, items, loop_ns, end;
    struct reading start;
    bool over;
} timed;

static void count_step(size_t items)
{
    if (timed.over || ++timed.steps < WARM_STEPS)
        return;
    if (timed.steps == WARM_STEPS) {
        timed.start = meter_read();
        timed.loop_ns = thread_cpu_ns();
        timed.end = now_ns() + ns_of(scene.trial->seconds);
        return;
    }
    timed.items += items;
    timed.over = now_ns() >= timed.end;
    if (!timed.over)
        return;

    uint64_t steps = timed.steps - WARM_STEPS;

    scene.figures[SUBMIT_US] = (double)(thread_cpu_ns() - timed.loop_ns) / 1e3 / (double)steps;
    scene.figures[ITEMS_A_BATCH] = (double)timed.items / (double)steps;
    meter_report(&timed.start, steps, scene.figures);
}

static int hand_out(void *const *step_args, void *unused)
{
    const uint32_t *numbers = step_args[0];
    size_t count = *(const size_t *)step_args[1];

    (void)unused;
    for (size_t i = 0; i < count; i++)
        sequences[numbers[i]].delivered++;
    count_step(count);
    return 0;
}

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *unused)
{
    const unsigned hidden_read = EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, pages = scene.trial->steps;
    struct evgpu_chain *chain = scene_chain();
    size_t count = batch->count;
    struct evgpu_buf *host = evgpu_scratch(chain, EVGPU_BUF_HOST, count * sizeof(uint32_t));
    uint32_t *numbers = evgpu_buf_data(host);

    (void)unused;
    if (!numbers)
        trial_fail("out of memory");
    args[0] = EVGPU_VALUE(scene.trial->kernel_us);
    args[1] = EVGPU_RANGE(hidden_read | EVGPU_ARG_WRITE, host, 0, EVGPU_TO_END);
    for (size_t i = 0; i < count; i++) {
        struct sequence *sequence = batch->items[i];
        size_t number = (size_t)(sequence - sequences);
        size_t page = number * pages + sequence->tokens++ / PAGE_TOKENS % pages;

        numbers[i] = (uint32_t)number;
        args[2 + 2 * i] = EVGPU_RANGE(hidden_read, sequence->group, 0, 0);
        args[3 + 2 * i] =
            EVGPU_RANGE(hidden_read | EVGPU_ARG_WRITE, cache, page * PAGE_BYTES, PAGE_BYTES);
        if (!timed.over)
            scene_check(evgpu_batch_keep(batch, i, 1));
    }
    scene.session.launches++;
    evgpu_launch(chain, scene.session.kernels[KERNEL_SLEEP], &scene.session.grid, args,
                 2 + 2 * count);
    evgpu_call(chain, (struct evgpu_arg[]){EVGPU_IN(host), EVGPU_VALUE(count), EVGPU_OUT(turn)}, 3,
               hand_out, NULL);
    return chain;
}

static void on_done(int status, void *arg)
{
    const struct sequence *sequence = arg;

    scene_check(status);
    if (sequence->delivered != sequence->tokens)
        trial_fail("wrong result: a sequence got %u tokens of %u", (unsigned)sequence->delivered,
                   (unsigned)sequence->tokens);
}

/* Nanoseconds for each kernel, when they run one straight after another. */
static double kernel_time(void)
{
    struct evgpu_chain *chain = scene_chain();

    for (int i = 0; i < CALIBRATING_KERNELS; i++)
        session_sleep(&scene.session, chain, scene.trial->kernel_us);
    return (double)scene_time(chain) / CALIBRATING_KERNELS;
}

/* depth sequences of steps pages each, with as many slots as the way says. SUBMIT_US is all of the
 * loop's CPU time for a step, and IDLE_PERCENT the time in which no kernel runs. */
void decoding_run(const struct trial *trial, double *figures)
{
    struct evgpu_batcher_opts opts = {
        .size = sizeof opts, .slots = trial->way, .max_items = trial->depth};
    size_t bytes = (size_t)trial->steps * PAGE_BYTES;
    struct evgpu_batcher *batcher = NULL;

    scene_open(trial, figures);
    sequences = must_calloc(trial->depth, sizeof *sequences);
    args = must_calloc(2 + 2 * (size_t)trial->depth, sizeof *args);
    turn = scene_host_buf(PINNED, 0);
    cache = scene_device_buf(trial->depth * bytes);
    scene_check(evgpu_buf_partition(cache, PAGE_BYTES));
    scene_check(evgpu_batcher_new(scene.session.gpu, &opts, build, NULL, &batcher));
    for (struct sequence *each = sequences; each < sequences + trial->depth; each++) {
        scene_check(evgpu_group_new(cache, &each->group));
        scene_check(
            evgpu_group_add(scene_keep(each->group), (size_t)(each - sequences) * bytes, bytes));
        scene_check(evgpu_batcher_add(batcher, NULL, on_done, each));
    }
    scene_drain();
    if (trial->kernel_us)
        figures[IDLE_PERCENT] = 100 * (1 - kernel_time() / figures[NS_PER_CHAIN]);
    scene_close();
    free(sequences);
    free(args);
}
