/* Streams a file or a pipe of any size through a kernel, in constant memory. Each chunk is one
 * chain (read, upload, ChaCha20, download, write) on one slot of a ring, and the slots overlap.
 *
 * ChaCha20 is here as a workload that openssl can check. With no authentication, and the key on
 * the command line, this is not a way to keep secrets. */
#include "chacha20.h"
#include "io.h"
#include "options.h"
#include "progress.h"

#include <event2/event.h>
#include <evgpu/libevent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

extern const struct evgpu_module_desc chacha20_module; /* by evgpu-compile */

enum { BLOCK_BYTES = 64, THREADS = 128 };

/* Its chain's read writes length; the chain's write and its done read it. */
struct slot {
    struct pipeline *pipeline;
    struct evgpu_buf *host, *device;
    size_t length;
    const char *failed_file; /* set by the step that returned an errno */
};

struct pipeline {
    struct evgpu *gpu;
    struct evgpu_device *dev;
    struct evgpu_kernel *kernel;
    struct evgpu_buf *input, *output; /* see in_turn() */
    struct io io;
    struct progress progress;
    struct chacha20_state state; /* for the next chunk */
    size_t chunk;
    bool ended, failed;
    struct slot slots[MAX_DEPTH];
};

static void start_chunk(struct slot *slot);

/* Says why, the first time, and lets the chunks that have been read drain. */
static void fail(struct pipeline *pipeline, const char *what, const char *cause)
{
    if (pipeline->failed)
        return;
    pipeline->failed = true;
    io_stop(&pipeline->io);
    progress_end(&pipeline->progress);
    fprintf(stderr, "pipeline: %s: %s\n", what, cause);
}

static int read_chunk(void *const *args, void *arg)
{
    struct slot *slot = arg;
    struct io *io = &slot->pipeline->io;
    int error = io_read(io, args[0], slot->pipeline->chunk, &slot->length);

    if (error)
        slot->failed_file = io->in_name;
    return error;
}

static int write_chunk(void *const *args, void *arg)
{
    struct slot *slot = arg;
    const struct io *io = &slot->pipeline->io;
    int error = io_write(io, args[0], slot->length);

    if (error)
        slot->failed_file = io->out_name;
    return error;
}

static void chunk_done(int status, void *arg)
{
    struct slot *slot = arg;
    struct pipeline *pipeline = slot->pipeline;

    if (status == EVGPU_EDEPEND)
        return; /* the chunk that failed first says why */
    if (status > 0) {
        fail(pipeline, slot->failed_file, strerror(status));
    } else if (status < 0) {
        fail(pipeline, evgpu_strerror(status), evgpu_last_error(pipeline->gpu));
    } else {
        progress_add(&pipeline->progress, slot->length);
        pipeline->ended |= slot->length < pipeline->chunk;
        start_chunk(slot);
    }
}

/* A chain's done waits for its read, which may be waiting for input, so that is stopped here. */
static void device_lost(int status, void *arg)
{
    struct pipeline *pipeline = arg;

    fail(pipeline, evgpu_strerror(status), evgpu_last_error(pipeline->gpu));
}

/* An empty device buffer stands for each file. Steps that declare it run in submission order, and
 * once one has failed the later ones are skipped, so the output never has a gap. */
static struct evgpu_arg in_turn(struct evgpu_buf *file)
{
    return EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_WRITE | EVGPU_ARG_HIDDEN, file, 0, 0);
}

/* The chain is queued before its length is known, so it works on the whole buffer and writes only
 * what was read. Every chunk but the last is full, which fixes its counter. */
static void start_chunk(struct slot *slot)
{
    struct pipeline *pipeline = slot->pipeline;

    if (pipeline->ended || pipeline->failed)
        return;

    uint32_t blocks = (uint32_t)(pipeline->chunk / BLOCK_BYTES);
    struct evgpu_grid grid = {.blocks = {(blocks + THREADS - 1) / THREADS}, .threads = {THREADS}};
    struct evgpu_arg reading[] = {EVGPU_OUT(slot->host), in_turn(pipeline->input)};
    struct evgpu_arg writing[] = {EVGPU_IN(slot->host), in_turn(pipeline->output)};
    struct evgpu_arg args[] = {EVGPU_INOUT(slot->device), EVGPU_VALUE(blocks),
                               EVGPU_VALUE(pipeline->state)};
    struct evgpu_chain *chain = evgpu_chain_new(pipeline->dev);

    evgpu_offload(chain, reading, 2, read_chunk, slot);
    evgpu_copy(chain, slot->device, slot->host);
    evgpu_launch(chain, pipeline->kernel, &grid, args, 3);
    evgpu_copy(chain, slot->host, slot->device);
    evgpu_offload(chain, writing, 2, write_chunk, slot);

    evgpu_id id = evgpu_submit(chain, chunk_done, slot);

    if (id < 0)
        fail(pipeline, evgpu_strerror((int)id), evgpu_last_error(pipeline->gpu));
    pipeline->state.word[12] += blocks;
    pipeline->state.word[13] += pipeline->state.word[12] < blocks;
}

static bool set_up(struct pipeline *pipeline, const struct options *options,
                   struct event_base *base)
{
    /* One worker for each end, so that neither waits for the other. */
    struct evgpu_opts opts = {.size = sizeof opts, .worker_threads = 2};
    struct evgpu_module *module;

    if (evgpu_new(&opts, &pipeline->gpu) || evgpu_event_attach(pipeline->gpu, base) ||
        evgpu_device_open(pipeline->gpu, options->device, NULL, &pipeline->dev) ||
        evgpu_module_load(pipeline->dev, &chacha20_module, &module) ||
        evgpu_buf_new(pipeline->dev, EVGPU_BUF_DEVICE, 0, &pipeline->input) ||
        evgpu_buf_new(pipeline->dev, EVGPU_BUF_DEVICE, 0, &pipeline->output))
        return false;
    for (struct slot *slot = pipeline->slots; slot < pipeline->slots + options->depth; slot++) {
        slot->pipeline = pipeline;
        if (evgpu_buf_new(pipeline->dev, EVGPU_BUF_HOST, options->chunk, &slot->host) ||
            evgpu_buf_new(pipeline->dev, EVGPU_BUF_DEVICE, options->chunk, &slot->device))
            return false;
    }
    evgpu_device_on_lost(pipeline->dev, device_lost, pipeline);
    pipeline->kernel = evgpu_module_kernel(module, "chacha20");
    pipeline->chunk = options->chunk;
    memcpy(&pipeline->state.word[0], "expand 32-byte k", 4 * sizeof(uint32_t));
    memcpy(&pipeline->state.word[4], options->key, sizeof options->key);
    memcpy(&pipeline->state.word[12], options->iv, sizeof options->iv);
    return true;
}

static void tear_down(struct pipeline *pipeline)
{
    for (size_t i = 0; i < MAX_DEPTH; i++) {
        evgpu_buf_unref(pipeline->slots[i].host);
        evgpu_buf_unref(pipeline->slots[i].device);
    }
    evgpu_buf_unref(pipeline->input);
    evgpu_buf_unref(pipeline->output);
    evgpu_free(pipeline->gpu);
}

static bool run(struct pipeline *pipeline, const struct options *options, struct event_base *base)
{
    if (!io_open(&pipeline->io, options->input, options->output))
        return false;
    progress_start(&pipeline->progress, evgpu_device_name(pipeline->dev), pipeline->io.size);
    for (size_t i = 0; i < options->depth; i++)
        start_chunk(&pipeline->slots[i]);
    if (event_base_dispatch(base) < 0)
        fail(pipeline, "libevent", "the loop failed");
    progress_end(&pipeline->progress);
    return io_close(&pipeline->io) && !pipeline->failed;
}

int main(int argc, char **argv)
{
    struct pipeline pipeline = {0};
    struct options options;
    bool succeeded = false;

    options_parse(&options, argc, argv);
    io_guard_standard_streams();
    signal(SIGPIPE, SIG_IGN); /* a reader that leaves is a write error like any other */

    struct event_base *base = event_base_new();

    if (!base) {
        fputs("pipeline: cannot make an event loop\n", stderr);
        return 1;
    }
    if (set_up(&pipeline, &options, base))
        succeeded = run(&pipeline, &options, base);
    else
        fprintf(stderr, "pipeline: %s\n", evgpu_last_error(pipeline.gpu));
    tear_down(&pipeline);
    event_base_free(base);
    return succeeded ? 0 : 1;
}
