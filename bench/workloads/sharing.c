/* Scenarios of very many parts, loops and pending steps, which should cost next to nothing. */
#include "workloads/scene.h"

#include <inttypes.h>
#include <pthread.h>

/* ---- Parts ---- */

enum { PART_BYTES = 256, CHAINS_A_PASS = 256 };

static struct evgpu_buf *pages;

static struct evgpu_arg part(unsigned kind, size_t index)
{
    return EVGPU_RANGE(kind, pages, index % scene.trial->depth * PART_BYTES, PART_BYTES);
}

/* Adds 1 to one part, and declares two more. */
static void submit_step(size_t index)
{
    struct evgpu_chain *chain = scene_chain();
    uint32_t one = 1, zero = 0;
    struct evgpu_arg args[] = {part(EVGPU_ARG_READ | EVGPU_ARG_WRITE, index),
                               EVGPU_ADDRESS(pages),
                               part(EVGPU_ARG_READ, (size_t)lrand48()),
                               part(EVGPU_ARG_READ, (size_t)lrand48()),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(one),
                               EVGPU_VALUE(zero)};

    scene.session.launches++;
    evgpu_launch(chain, scene.session.kernels[KERNEL_LAYER], &scene.session.grid, args,
                 COUNT_OF(args));
    scene_submit(chain);
}

static void step_at_random(void)
{
    for (int i = 0; i < CHAINS_A_PASS; i++)
        submit_step((size_t)lrand48());
    scene_drain();
}

static void check_parts(void)
{
    struct evgpu_buf *sums = scene_host_buf(PINNED, scene.trial->depth * sizeof(uint32_t));
    uint64_t counted = 0;

    for (size_t i = 0; i < scene.trial->depth; i++) {
        struct evgpu_chain *chain = scene_chain();

        evgpu_copy_range(chain, sums, i * sizeof(uint32_t), pages, i * PART_BYTES,
                         sizeof(uint32_t));
        scene_submit(chain);
    }
    scene_drain();
    for (size_t i = 0; i < scene.trial->depth; i++)
        counted += ((const uint32_t *)evgpu_buf_data(sums))[i];
    if (counted != scene.session.launches)
        trial_fail("wrong result: the parts count %" PRIu64 " launches of %" PRIu64, counted,
                   scene.session.launches);
}

/* Steps on three of depth parts. BYTES_PER_PART is the memory that each takes once it has been
 * used and is idle again. */
void parts_run(const struct trial *trial, double *figures)
{
    struct evgpu_chain *chain;
    double resident;

    scene_open(trial, figures);
    pages = scene_device_buf((size_t)trial->depth * PART_BYTES);
    chain = scene_chain();
    evgpu_fill(chain, pages, 0, evgpu_buf_size(pages), 0);
    scene_submit(chain);
    scene_drain();

    resident = resident_bytes();
    scene_check(evgpu_buf_partition(pages, PART_BYTES));
    for (size_t i = 0; i < trial->depth; i++) {
        submit_step(i);
        if (scene.in_flight == CHAINS_A_PASS)
            scene_drain();
    }
    scene_drain();
    figures[BYTES_PER_PART] = (resident_bytes() - resident) / trial->depth;

    scene_repeat(step_at_random, CHAINS_A_PASS);
    check_parts();
    scene_close();
}

/* ---- Shared weights ---- */

enum { WINDOW = 256 * KIB, WEIGHT = 0x5a };

/* Each thread has its own until it is joined. */
struct reader {
    pthread_t thread;
    const struct evgpu_buf *frozen;
    struct loop *loop;
    struct session session;
    struct evgpu_buf *weights, *window;
};

static void on_window(int status, void *arg)
{
    struct reader *reader = arg;
    const uint8_t *bytes = evgpu_buf_data(reader->window);

    session_check(&reader->session, status);
    if (bytes[0] != WEIGHT || bytes[WINDOW - 1] != WEIGHT)
        trial_fail("wrong result: a loop does not see the weights");
    loop_stop(reader->loop);
}

static void *import_and_read(void *arg)
{
    struct reader *reader = arg;
    struct session *session = &reader->session;

    reader->loop = loop_new(NULL, scene.trial);
    session_open(session, scene.trial, reader->loop);
    session_check(session, evgpu_buf_import(session->dev, reader->frozen, &reader->weights));
    reader->window = session_buf(session, EVGPU_BUF_HOST, WINDOW);
    for (size_t offset = 0; offset + WINDOW <= scene.trial->size; offset += WINDOW) {
        struct evgpu_chain *chain = evgpu_chain_new(session->dev);

        evgpu_copy_range(chain, reader->window, 0, reader->weights, offset, WINDOW);
        session_check(session, evgpu_submit(chain, on_window, reader));
        loop_run(reader->loop);
    }
    return NULL;
}

/* One loop loads weights, and each of the trial's threads imports and reads them on its own.
 * WEIGHT_COPIES is the growth in resident memory, handles included, over their size. */
void weights_run(const struct trial *trial, double *figures)
{
    struct reader *readers = must_calloc(trial->threads, sizeof *readers);
    struct evgpu_chain *chain;
    struct evgpu_buf *frozen;
    double resident;

    scene_open(trial, figures);
    resident = resident_bytes();
    frozen = scene_keep(
        session_buf(&scene.session, EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE, trial->size));
    chain = scene_chain();
    evgpu_fill(chain, frozen, 0, trial->size, WEIGHT);
    scene_submit(chain);
    scene_drain();
    scene_check(evgpu_buf_freeze(frozen));

    for (struct reader *reader = readers; reader < readers + trial->threads; reader++) {
        reader->frozen = frozen;
        if (pthread_create(&reader->thread, NULL, import_and_read, reader))
            trial_fail("cannot start a thread");
    }
    for (unsigned i = 0; i < trial->threads; i++)
        pthread_join(readers[i].thread, NULL);
    figures[WEIGHT_COPIES] = (resident_bytes() - resident) / (double)trial->size;

    for (struct reader *reader = readers; reader < readers + trial->threads; reader++) {
        evgpu_buf_unref(reader->weights);
        evgpu_buf_unref(reader->window);
        session_close(&reader->session);
        loop_free(reader->loop);
    }
    free(readers);
    scene_close();
}

/* ---- Steps that others finish ---- */

static struct evgpu_completion **started;
static size_t started_count;

static void on_start(struct evgpu_completion *completion, void *const *args, void *arg)
{
    (void)args, (void)arg;
    started[started_count++] = completion;
}

static void on_cancel(int status, void *arg)
{
    (void)arg;
    scene_check(status);
}

static void start_calls(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct evgpu_chain *chain = scene_chain();

        evgpu_call_async(chain, NULL, 0, on_start, on_cancel, NULL);
        scene_submit(chain);
    }
    while (started_count < count)
        scene_turn(true);
}

/* The processor time that goes by with depth calls pending. NEW_THREADS is how many more threads
 * there are then than with none. */
void async_run(const struct trial *trial, double *figures)
{
    struct reading start;
    double threads;

    scene_open(trial, figures);
    started = must_calloc(trial->depth, sizeof *started);
    threads = thread_count();
    start_calls(trial->depth);
    start = meter_read();
    scene_pause(trial->seconds);
    meter_report(&start, 1, figures);
    figures[NEW_THREADS] = thread_count() - threads;
    if (scene.in_flight != trial->depth)
        trial_fail("wrong result: a call ended before it was completed");
    while (started_count)
        evgpu_complete(started[--started_count], 0);
    free(started);
    scene_close();
}
