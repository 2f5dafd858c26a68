/* The scenario of several loops that share one copy of the weights. */
#include "workloads/scene.h"

#include <pthread.h>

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
